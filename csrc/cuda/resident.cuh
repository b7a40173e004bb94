// Small matrices that a block keeps in shared memory.
#pragma once

#include "dtypes.cuh"

namespace absacap::cuda {

// An odd stride lets a warp read along a row or along a column without bank conflicts.
__host__ DEVICE int odd_stride(int columns) { return columns | 1; }

template <int N, class T>
DEVICE void stage_packs(float* to, const T* from, int rows, int columns, const std::uint8_t* mask) {
  constexpr int kAtOnce = 4;
  const int count = rows * columns, step = thread_count() * N;
#pragma unroll 1
  for (int first = thread_index() * N; first < count; first += kAtOnce * step) {
    Pack<T, N> packs[kAtOnce] = {};
#pragma unroll
    for (int k = 0; k < kAtOnce; ++k) {
      if (first + k * step < count) packs[k] = load_pack<N>(from + first + k * step);
    }
#pragma unroll
    for (int k = 0; k < kAtOnce; ++k) {
      const int at = first + k * step, row = at / columns;
      if (at >= count) break;
      const bool present = !mask || mask[row];
      float* const slot = to + at + row * (odd_stride(columns) - columns);
#pragma unroll
      for (int n = 0; n < N; ++n) slot[n] = present ? widen(packs[k].at[n]) : 0.f;
    }
  }
}

// Copies [rows, columns] from global memory into rows of an odd stride. Rows whose mask is 0 become zeros.
DEVICE void stage(float* to, Array from, Index first, int rows, int columns, const std::uint8_t* mask) {
  with_pointer(from, [&](const auto* data) {
    if (columns % 4 == 0 && reinterpret_cast<std::uintptr_t>(data + first) % (4 * sizeof *data) == 0) {
      stage_packs<4>(to, data + first, rows, columns, mask);
    } else {
      stage_packs<1>(to, data + first, rows, columns, mask);
    }
  });
}

// A stack of `count` matrices [depth, columns].
struct Matrices {
  const float* data;
  int count, depth, columns;
  int matrix_stride, depth_stride, column_stride;

  DEVICE Matrices transposed() const {
    return {data, count, columns, depth, matrix_stride, column_stride, depth_stride};
  }
};

// Multiplies row r of `vectors` [rows, depth] by matrix r mod count, and calls put(r, column, value) once for each.
// Where threads would be idle, four lanes share each sum. They take runs of 8, which keeps their banks apart.
template <class F>
DEVICE void multiply_rows(const float* vectors, int rows, Matrices m, F put) {
  constexpr int kRun = 8;
  const int outputs = rows * m.columns;
  const int shift = m.depth > 2 * kRun && 4 * outputs <= thread_count() ? 2 : 0;
  const int per_warp = kWarp >> shift, lane = thread_index() % kWarp, part = (lane << shift) / kWarp;
  for (int first = thread_index() / kWarp * per_warp; first < outputs; first += thread_count() >> shift) {
    const int output = first + (lane & (per_warp - 1)), row = output / m.columns, column = output - row * m.columns;
    float sum = 0;
    if (output < outputs) {
      const float* const a = vectors + row * m.depth;
      const float* const b = m.data + row % m.count * m.matrix_stride + column * m.column_stride;
      int at = part * kRun;
#pragma unroll 2
      for (; at + kRun <= m.depth; at += kRun << shift) {
        float run = 0;
#pragma unroll
        for (int k = 0; k < kRun; ++k) run += a[at + k] * b[(at + k) * m.depth_stride];
        sum += run;
      }
#pragma unroll 1
      for (; at < m.depth; ++at) sum += a[at] * b[at * m.depth_stride];
    }
    sum = sum_lanes(sum, per_warp, kWarp);
    if (output < outputs && part == 0) put(row, column, sum);
  }
}

}  // namespace absacap::cuda
