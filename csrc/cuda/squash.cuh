// squash of x [outer, width, inner] along its middle axis, or its gradient. Threads move N elements at a time.
#pragma once

#include "rescale.cuh"

namespace absacap::cuda {

// Each kernel also states its blocks per multiprocessor. Left to choose, ptxas spills to fit one more.
constexpr int kSquashThreads = 256;

template <class T, bool kGradient>
struct SquashParams {
  Operands<T, kGradient> data;
  Curve curve;
  Index outer, inner;
  int width;
  int lanes_log2;  // squash_short_rows gives each row 2^lanes_log2 lanes
};

// The pieces that a thread loads before it uses any, to hide the latency of memory.
template <class T, int N>
constexpr int kPiecesInFlight = N * sizeof(T) == 16 ? 2 : 4;

// A Turing multiprocessor holds only 1024 threads.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
constexpr int kResidentSquashBlocks = 4;
#else
constexpr int kResidentSquashBlocks = 6;
#endif

// inner = 1, and a row is at most one piece for each lane of a warp. Rows stay in registers and are read once.
template <class T, int N, bool kGradient>
__global__ void __launch_bounds__(kSquashThreads, kGradient ? 4 : kResidentSquashBlocks)
    squash_short_rows(const SquashParams<T, kGradient> s) {
  constexpr int kRows = kPiecesInFlight<T, N>;
  const int lanes = 1 << s.lanes_log2, column = (thread_index() & (lanes - 1)) * N;
  const int row_step = kSquashThreads >> s.lanes_log2;
  const Index first_row = Index(blockIdx.x) * (kRows * row_step) + (thread_index() >> s.lanes_log2);
  const auto is_inside = [&](int k) { return column < s.width && first_row + k * row_step < s.outer; };
  const auto place = [&](int k) { return s.data + ((first_row + k * row_step) * s.width + column); };

  Piece<T, N, kGradient> pieces[kRows];
#pragma unroll
  for (int k = 0; k < kRows; ++k) {
    if (is_inside(k)) pieces[k].load(place(k));
  }
  unsigned extreme = 0;  // a bit for each row
#pragma unroll
  for (int k = 0; k < kRows; ++k) {
    Moments<kGradient> moments;
    pieces[k].add_to(moments);
    moments.finish(lanes);
    if (!is_inside(k)) continue;
    if (moments.is_ordinary(s.curve)) {
      const Scaling<float> scaling = moments.scaling(s.curve, s.width);
      pieces[k].store(place(k).out, &scaling, 0);
    } else if (column == 0) {
      extreme |= 1 << k;
    }
  }
  for (; extreme; extreme &= extreme - 1) rescale_in_double(s.curve, place(__ffs(extreme) - 1), s.width, 1);
}

// inner = 1, with a warp for each row.
template <class T, int N, bool kGradient>
__global__ void __launch_bounds__(kSquashThreads, kGradient ? 4 : kResidentSquashBlocks)
    squash_long_rows(const SquashParams<T, kGradient> s) {
  const Index row = Index(blockIdx.x) * (kSquashThreads / kWarp) + thread_index() / kWarp;
  if (row < s.outer) rescale_by_warp<N, kPiecesInFlight<T, N>>(s.curve, s.data + row * s.width, s.width);
}

// inner > 1. A thread takes N adjacent vectors, and reads them twice.
template <class T, int N, bool kGradient>
__global__ void __launch_bounds__(kSquashThreads, N == 8 ? 2 : 4) squash_columns(const SquashParams<T, kGradient> s) {
  constexpr int kAtOnce = 4;
  const Index vector = (Index(blockIdx.x) * kSquashThreads + thread_index()) * N, outer = vector / s.inner;
  if (outer >= s.outer) return;
  const Index first = vector + outer * (s.width - 1) * s.inner;

  Moments<kGradient> moments[N];
  for_pieces<N, kAtOnce>(s.data, first, s.width, s.inner, [&](const auto& piece, Index) {
#pragma unroll
    for (int n = 0; n < N; ++n) moments[n].add(piece.x(n), piece.g(n));
  });
  Scaling<float> scalings[N];
  unsigned extreme = 0;  // a bit for each vector that must be written again
#pragma unroll
  for (int n = 0; n < N; ++n) {
    moments[n].finish(1);
    scalings[n] = moments[n].scaling(s.curve, s.width);
    if (!moments[n].is_ordinary(s.curve)) extreme |= 1 << n;
  }
  for_pieces<N, kAtOnce>(s.data, first, s.width, s.inner,
                         [&](const auto& piece, Index at) { piece.store(s.data.out + at, scalings, 1); });
  for (; extreme; extreme &= extreme - 1) {
    rescale_in_double(s.curve, s.data + (first + __ffs(extreme) - 1), s.width, s.inner);
  }
}

}  // namespace absacap::cuda
