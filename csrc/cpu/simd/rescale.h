// y = f(‖x‖)·x and its gradient, row by row: squash, and the unit vector.
// The gradient is f·(g + x·⟨x,g⟩/‖x‖²·e), where e = ‖x‖f′/f is the elasticity of f.
#pragma once

#include "shuffles.h"

namespace absacap::ISA {

struct Squash {
  double c;

  bool suits_float32() const { return c > 1e-12 && c < 1e12; }
  template <class T, class Scalar>
  INLINE T factor(T norm, T square, Scalar) const {
    return norm / (Scalar(c) + square);
  }
  template <class T, class Scalar>
  INLINE T elasticity(T square, Scalar) const {
    return (Scalar(c) - square) / (Scalar(c) + square);
  }
  double one_plus_elasticity(double square) const { return 2 * c / (c + square); }
};

struct Unit {
  bool suits_float32() const { return true; }
  template <class T, class Scalar>
  INLINE T factor(T norm, T, Scalar) const {
    return Scalar(1) / norm;
  }
  template <class T, class Scalar>
  INLINE T elasticity(T, Scalar) const {
    return T{} - Scalar(1);
  }
  double one_plus_elasticity(double) const { return 0; }
};

// Between these, a squared length and what is made from it are safe in float32.
constexpr float kLeastSquare = 1e-18f, kMostSquare = 1e18f;

inline double dot_in_double(const float* a, const float* b, Index width) {
  double sum = 0;
  for (Index d = 0; d < width; ++d) sum += double(a[d]) * b[d];
  return sum;
}

// For zero, tiny, huge and NaN rows. Writes the gradient if there is a `grad`, or else the value.
template <class Curve>
void rescale_row_in_double(Curve curve, float* to, const float* x, const float* grad, Index width) {
  const double square = dot_in_double(x, x, width);
  if (square == 0) return fill(to, width, 0);
  const double factor = curve.factor(std::sqrt(square), square, 0.0);
  if (!grad) {
    for (Index d = 0; d < width; ++d) to[d] = static_cast<float>(factor * x[d]);
  } else if (width == 1) {  // the two terms of the general form would cancel
    to[0] = static_cast<float>(factor * curve.one_plus_elasticity(square) * grad[0]);
  } else {
    const double radial = dot_in_double(x, grad, width) / square * curve.elasticity(square, 0.0);
    for (Index d = 0; d < width; ++d) to[d] = static_cast<float>(factor * (grad[d] + radial * x[d]));
  }
}

// One row per lane, or fewer. kFixedWidth, if not 0, is the width.
template <class V, bool kGradient, int kFixedWidth, class Curve>
INLINE void rescale_block(Curve curve, float* to, const float* x, const float* grad, Index width, int rows) {
  if (kFixedWidth) width = kFixedWidth;
  const auto dots = [&](const float* other) __attribute__((always_inline)) {
    return rows == kWidth<V> ? row_dots<V>(x, width, other, width, width)
                             : first_row_dots<V>(x, width, other, width, width, rows);
  };
  const V square = dots(x);
  float factors[kWidth<V>], radials[kWidth<V>];
  store(factors, curve.factor(square_root(square), square, 0.f));
  if (kGradient) store(radials, dots(grad) / square * curve.elasticity(square, 0.f));
  asm("" : "+m"(factors));  // broadcasts from memory leave the shuffle units to the next block
  if (kGradient) asm("" : "+m"(radials));
  for (int r = 0; r < rows; ++r) {
    const Index row = r * width;
    const V factor = splat<V>(factors[r]), radial = kGradient ? splat<V>(radials[r]) : V{};
    for_spans<V>(
        width, [&](auto span) __attribute__((always_inline)) {
          const V value = span.get(x + row);
          span.put(to + row, factor * (kGradient ? span.get(grad + row) + radial * value : value));
        });
  }
  const auto ordinary = (square > kLeastSquare) & (square < kMostSquare);
  if (all_lanes(ordinary)) return;
  for (int r = 0; r < rows; ++r) {
    const Index row = r * width;
    if (!ordinary[r]) rescale_row_in_double(curve, to + row, x + row, kGradient ? grad + row : nullptr, width);
  }
}

template <class V, bool kGradient, int kFixedWidth, class Curve>
void rescale_blocks(Curve curve, float* to, const float* x, const float* grad, Index rows, Index width) {
  const auto block = [&](Index r, int count) __attribute__((always_inline)) {
    const Index at = r * width;
    rescale_block<V, kGradient, kFixedWidth>(curve, to + at, x + at, kGradient ? grad + at : nullptr, width, count);
  };
  Index r = 0;
  for (; r + kWidth<V> <= rows; r += kWidth<V>) block(r, kWidth<V>);
  if (r < rows) block(r, static_cast<int>(rows - r));
}

// Writes the gradient if there is a `grad`, or else the value. `to` overlaps neither input.
template <class Curve>
void rescale_rows(Curve curve, float* to, const float* x, const float* grad, Index rows, Index width) {
  if (width == 1 || !curve.suits_float32()) {
    for (Index at = 0; at < rows * width; at += width) {
      rescale_row_in_double(curve, to + at, x + at, grad ? grad + at : nullptr, width);
    }
    return;
  }
  with_fitting_vector(width, [&](auto zero) {
    using V = decltype(zero);
    constexpr int W = kWidth<V>;
    const auto exact = grad ? rescale_blocks<V, true, W, Curve> : rescale_blocks<V, false, W, Curve>;
    const auto general = grad ? rescale_blocks<V, true, 0, Curve> : rescale_blocks<V, false, 0, Curve>;
    (width == W ? exact : general)(curve, to, x, grad, rows, width);
  });
}

}  // namespace absacap::ISA
