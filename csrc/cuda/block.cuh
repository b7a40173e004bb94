// A block's threads and its shared memory. Every block is a whole number of warps.
#pragma once

#include <cuda_runtime.h>

#include "../common/arguments.h"

#define DEVICE __device__ __forceinline__

namespace absacap::cuda {

constexpr int kWarp = 32;
constexpr unsigned kWholeWarp = 0xffffffff;

extern __shared__ __align__(16) float shared_memory[];

DEVICE int thread_index() { return static_cast<int>(threadIdx.x); }
DEVICE int thread_count() { return static_cast<int>(blockDim.x); }

// The sum over the lanes that differ only in the bits from `first` up to `end`, both powers of two.
// Each of them gets the same bits. The whole warp must call this.
DEVICE float sum_lanes(float value, int first, int end) {
  for (int bit = first; bit < end; bit *= 2) value += __shfl_xor_sync(kWholeWarp, value, bit);
  return value;
}

// Deals out 0 to count − 1. An index goes to the same thread in every call.
template <class F>
DEVICE void for_share(int count, F visit) {
  for (int index = thread_index(); index < count; index += thread_count()) visit(index);
}

}  // namespace absacap::cuda
