// Small matrix products. A register tile broadcasts elements of A against vectors of B, so A may have any strides
// and nothing needs packing. At a depth of 8 to 64, packing would cost as much as the product.
#pragma once

#include <array>

#include "../simd/long_sums.h"

namespace absacap::ISA {

// `step` is the distance between the matrices of a batch.
struct Left {
  const float* data;
  Index row_stride, depth_stride = 1, step = 0;
};
struct Right {
  const float* data;
  Index stride, step = 0;
};
struct Product {
  float* data;
  Index stride, step = 0;
};
enum Mode { assign, add };

struct TileJob {
  Left a;
  Right b;
  Product c;
  Index depth, repeats;  // each repeat moves all three operands by their step
  int last_lanes;        // of the last vector of a ragged tile
  Mode mode;
};

template <class V, int kRows, int kVectors, bool kRagged>
void multiply_tiles(const TileJob& job) {
  constexpr int W = kWidth<V>;
  const Index a_row = job.a.row_stride, a_depth = job.a.depth_stride, b_stride = job.b.stride;
  const int last_lanes = job.last_lanes;
  const auto get = [&](const float* row, int v) __attribute__((always_inline)) {
    return kRagged && v == kVectors - 1 ? load_first<V>(row + v * W, last_lanes) : load<V>(row + v * W);
  };
  for (Index repeat = 0; repeat < job.repeats; ++repeat) {
    const float* a = job.a.data + repeat * job.a.step;
    const float* b = job.b.data + repeat * job.b.step;
    V sums[kRows][kVectors];
    const auto step = [&](bool first) __attribute__((always_inline)) {
      if constexpr (kRows < kVectors) {  // hold the shorter side in registers
        V left[kRows];
        UNROLL for (int r = 0; r < kRows; ++r) left[r] = splat<V>(a[r * a_row]);
        UNROLL for (int v = 0; v < kVectors; ++v) {
          const V right = get(b, v);
          UNROLL for (int r = 0; r < kRows; ++r) sums[r][v] = first ? left[r] * right : sums[r][v] + left[r] * right;
        }
      } else {
        V right[kVectors];
        UNROLL for (int v = 0; v < kVectors; ++v) right[v] = get(b, v);
        UNROLL for (int r = 0; r < kRows; ++r) {
          const V left = splat<V>(a[r * a_row]);
          UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] = first ? left * right[v] : sums[r][v] + left * right[v];
        }
      }
      a += a_depth;
      b += b_stride;
    };
    step(true);
    for (Index remaining = job.depth - 1; remaining; --remaining) step(false);
    const Index c_stride = job.c.stride;
    float* const c = job.c.data + repeat * job.c.step;
    if (job.mode == add) {  // last, so that a long sum is a sum of short ones and keeps its precision
      UNROLL for (int r = 0; r < kRows; ++r) {
        UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] += get(c + r * c_stride, v);
      }
    }
    UNROLL for (int r = 0; r < kRows; ++r) {
      UNROLL for (int v = 0; v < kVectors; ++v) {
        float* to = c + r * c_stride + v * W;
        kRagged&& v == kVectors - 1 ? store_first(to, sums[r][v], last_lanes) : store(to, sums[r][v]);
      }
    }
  }
}

constexpr int kMostTileVectors = 4, kMostTileRows = 10;  // more rows run out of address registers

// The tallest tile that fits in the vector registers beside its operands.
constexpr int tile_rows(int vectors) {
  constexpr int with_16[] = {10, 6, 4, 3}, with_32[] = {10, 10, 8, 6};
  return (kRegisters == 16 ? with_16 : with_32)[vectors - 1];
}

using TileKernel = void (*)(const TileJob&);

template <class V, int kMostVectors, int... kIndex>
constexpr std::array<TileKernel, sizeof...(kIndex)> tile_kernels(std::integer_sequence<int, kIndex...>) {
  constexpr auto vectors = [](int index) { return index / 2 % kMostVectors + 1; };
  return {multiply_tiles<V, std::min(kIndex / 2 / kMostVectors + 1, tile_rows(vectors(kIndex))), vectors(kIndex),
                         kIndex % 2>...};
}

template <class V>
INLINE TileKernel tile_kernel(Index rows, Index vectors, bool ragged) {
  constexpr int most = kWidth<V> == kLanes ? kMostTileVectors : 1;
  static constexpr auto kernels = tile_kernels<V, most>(std::make_integer_sequence<int, kMostTileRows * most * 2>{});
  return kernels[((rows - 1) * most + vectors - 1) * 2 + ragged];
}

// One panel of columns, from top to bottom.
template <class V, int kVectors>
INLINE void multiply_panel(TileJob job, Index rows, Index batch, bool ragged) {
  constexpr Index tall = tile_rows(kVectors);
  const auto run = [&](Index height, Index tiles) __attribute__((always_inline)) {
    const TileKernel kernel = tile_kernel<V>(height, kVectors, ragged);
    const Index a_advance = height * job.a.row_stride, c_advance = height * job.c.stride;
    if (batch == 1) job.a.step = a_advance, job.b.step = 0, job.c.step = c_advance;
    job.repeats = batch == 1 ? tiles : batch;
    for (Index done = 0, at_once = batch == 1 ? tiles : 1; done < tiles; done += at_once) {
      kernel(job);
      job.a.data += at_once * a_advance;
      job.c.data += at_once * c_advance;
    }
  };
  // A short last tile would leave the multipliers idle, so the shortfall is spread over several.
  const Index tiles = ceil_div(rows, tall), shortfall = tiles * tall - rows;
  if (shortfall <= tiles) {
    if (shortfall < tiles) run(tall, tiles - shortfall);
    if (shortfall > 0) run(tall - 1, shortfall);
  } else {
    for (Index left = tiles, height = 0; left > 0; --left, rows -= height) {
      height = left == 1 ? rows : std::uint32_t(rows) / std::uint32_t(left);
      run(height, 1);
    }
  }
}

// c [rows, columns] = or += a [rows, depth] · b [depth, columns], `batch` times. All sizes are at least 1.
// For operands that fit in the caches.
inline void gemm(Index rows, Index columns, Index depth, Left a, Right b, Product c, Mode mode = assign,
                 Index batch = 1) {
  with_fitting_vector(
      columns, [&](auto zero) __attribute__((always_inline)) {
        using V = decltype(zero);
        constexpr int W = kWidth<V>;
        const int last_lanes = static_cast<int>(columns % W);
        TileJob job{a, b, c, depth, 1, last_lanes, mode};
        if constexpr (W < kLanes) {
          multiply_panel<V, 1>(job, rows, batch, last_lanes);
        } else {
          const Index usual = kRegisters == 32 || rows <= 3 ? 4 : rows == 4 ? 3 : 2;
          if (usual == 2 && batch == 1 && columns % (2 * W) == 0 && 2 * columns > rows * W) {
            // Wide and short: the panels make the longer run of repeats.
            job.a.step = 0, job.b.step = job.c.step = 2 * W;
            return multiply_panel<V, 2>(job, rows, columns / (2 * W), false);
          }
          for (Index left = ceil_div(columns, W); left > 0;) {
            const Index vectors = left > usual + 1 ? usual : left <= std::max<Index>(usual, 3) ? left : left - 2;
            left -= vectors;
            const bool ragged = left == 0 && last_lanes;
            if (vectors == 1) multiply_panel<V, 1>(job, rows, batch, ragged);
            if (vectors == 2) multiply_panel<V, 2>(job, rows, batch, ragged);
            if (vectors == 3) multiply_panel<V, 3>(job, rows, batch, ragged);
            if (vectors == 4) multiply_panel<V, 4>(job, rows, batch, ragged);
            job.b.data += vectors * W;
            job.c.data += vectors * W;
          }
        }
      });
}

// c = a · b as a sum of short sums, for products that lead to logits.
INLINE void precise_gemm(Index rows, Index columns, Index depth, Left a, Right b, Product c, Index batch = 1) {
  constexpr Index kPiece = 2 * kShortCapsule;
  for (Index k = 0; k < depth; k += kPiece, a.data += kPiece * a.depth_stride, b.data += kPiece * b.stride) {
    gemm(rows, columns, std::min(kPiece, depth - k), a, b, c, k ? add : assign, batch);
  }
}

// `gemm` for operands of any size, in blocks that fit in the caches.
inline void blocked_gemm(Index rows, Index columns, Index depth, Left a, Right b, Product c, Mode mode = assign) {
  constexpr Index kRowBlock = 120, kColumnBlock = 384, kDepthBlock = 128;
  if (depth > 2 * kShortSums * kDepthBlock) {  // in halves, as in long_sums.h
    const Index half = depth / 2;
    const Buffer second(rows * columns);
    blocked_gemm(rows, columns, half, a, b, c, mode);
    a.data += half * a.depth_stride, b.data += half * b.stride;
    blocked_gemm(rows, columns, depth - half, a, b, {second, columns});
    for (Index r = 0; r < rows; ++r) add_scaled(c.data + r * c.stride, second + r * columns, columns);
    return;
  }
  for (Index n = 0; n < columns; n += kColumnBlock) {
    for (Index k = 0; k < depth; k += kDepthBlock) {
      for (Index m = 0; m < rows; m += kRowBlock) {
        gemm(std::min(kRowBlock, rows - m), std::min(kColumnBlock, columns - n), std::min(kDepthBlock, depth - k),
             {a.data + m * a.row_stride + k * a.depth_stride, a.row_stride, a.depth_stride},
             {b.data + k * b.stride + n, b.stride}, {c.data + m * c.stride + n, c.stride}, k ? add : mode);
      }
    }
  }
}

}  // namespace absacap::ISA
