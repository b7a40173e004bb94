// Queues kernels. Nothing here allocates or waits, so a CUDA graph can capture it.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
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
    const Index allowed_bytes = shared_bytes > kDefaultSharedBytes ? most_shared_bytes() : kDefaultSharedBytes;
    if (grid.blocks > INT_MAX || shared_bytes > allowed_bytes) {
      throw std::invalid_argument("the tensors are too large for one CUDA launch");
    }
    if (shared_bytes > kDefaultSharedBytes) {
      // The allowance is kept per device. Always asking for the most keeps two threads from lowering each other's.
      check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, allowed_bytes));
    }
    cudaLaunchConfig_t config{};
    config.gridDim = dim3(grid.blocks);
    config.blockDim = dim3(grid.threads);
    config.dynamicSmemBytes = shared_bytes;
    config.stream = handle_;
    check(cudaLaunchKernelEx(&config, kernel, params));
  }

 private:
  // For one block on the current device. A T4 has only 64 KiB.
  static Index most_shared_bytes() {
    int device = 0, bytes = 0;
    check(cudaGetDevice(&device));
    check(cudaDeviceGetAttribute(&bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device));
    return std::min<Index>(bytes, kMostSharedBytes);
  }

  static void check(cudaError_t error) {
    if (error != cudaSuccess) throw std::runtime_error(std::string("CUDA launch failed: ") + cudaGetErrorString(error));
  }

  cudaStream_t handle_;
};

}  // namespace absacap::cuda
