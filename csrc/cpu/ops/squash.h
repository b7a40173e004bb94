// squash of x [outer, width, inner] along its middle axis: the gradient if there is a `grad`, or else the value.
#pragma once

#include "../../common/calls.h"
#include "../simd/dtypes.h"
#include "../simd/rescale.h"

namespace absacap::ISA {

struct Squashing : SquashCall {
  using SquashCall::SquashCall;

  Squash curve{c};
  Index tile = round_up(ceil_div(2048, width), 16);  // vectors that are staged at once
};

inline void squash_rows(const Squashing& s) {
  Split(s.in.threads, s.outer, 3 * kWorkPerFloat * s.width).run([&](Index begin, Index end) {
    const Index capacity = std::min(s.tile, end - begin) * s.width;
    const Window x(s.x, capacity), grad(s.grad, capacity), out(s.out, capacity);
    for (Index row = begin; row < end; row += s.tile) {
      const Index rows = std::min(s.tile, end - row), at = row * s.width, count = rows * s.width;
      rescale_rows(s.curve, out.slot(at), x.read(at, count), s.grad ? grad.read(at, count) : nullptr, rows, s.width);
      out.flush(at, count);
    }
  });
}

// Tiles of columns are transposed into rows and back, in the first-level cache.
inline void squash_columns(const Squashing& s) {
  const Index tile = std::min(s.tile, s.inner), tiles = ceil_div(s.inner, tile), capacity = tile * s.width;
  Split(s.in.threads, s.outer * tiles, 6 * kWorkPerFloat * capacity).run([&](Index begin, Index end) {
    const Buffer staging(capacity), x(capacity), grad(s.grad ? capacity : 0), out(capacity);
    for (Index item = begin; item < end; ++item) {
      const Index first = item % tiles * tile, columns = std::min(tile, s.inner - first);
      const Index at = item / tiles * s.width * s.inner + first;
      const auto gather = [&](float* to, Array from) {
        if (from.is_float32()) return transpose(to, s.width, floats_at(from, at), s.inner, s.width, columns);
        for (Index d = 0; d < s.width; ++d) read(staging + d * columns, from, at + d * s.inner, columns);
        transpose(to, s.width, staging, columns, s.width, columns);
      };
      gather(x, s.x);
      if (s.grad) gather(grad, s.grad);
      rescale_rows(s.curve, out, x, grad, columns, s.width);
      transpose(staging, columns, out, s.width, columns, s.width);
      for (Index d = 0; d < s.width; ++d) write(s.out, at + d * s.inner, staging + d * columns, columns);
    }
  });
}

inline void squash(const Arguments& in) {
  const Squashing s{in};
  s.inner == 1 ? squash_rows(s) : squash_columns(s);
}

}  // namespace absacap::ISA
