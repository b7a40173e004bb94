// A block of a product's right operand, packed so that a register tile reads it from start to end.
#pragma once

#include "../simd/parallel.h"
#include "../simd/shuffles.h"
#include "gemm.h"

namespace absacap::ISA {

// Rows of memory: all of them, or those that are `listed`. They may overlap.
struct Matrix {
  float* data;
  Index stride;
  const Index* listed = nullptr;
  bool is_transposed = false;  // each row of memory is a column

  float* row(Index r) const { return data + (listed ? listed[r] : r) * stride; }
  Matrix transposed() const { return {data, stride, listed, !is_transposed}; }
  // Without the matrix's first rows, which are columns of memory if it is transposed.
  Matrix below(Index rows) const {
    if (is_transposed) return {data + rows, stride, listed, true};
    return listed ? Matrix{data, stride, listed + rows} : Matrix{data + rows * stride, stride};
  }
};

// The fastest tile is this tall and this wide.
constexpr int kPanelVectors = kRegisters == 32 ? 4 : 2;
constexpr Index kPanelRows = 6, kPanelColumns = kPanelVectors * kLanes;

// For each of `count` rows, c = a · block + start. The other rows of `a` are read too.
struct Strip {
  const float* a[kPanelRows];
  const float* start[kPanelRows];  // may be null
  float* c[kPanelRows];
  Index count;
};

class Panels {
 public:
  Panels(Index most_depth, Index most_columns) : data_(most_depth * round_up(most_columns, kPanelColumns)) {}

  // Takes b[top:top + depth, left:left + columns], as panels [depth, kPanelColumns]. A transposed b has no list.
  void pack(Matrix b, Index top, Index depth, Index left, Index columns) {
    depth_ = depth, columns_ = columns;
    if (columns % kLanes) fill(panel(count() - 1), depth * kPanelColumns, 0);
    if (b.is_transposed) {
      for (Index p = 0; p < count(); ++p) {
        transpose(panel(p), kPanelColumns, b.row(left + p * kPanelColumns) + top, b.stride, width(p), depth);
      }
      return;
    }
    // A few rows at once, since the panels lie a power of two apart and would evict each other's lines.
    for (Index first = 0; first < depth; first += 8) {
      const Index last = std::min(first + 8, depth);
      for (Index k = last; k < std::min(last + 8, depth); ++k) prefetch(b.row(top + k), left, columns);
      for (Index p = 0; p < count(); ++p) {
        for (Index k = first; k < last; ++k) {
          float* const to = panel(p) + k * kPanelColumns;
          const float* const from = b.row(top + k) + left + p * kPanelColumns;
          for_spans(width(p), [&](auto span) { span.put(to, span.get(from)); });
        }
      }
    }
  }

  Index count() const { return ceil_div(columns_, kPanelColumns); }

  // Panel p of a strip whose elements of `a` lie kDepthStride apart.
  template <Index kDepthStride, int kVectors = kPanelVectors>
  INLINE void multiply_strip(Index p, const Strip& strip) const {
    if constexpr (kVectors > 1) {
      if (width(p) <= (kVectors - 1) * kLanes) return multiply_strip<kDepthStride, kVectors - 1>(p, strip);
    }
    multiply_tile<kDepthStride, kVectors>(p, strip);
  }

  // c = a · block, in whole vectors. Each panel is fetched once, so the block need not fit in L2.
  void multiply(Index rows, Left a, float* c, Index stride) const {
    for (Index p = 0; p < count(); ++p) {
      gemm(rows, round_up(width(p), kLanes), depth_, a, {panel(p), kPanelColumns}, {c + p * kPanelColumns, stride});
    }
  }

 private:
  float* panel(Index p) const { return data_ + p * depth_ * kPanelColumns; }
  Index width(Index p) const { return std::min(kPanelColumns, columns_ - p * kPanelColumns); }

  template <Index kDepthStride, int kVectors>
  __attribute__((noinline)) void multiply_tile(Index p, const Strip& strip) const {
    Vec sums[kPanelRows][kVectors] = {};
    const float *b = panel(p), *a[kPanelRows];
    UNROLL for (int r = 0; r < kPanelRows; ++r) a[r] = kDepthStride == 1 ? strip.a[r] : strip.a[0] + r;
    const Index end = depth_ * kDepthStride;
    _Pragma("GCC unroll 4") for (Index k = 0; k < end; k += kDepthStride, b += kPanelColumns) {
      const std::uintptr_t ahead = reinterpret_cast<std::uintptr_t>(b) + 8 * kPanelColumns * sizeof(float);
      UNROLL for (int at = 0; at < kVectors * kLanes; at += 16)
          __builtin_prefetch(reinterpret_cast<float*>(ahead) + at);
      Vec right[kVectors];
      UNROLL for (int v = 0; v < kVectors; ++v) right[v] = load(b + v * kLanes);
      UNROLL for (int r = 0; r < kPanelRows; ++r) {
        const Vec left = splat(a[r][k]);
        UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] += left * right[v];
      }
    }
    const auto finish = [&](int r, int v, auto span) __attribute__((always_inline)) {
      if (strip.start[r]) sums[r][v] += span.get(strip.start[r]);
      span.put(strip.c[r], sums[r][v]);
    };
    const Index left = p * kPanelColumns, last = (kVectors - 1) * kLanes;
    const int last_lanes = static_cast<int>(width(p) - last);
    UNROLL for (int r = 0; r < kPanelRows; ++r) {
      if (r >= strip.count) break;
      UNROLL for (int v = 0; v < kVectors - 1; ++v) finish(r, v, Span<Vec, true>{left + v * kLanes, kLanes});
      if (last_lanes == kLanes) {
        finish(r, kVectors - 1, Span<Vec, true>{left + last, kLanes});
      } else {
        finish(r, kVectors - 1, Span<Vec, false>{left + last, last_lanes});
      }
    }
  }

  Buffer data_;
  Index depth_ = 0, columns_ = 0;
};

}  // namespace absacap::ISA
