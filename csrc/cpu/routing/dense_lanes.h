// The usual dense engine, with samples across the lanes: each weight is broadcast against a block of samples, so no
// width needs to be a multiple of anything. Every pass computes û again, one input capsule at a time, which is faster
// than reading it back from memory. Threads split the input capsules, so each owns its part of the weights' gradient.
#pragma once

#include "../gemm/gemm.h"
#include "../simd/softmax.h"
#include "dense.h"

namespace absacap::ISA {

// One engine serves one group of samples, in blocks of kVectors vectors.
template <int kVectors>
class DenseLanes {
 public:
  static constexpr Index S = kVectors * kLanes;

  // Either gradient may be absent. `mode` is that of the weights'.
  DenseLanes(const Dense& d, Samples s, Array grad_p = {}, float* grad_weight = nullptr, Mode mode = assign)
      : d_(d), s_(s), grad_p_(grad_p), grad_weight_(grad_weight), mode_(mode) {
    if (grad_p || grad_weight) weights_ = Buffer(blocks_ * r_.I * terms_ * J * S);
    split().run([&](Index begin, Index end) {
      const Buffer staged(S * kRun * K);
      for (Index block = 0; block < blocks_; ++block) {
        for (Index i = begin; i < end; i += kRun) {
          const Index count = std::min(kRun, end - i);
          stage_p(staged, block, i, count);
          transpose(inputs(block, i), S, staged, kRun * K, S, count * K);
        }
      }
    });
  }

  void first_pass(Samples, float* sums) const {
    sweep(sums, [&](Index block, Index begin, Index end, float* sum) {
      for (Index i = begin; i < end; i += kRun) {
        for (Index j = 0; j < J; ++j) {
          predict(
              block, i, std::min(kRun, end - i),
              j, [&](Index at, int, Vec u) __attribute__((always_inline)) { store(sum + at, load(sum + at) + u); });
        }
      }
    });
    for (Index at = 0; at < s_.count * state; ++at) sums[at] /= J;
  }

  void pass(Samples, Index t, const float* keys, float* sums) const {
    const Keys scaled_down = scale_down_keys(keys);
    sweep(sums, [&](Index block, Index begin, Index end, float* sum) {
      const Buffer u_hat(state * S), coupling(J * S);
      for (Index i = begin; i < end; ++i) {
        agree<false>(block, i, scaled_down, nullptr, u_hat, coupling);
        mix(sum, coupling, u_hat);
        if (r_.returns_coupling(t)) write_couplings(block, i, coupling);
      }
    });
  }

  void pass_backward(Samples, Index t, const float* keys, const float* grad_sums, float* grad_keys) const {
    const Keys scaled_down = scale_down_keys(keys);
    const Buffer grads(blocks_ * state * S), unused(grad_keys ? 0 : s_.count * state);
    to_lanes(grads, grad_sums);
    sweep(grad_keys ? grad_keys : unused, [&](Index block, Index begin, Index end, float* sum) {
      const Buffer u_hat(state * S);
      for (Index i = begin; i < end; ++i) {
        float* coupling = weights(block, i) + coupling_term(r_, t) * J * S;
        if (grad_keys) {
          agree<true>(block, i, scaled_down, grads + block * state * S, u_hat, coupling);
          mix(sum, coupling + J * S, u_hat);
        } else {
          agree<false>(block, i, scaled_down, nullptr, u_hat, coupling);
        }
      }
    });
  }

  void finish(Samples, const Trail& trail) const {
    const Index basis_stride = blocks_ * state * S;
    const Buffer basis = Buffer::zeros((1 + terms_) * basis_stride), lanes(basis_stride);
    write_basis(r_, trail, [&](Index term, const float* from, float scale) {
      if (!from) return;
      to_lanes(lanes, from);
      add_scaled(basis + term * basis_stride, lanes, basis_stride, scale);
    });
    split().run([&](Index begin, Index end) {
      [[maybe_unused]] const FlushSubnormals flush;
      const Buffer grad_u(kRun * D * S), staged(S * kRun * K), grad_inputs(kRun * K * S);
      for (Index i = begin; i < end; i += kRun) {
        const Index count = std::min(kRun, end - i);
        for (Index block = 0; block < blocks_; ++block) {
          const Index samples = samples_in(block);
          if (grad_weight_) stage_p(staged, block, i, count);
          for (Index j = 0; j < J; ++j) {
            const float* const own_basis = basis + (block * state + j * D) * S;
            Index n = 0;
            for (; kRegisters == 32 && n + 2 <= count; n += 2) {
              combine<2>(grad_u + n * D * S, weights(block, i + n) + j * S, own_basis, basis_stride);
            }
            for (; n < count; ++n)
              combine<1>(grad_u + n * D * S, weights(block, i + n) + j * S, own_basis, basis_stride);
            const Index at = d_.weight_at(j, i);
            if (grad_p_) {
              gemm(K, S, D, {d_.weight + at, 1, K, D * K}, {grad_u, S, D * S}, {grad_inputs, S, K * S},
                   j ? add : assign, count);
            }
            if (grad_weight_) {
              gemm(D, K, samples, {grad_u, S, 1, D * S}, {staged, kRun * K, K}, {grad_weight_ + at, K, D * K},
                   block ? add : mode_, count);
            }
          }
          if (!grad_p_) continue;
          transpose(staged, kRun * K, grad_inputs, S, count * K, samples);
          d_.write_grad_p(grad_p_, staged, kRun * K, samples_of(block), i, count);
        }
      }
    });
  }

 private:
  static constexpr Index kRun = 8;  // input capsules that are staged together

  struct Keys {
    Buffer lanes, multipliers;  // [blocks, J·D, S], [blocks, S]
  };

  Split split() const { return Split(s_.threads, r_.I, double(blocks_) * S * state * K); }
  Index samples_in(Index block) const { return std::min(S, s_.count - block * S); }
  Samples samples_of(Index block) const { return {s_.first + block * S, samples_in(block), 1}; }
  float* inputs(Index block, Index i) const { return inputs_ + (block * r_.I + i) * K * S; }
  float* weights(Index block, Index i) const { return weights_ + (block * r_.I + i) * terms_ * J * S; }

  // p as [S, kRun·K], with 0 for masked capsules and missing samples.
  void stage_p(float* to, Index block, Index i, Index count) const {
    d_.read_p(to, kRun * K, samples_of(block), i, count);
    fill(to + samples_in(block) * kRun * K, (S - samples_in(block)) * kRun * K, 0);
  }

  // [samples, J·D] -> [blocks, J·D, S]
  void to_lanes(float* to, const float* from) const {
    fill(to + (blocks_ - 1) * state * S, state * S, 0);
    for (Index block = 0; block < blocks_; ++block) {
      transpose(to + block * state * S, S, from + block * S * state, state, samples_in(block), state);
    }
  }

  Keys scale_down_keys(const float* keys) const {
    Keys result{Buffer(blocks_ * state * S), Buffer::zeros(blocks_ * S)};
    const Buffer scaled_down(s_.count * state);
    for (Index n = 0; n < s_.count; ++n)
      result.multipliers[n] = scale_down(scaled_down + n * state, keys + n * state, state);
    to_lanes(result.lanes, scaled_down);
    return result;
  }

  // Calls add_up(block, begin, end, sum [J·D, S]) over all capsules and blocks; `total` is [samples, J·D].
  template <class F>
  void sweep(float* total, F&& add_up) const {
    const Index size = state * S;
    const Buffer lanes(blocks_ * size);
    split().sum(lanes, blocks_ * size, 8 * kShortSums, [&](Index begin, Index end, float* sum) {
      [[maybe_unused]] const FlushSubnormals flush;
      for (Index block = 0; block < blocks_; ++block) add_up(block, begin, end, sum + block * size);
    });
    for (Index block = 0; block < blocks_; ++block) {
      transpose(total + block * S * state, state, lanes + block * size, S, state, samples_in(block));
    }
  }

  template <int kRows, class F>
  INLINE void predict_rows(const float* w, const float* x, Index count, Index at, F& take) const {
    const Index K = this->K, capsule_stride = D * K;
    Vec u[kRows][kVectors] = {};
    for (Index n = 0; n < count; ++n, w += capsule_stride) {
      for (Index k = 0; k < K; ++k, x += S) {
        UNROLL for (int row = 0; row < kRows; ++row) {
          UNROLL for (int v = 0; v < kVectors; ++v) u[row][v] += w[row * K + k] * load(x + v * kLanes);
        }
      }
    }
    UNROLL for (int row = 0; row < kRows; ++row) {
      UNROLL for (int v = 0; v < kVectors; ++v) take(at + row * S + v * kLanes, v, u[row][v]);
    }
  }

  // Calls take(offset in [J·D, S], vector, û) for output capsule j, with û summed over `count` capsules from i.
  template <class F>
  INLINE void predict(Index block, Index i, Index count, Index j, F&& take) const {
    constexpr int kTall = kRegisters == 32 ? 8 : 8 / kVectors;
    const float *w = d_.weight + d_.weight_at(j, i), *x = inputs(block, i);
    Index row = 0;
    for (; row + kTall <= D; row += kTall) predict_rows<kTall>(w + row * K, x, count, (j * D + row) * S, take);
    if (kTall > 4 && row + 4 <= D) predict_rows<4>(w + row * K, x, count, (j * D + row) * S, take), row += 4;
    if (row + 2 <= D) predict_rows<2>(w + row * K, x, count, (j * D + row) * S, take), row += 2;
    if (row < D) predict_rows<1>(w + row * K, x, count, (j * D + row) * S, take);
  }

  // Writes capsule i's û [J·D, S] and couplings [J, S]; with kGradient, the logits' gradients follow those.
  template <bool kGradient>
  void agree(Index block, Index i, const Keys& scaled_down, const float* grad_sums, float* u_hat,
             float* coupling) const {
    const float* keys = scaled_down.lanes + block * state * S;
    float* grad_logits = kGradient ? coupling + J * S : nullptr;
    for (Index j = 0; j < J; ++j) {
      Vec logit[kVectors] = {}, grad[kVectors] = {};
      predict(
          block, i, 1, j, [&](Index at, int v, Vec u) __attribute__((always_inline)) {
            store(u_hat + at, u);
            logit[v] += u * load(keys + at);
            if (kGradient) grad[v] += u * load(grad_sums + at);
          });
      UNROLL for (int v = 0; v < kVectors; ++v) {
        store(coupling + j * S + v * kLanes, logit[v]);
        if (kGradient) store(grad_logits + j * S + v * kLanes, grad[v]);
      }
    }
    Vec multipliers[kVectors];
    UNROLL for (int v = 0; v < kVectors; ++v) multipliers[v] = load(scaled_down.multipliers + block * S + v * kLanes);
    softmax_columns<kVectors>(coupling, grad_logits, J, S, multipliers);
  }

  // sum_j += weights_j · û_j
  void mix(float* sum, const float* weights, const float* u_hat) const {
    for (Index j = 0; j < J; ++j) {
      Vec weight[kVectors];
      UNROLL for (int v = 0; v < kVectors; ++v) weight[v] = load(weights + j * S + v * kLanes);
      for (Index at = j * D * S, end = at + D * S; at < end; at += S) {
        UNROLL for (int v = 0; v < kVectors; ++v) {
          store(sum + at + v * kLanes, load(sum + at + v * kLanes) + weight[v] * load(u_hat + at + v * kLanes));
        }
      }
    }
  }

  // The gradients of û_ij for kCapsules capsules, each [D, S], from their weights [terms, J, S] and the basis
  // [1 + terms, ..., D, S]. The capsules share each load of the basis.
  template <int kCapsules>
  INLINE void combine(float* grad, const float* weights, const float* basis, Index basis_stride) const {
    const Index term_stride = J * S, capsule_stride = terms_ * term_stride, size = D * S;
    const auto rows = [&](Index at, auto height) __attribute__((always_inline)) {
      constexpr int kCount = decltype(height)::value * kVectors;
      Vec sums[kCapsules][kCount];
      UNROLL for (int n = 0; n < kCount; ++n) {
        UNROLL for (int c = 0; c < kCapsules; ++c) sums[c][n] = load(basis + at + n * kLanes);
      }
      for (Index term = 0; term < terms_; ++term) {
        const float *weight = weights + term * term_stride, *direction = basis + (1 + term) * basis_stride + at;
        UNROLL for (int n = 0; n < kCount; ++n) {
          const Vec along = load(direction + n * kLanes);
          UNROLL for (int c = 0; c < kCapsules; ++c) {
            sums[c][n] += load(weight + c * capsule_stride + n % kVectors * kLanes) * along;
          }
        }
      }
      UNROLL for (int c = 0; c < kCapsules; ++c) {
        UNROLL for (int n = 0; n < kCount; ++n) store(grad + c * size + at + n * kLanes, sums[c][n]);
      }
    };
    Index row = 0;
    for (; row + 4 <= D; row += 4) rows(row * S, std::integral_constant<int, 4>{});
    for (; row < D; ++row) rows(row * S, std::integral_constant<int, 1>{});
  }

  void write_couplings(Index block, Index i, const float* coupling) const {
    const Buffer rows(S * J);
    transpose(rows, J, coupling, S, J, samples_in(block));
    for (Index n = 0, b = s_.first + block * S; n < samples_in(block); ++n, ++b) {
      clear_masked(r_, b, i, 1, rows + n * J, J);
      write(r_.coupling, (b * r_.I + i) * J, rows + n * J, J);
    }
  }

  const Dense& d_;
  const Routing& r_ = d_.r;
  const Index J = r_.J, D = r_.D, K = d_.K, state = r_.state;
  Samples s_;
  Array grad_p_;
  float* grad_weight_;
  Mode mode_;
  Index blocks_ = ceil_div(s_.count, S), terms_ = gradient_terms(r_);
  Buffer inputs_{blocks_ * r_.I * K * S};  // p as [blocks, I, K, S]
  Buffer weights_;                         // couplings and logits' gradients, [blocks, I, terms, J, S]
};

}  // namespace absacap::ISA
