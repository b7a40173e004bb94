// Products of a batch's tokens with a layer's weights, whose operands exceed the caches. Rows are reached through
// a list, so padding costs nothing.
#pragma once

#include "panels.h"

namespace absacap::ISA {

// c [rows, columns] = or += a [rows, depth] · b [depth, columns] + bias [columns]. A bias needs `assign`.
struct LargeProduct {
  Index rows, columns, depth;
  Matrix a, b, c;
  const float* bias = nullptr;
  Mode mode = assign;

  // No sum is split between threads, so their number does not change the result.
  void run(int threads) const {
    if (depth == 0 && mode == assign) {
      for (Index r = 0; r < rows; ++r) bias ? copy(c.row(r), bias, columns) : fill(c.row(r), columns, 0);
    }
    if (rows == 0 || columns == 0 || depth == 0) return;
    if (depth > 4 * kShortSums * kBlockDepth) return run_in_halves(threads);
    // Work is counted block by block, then strip by strip, so that a narrow last block weighs less.
    const Index width = round_up(even_share(columns, kBlockColumns), kPanelColumns),
                strips = ceil_div(rows, kPanelRows);
    Split(threads, columns * strips, double(kPanelRows) * depth).run([&](Index begin, Index end) {
      [[maybe_unused]] const FlushSubnormals flush;
      for (Index left = 0; left < columns; left += width) {
        const Index wide = std::min(width, columns - left);
        const auto row_at = [&](Index work) {
          return std::clamp<Index>((work - left * strips) / wide * kPanelRows, 0, rows);
        };
        if (row_at(begin) < row_at(end)) run_block(row_at(begin), row_at(end), left, wide);
      }
    });
  }

 private:
  // A block of b takes half of the smallest L2 in use, 512 kB.
  static constexpr Index kBlockDepth = 256, kBlockColumns = 256;
  // A strip of `a` stays in L1 while the block's panels pass. If `a` is transposed, it is packed as
  // [depth, kDepthStride], in groups that read three whole cache lines.
  static constexpr Index kDepthStride = 8, kStripSize = kDepthStride * padded(kBlockDepth);
  static constexpr Index kGroupStrips = 8, kGroupRows = kGroupStrips * kPanelRows;

  static Index even_share(Index total, Index most) { return ceil_div(total, ceil_div(total, most)); }

  // As in long_sums.h.
  void run_in_halves(int threads) const {
    const Index half = depth / 2;
    const Buffer second(rows * columns);
    LargeProduct{rows, columns, half, a, b, c, bias, mode}.run(threads);
    const Matrix rest_of_a = a.transposed().below(half).transposed();
    LargeProduct{rows, columns, depth - half, rest_of_a, b.below(half), {second, columns}}.run(threads);
    for (Index r = 0; r < rows; ++r) add_scaled(c.row(r), second + r * columns, columns);
  }

  void run_block(Index top, Index bottom, Index left, Index width) const {
    const Index deepest = even_share(depth, kBlockDepth);
    Panels panels(deepest, width);
    const Buffer group(a.is_transposed ? kGroupStrips * kStripSize : 0);
    for (Index k = 0; k < depth; k += deepest) {
      const Index deep = std::min(deepest, depth - k);
      panels.pack(b, k, deep, left, width);
      // Between tiles, a share of the next strip or group is fetched, and the part of c that comes next.
      const Index share = a.is_transposed ? ceil_div(deep, kGroupStrips * panels.count())
                                          : round_up(ceil_div(deep + 16, panels.count()), 16);
      for (Index first = top; first < bottom; first += kPanelRows) {
        Strip strip{{}, {}, {}, std::min(kPanelRows, bottom - first)};
        const Index place = (first - top) / kPanelRows % kGroupStrips;
        if (a.is_transposed && place == 0) pack_group(group, first, bottom - first, k, deep);
        for (Index r = 0; r < kPanelRows; ++r) {
          const Index row = std::min(first + r, bottom - 1);
          strip.a[r] = a.is_transposed ? group + place * kStripSize : a.row(row) + k;
          strip.c[r] = c.row(row) + left;
          strip.start[r] = k || mode == add ? strip.c[r] : bias ? bias + left : nullptr;
        }
        for (Index p = 0; p < panels.count(); ++p) {
          for (const float* row : strip.c) prefetch(row, p * kPanelColumns, kPanelColumns);
          if (a.is_transposed) {
            const Index begin = (place * panels.count() + p) * share, next = first + kGroupRows - place * kPanelRows;
            for (Index j = begin; j < std::min(begin + share, deep); ++j) prefetch(a.row(k + j), next, kGroupRows + 16);
            panels.multiply_strip<kDepthStride>(p, strip);
          } else {
            const Index end = p * share <= deep ? std::min(first + 2 * kPanelRows, bottom) : 0;
            for (Index r = first + kPanelRows; r < end; ++r) prefetch(a.row(r), k + p * share, share);
            panels.multiply_strip<1>(p, strip);
          }
        }
      }
    }
  }

  void pack_group(float* to, Index first, Index remaining, Index top, Index deep) const {
    const Index count = std::min(remaining, kGroupRows);
    // A whole strip is copied with the 2 floats after it.
    const Index whole = std::min(kGroupStrips, (remaining - (kDepthStride - kPanelRows)) / kPanelRows);
    for (Index k = 0; k < deep; ++k, to += kDepthStride) {
      const float* const from = a.row(top + k) + first;
      for (Index s = 0; s < whole; ++s) copy(to + s * kStripSize, from + s * kPanelRows, kDepthStride);
      for (Index at = whole * kPanelRows; at < count; at += kPanelRows) {
        const int valid = static_cast<int>(std::min(kPanelRows, count - at));
        float* const strip = to + at / kPanelRows * kStripSize;
        UNROLL for (int r = 0; r < kPanelRows; ++r) strip[r] = from[at + std::min(r, valid - 1)];
      }
    }
  }
};

// to [columns] = the sum of the rows of `from`: a bias's gradient.
inline void sum_rows(int threads, float* to, Matrix from, Index rows, Index columns) {
  Split(threads, ceil_div(columns, 16), 16 * kWorkPerFloat * rows).run([&](Index begin, Index end) {
    const Index left = 16 * begin, width = std::min(16 * end, columns) - left;
    sum_in_halves(to + left, width, 0, rows, 4 * kShortSums, [&](Index first, Index last, float* sum) {
      fill(sum, width, 0);
      for (Index r = first; r < last; ++r) add_scaled(sum, from.row(r) + left, width);
    });
  });
}

// Zeroes the rows of to [total, width] that are not among the ascending `listed`.
inline void clear_others(float* to, Index total, Index width, const std::vector<Index>& listed) {
  Index next = 0;
  for (const Index row : listed) fill(to + next * width, (row - next) * width, 0), next = row + 1;
  fill(to + next * width, (total - next) * width, 0);
}

}  // namespace absacap::ISA
