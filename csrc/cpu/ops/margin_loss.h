// The margin loss of v [B,J,D]. Lengths are summed in vectors; the few numbers after that are doubles.
#pragma once

#include <vector>

#include "../simd/dtypes.h"
#include "../simd/rescale.h"

namespace absacap::ISA {

struct MarginLoss {
  const Arguments& in;
  Index B = in.size("B"), J = in.size("J"), D = in.size("D");
  double m_pos = in.number("m_pos"), m_neg = in.number("m_neg"), down_weight = in.number("down_weight");
  double scale = in.text("reduction") == "mean" ? 1.0 / B : 1;
  bool per_sample = in.text("reduction") == "none";
  Array v = in.array("v", {B, J, D});
  const Index* classes = in.indices("classes", {B}, optional);
  const float* multi_hot = in.floats("multi_hot", {B, J}, classes ? optional : required);

  // How far a capsule is from each margin, and the weight of each. std::max keeps a NaN length.
  struct Terms {
    double length, too_short, too_long, short_weight, long_weight;
  };

  Terms terms(Index b, Index j, double length) const {
    const double present = !classes ? multi_hot[b * J + j] : classes[b] < 0 || classes[b] >= J ? NAN : classes[b] == j;
    return {length, std::max(m_pos - length, 0.0), std::max(length - m_neg, 0.0), present, down_weight * (1 - present)};
  }

  // Calls visit(j, capsule, terms) for each capsule of sample b.
  template <class F>
  void for_capsules(Index b, const Window& window, F&& visit) const {
    const float* sample = window.read(b * J * D, J * D);
    with_fitting_vector(D, [&](auto zero) {
      using V = decltype(zero);
      for (Index first = 0; first < J; first += kWidth<V>) {
        const Index count = std::min<Index>(kWidth<V>, J - first);
        const V squares = first_row_dots<V>(sample + first * D, D, sample + first * D, D, D, count);
        for (Index j = first; j < first + count; ++j) {
          const float* capsule = sample + j * D;
          double square = squares[j - first];
          if (!(square > kLeastSquare && square < kMostSquare)) square = dot_in_double(capsule, capsule, D);
          visit(j, capsule, terms(b, j, std::sqrt(square)));
        }
      }
    });
  }

  Split split() const { return Split(in.threads, B, J * (kWorkPerFloat * D + 20 * kLanes)); }
};

inline void margin_loss_forward(const Arguments& in) {
  const MarginLoss m{in};
  const Array out = in.array("result", {m.per_sample ? m.B : 1});
  std::vector<double> losses(m.B);
  m.split().run([&](Index begin, Index end) {
    const Window window(m.v, m.J * m.D);
    for (Index b = begin; b < end; ++b) {
      m.for_capsules(b, window, [&](Index, const float*, MarginLoss::Terms t) {
        losses[b] += t.short_weight * t.too_short * t.too_short + t.long_weight * t.too_long * t.too_long;
      });
    }
  });
  if (!m.per_sample) {
    double total = 0;
    for (double loss : losses) total += loss;
    losses.assign(1, total * m.scale);
  }
  const std::vector<float> rounded(losses.begin(), losses.end());
  write(out, 0, rounded.data(), static_cast<Index>(rounded.size()));
}

inline void margin_loss_backward(const Arguments& in) {
  const MarginLoss m{in};
  const Index losses = m.per_sample ? m.B : 1, size = m.J * m.D;
  const FloatView grad(in.array("grad_result", {losses}), losses, 1);
  const Array grad_v = in.array("grad_v", {m.B, m.J, m.D});
  m.split().run([&](Index begin, Index end) {
    const Window window(m.v, size), out(grad_v, size);
    for (Index b = begin; b < end; ++b) {
      const double upstream = 2 * m.scale * grad[m.per_sample ? b : 0];
      m.for_capsules(b, window, [&](Index j, const float* capsule, MarginLoss::Terms t) {
        float* to = out.slot(b * size) + j * m.D;
        const double slope = upstream * (t.long_weight * t.too_long - t.short_weight * t.too_short);
        const double factor = t.length == 0 ? 0 : slope / t.length;
        if (std::abs(factor) < 1e30) {
          for_spans(m.D, [&](auto span) { span.put(to, static_cast<float>(factor) * span.get(capsule)); });
        } else {
          for (Index d = 0; d < m.D; ++d) to[d] = static_cast<float>(factor * capsule[d]);
        }
      });
      out.flush(b * size, size);
    }
  });
}

}  // namespace absacap::ISA
