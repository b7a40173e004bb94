// q_i = p_i W_i: one small matrix product per input capsule, over the batch.
#pragma once

#include "../simd/dtypes.h"
#include "../simd/shuffles.h"
#include "gemm.h"

namespace absacap::ISA {

struct Projection {
  int threads;
  Index B, I, K, H;
  Array p, w;                // [B,I,K], [I,K,H]
  const std::uint8_t* mask;  // [B,I] or null
  Index q_stride;            // between samples of q and of its gradient

  // A block's weights stay in the second-level cache while a few samples at a time stream past them. The blocks are
  // long, as the hardware prefetches only long runs of p and q.
  Index capsules = std::clamp<Index>(K * H > 1024 ? 1 : 16384 / (K * H), 1, I);
  Index samples = std::min<Index>(B, capsules == 1 ? 48 : 12);
  Index p_stride = padded(capsules * K);

  Split split() const { return Split(threads, I, (B + kWorkPerFloat) * K * H); }

  // Calls visit(first capsule, capsules, first sample, samples) for each block of a run of capsules.
  template <class F>
  void for_blocks(Index begin, Index end, F&& visit) const {
    for (Index i = begin; i < end; i += capsules) {
      for (Index b = 0; b < B; b += samples) visit(i, std::min(capsules, end - i), b, std::min(samples, B - b));
    }
  }

  // Copies a block of p, with masked capsules as 0.
  void stage_p(float* to, Index b, Index rows, Index i, Index count) const {
    for (Index row = 0; row < rows; ++row, to += p_stride) {
      const Index capsule = (b + row) * I + i;
      read(to, p, capsule * K, count * K);
      for (Index n = 0; mask && n < count; ++n) {
        if (!mask[capsule + n]) fill(to + n * K, K, 0);
      }
    }
  }

  // Masked capsules may get any value.
  void forward(float* q) const {
    for (Index b = 0; b < B; ++b)
      fill(q + b * q_stride + I * H, q_stride - I * H, 0);  // tracers compare the padding too
    split().run([&](Index begin, Index end) {
      const Window weights(w, capsules * K * H);
      const Buffer staged(p.is_float32() ? 0 : samples * p_stride);
      const float* w_block = nullptr;
      for_blocks(begin, end, [&](Index i, Index count, Index b, Index rows) {
        if (b == 0) w_block = weights.read(i * K * H, count * K * H);
        if (staged) stage_p(staged, b, rows, i, count);
        const Left inputs = staged ? Left{staged, p_stride, 1, K} : Left{floats_at(p, (b * I + i) * K), I * K, 1, K};
        gemm(rows, H, K, inputs, {w_block, H, K * H}, {q + b * q_stride + i * H, q_stride, H}, assign, count);
      });
    });
  }

  // `grad_q` is 0 at masked capsules. Either gradient may be absent.
  void backward(const float* grad_q, Array grad_p, Array grad_w) const {
    if (!grad_p && !grad_w) return;
    split().run([&](Index begin, Index end) {
      const Index size = K * H;
      const Window weights(w, capsules * size), grad_weights(grad_w, capsules * size);
      const Buffer staged(samples * p_stride), transposed(grad_p && B >= kFewestToTranspose ? capsules * size : 0);
      const auto differentiate = [&](Index i, Index count, Index b, Index rows, float* sum, Mode mode) {
        const float* g = grad_q + b * q_stride + i * H;
        if (grad_p) {
          const bool direct = grad_p.is_float32();
          const Product to =
              direct ? Product{floats_at(grad_p, (b * I + i) * K), I * K, K} : Product{staged, p_stride, K};
          const float* w_block = b == 0 ? weights.read(i * size, count * size) : nullptr;
          for (Index n = 0; w_block && n < count; ++n) {
            if (transposed) transpose(transposed + n * size, K, w_block + n * size, H, K, H);
            for (Index row = 0; !transposed && row < rows; ++row) {
              multiply_rows(to.data + row * to.stride + n * K, w_block + n * size, K, H, g + row * q_stride + n * H);
            }
          }
          if (transposed) gemm(rows, K, H, {g, q_stride, 1, H}, {transposed, K, size}, to, assign, count);
          for (Index row = 0; !direct && row < rows; ++row) {
            write(grad_p, ((b + row) * I + i) * K, staged + row * p_stride, count * K);
          }
        }
        if (grad_w) {
          stage_p(staged, b, rows, i, count);
          gemm(K, H, rows, {staged, 1, p_stride, K}, {g, q_stride, H}, {sum, H, size}, mode, count);
        }
      };
      for (Index i = begin; i < end; i += capsules) {
        const Index count = std::min(capsules, end - i);
        const auto put = [&](Index first, Index last, float* sum) {
          for (Index b = first; b < last; b += samples) {
            differentiate(i, count, b, std::min(samples, last - b), sum, b == first ? assign : add);
          }
        };
        sum_in_halves(grad_w ? grad_weights.slot(i * size) : nullptr, grad_w ? count * size : 0, 0, B,
                      2 * kShortSums * samples, put);
        grad_weights.flush(i * size, count * size);
      }
    });
  }
};

// q's samples are a cache line apart, or a power-of-two stride would map them all to one cache set.
constexpr Index q_stride_for(Index row) { return row + 16; }

}  // namespace absacap::ISA
