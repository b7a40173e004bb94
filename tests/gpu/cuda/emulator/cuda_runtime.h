// As much of CUDA as csrc/cuda uses, so that a C++ compiler can build it for the CPU. See fibers.cpp.
#pragma once

#include <math.h>

#include <cstdint>
#include <cstring>
#include <functional>

#define __host__
#define __device__
#define __global__
#define __shared__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define CUDART_VERSION 0

struct dim3 {
  unsigned x;
  dim3(unsigned x = 1) : x(x) {}
};
struct alignas(8) uint2 {
  unsigned words[2];
};
struct alignas(16) uint4 {
  unsigned words[4];
};

extern dim3 threadIdx, blockIdx, blockDim;

// The line tells one barrier or shuffle from another.
int __syncthreads_or(int predicate, int line = __builtin_LINE());
inline void __syncthreads(int line = __builtin_LINE()) { __syncthreads_or(0, line); }
float __shfl_xor_sync(unsigned mask, float value, int bits, int line = __builtin_LINE());

inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
template <class Words>
void __stwb(Words* to, Words words) {
  *to = words;  // UBSan checks the alignment
}

using cudaStream_t = struct Queue*;
enum cudaError_t { cudaSuccess, cudaErrorInvalidValue };
enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize };
enum cudaDeviceAttr { cudaDevAttrMaxSharedMemoryPerBlockOptin };

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  std::size_t dynamicSmemBytes;
  cudaStream_t stream;
};

namespace emulator {

// Set before a call, which then counts its launches.
struct Run {
  bool descending;  // the order of blocks, warps and lanes
  cudaStream_t stream;
  int shared_bytes;  // the most that a block may opt in to
  int launches = 0;
};
extern Run run;

cudaError_t allow_shared_bytes(void* kernel, int bytes);
cudaError_t launch(const cudaLaunchConfig_t& config, void* kernel, const std::function<void()>& thread);

}  // namespace emulator

template <class Params>
cudaError_t cudaFuncSetAttribute(void (*kernel)(Params), cudaFuncAttribute, int bytes) {
  return emulator::allow_shared_bytes(reinterpret_cast<void*>(kernel), bytes);
}

template <class Params>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Params), const Params& params) {
  return emulator::launch(*config, reinterpret_cast<void*>(kernel), [&] { kernel(params); });
}

inline cudaError_t cudaGetDevice(int* device) { return *device = 0, cudaSuccess; }
inline cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr, int) {
  return *value = emulator::run.shared_bytes, cudaSuccess;
}

inline const char* cudaGetErrorString(cudaError_t) { return "invalid argument"; }
inline cudaError_t cudaDriverGetVersion(int*) { return cudaErrorInvalidValue; }
