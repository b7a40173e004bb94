// Queues kernels. Nothing here allocates or waits, so a CUDA graph can capture it.
#pragma once

#include <cuda_runtime.h>

#include <climits>

#include "../common/arguments.h"

namespace absacap::cuda {

constexpr Index kMostSharedBytes = 96 * 1024, kDefaultSharedBytes = 48 * 1024;

struct Grid {
  Index blocks, threads, shared_floats = 0;
};

class Stream {
 public:
  explicit Stream(const Arguments& in) : handle_(reinterpret_cast<cudaStream_t>(in.integer("stream"))) {}

  template <class Params>
  void launch(void (*kernel)(Params), Grid grid, const Params& params) const {
    const Index shared_bytes = grid.shared_floats * sizeof(float);
    if (grid.blocks > INT_MAX || shared_bytes > kMostSharedBytes) {
      throw std::invalid_argument("the tensors are too large for one CUDA launch");
    }
    if (shared_bytes > kDefaultSharedBytes) {
      // The allowance is kept per device. Always asking for the most keeps two threads from lowering each other's.
      check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kMostSharedBytes));
    }
    cudaLaunchConfig_t config{};
    config.gridDim = dim3(grid.blocks);
    config.blockDim = dim3(grid.threads);
    config.dynamicSmemBytes = shared_bytes;
    config.stream = handle_;
    check(cudaLaunchKernelEx(&config, kernel, params));
  }

 private:
  static void check(cudaError_t error) {
    if (error != cudaSuccess) throw std::runtime_error(std::string("CUDA launch failed: ") + cudaGetErrorString(error));
  }

  cudaStream_t handle_;
};

}  // namespace absacap::cuda
