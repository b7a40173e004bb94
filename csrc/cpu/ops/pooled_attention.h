// Attention and its maximum over the queries, one head at a time. A tile of queries lies across the lanes, so the
// softmax needs no sum across them. Only real tokens inside the window are read. Forward saves each channel's
// winning query, and backward attends again from those alone.
#pragma once

#include "../gemm/gemm.h"
#include "../simd/shuffles.h"
#include "../simd/softmax.h"
#include "heads.h"
#include "local_context_mask.h"

namespace absacap::ISA {

struct Pooled {
  const Arguments& in;
  Index B = in.size("B"), N = in.size("N"), m = in.size("m"), n = in.size("n"), d = in.size("d");
  Heads q{in, "q", B, N, m, d}, k{in, "k", B, N, n, d}, v{in, "v", B, N, n, d};
  const Index *q_lengths = in.indices("q_lengths", {B}), *k_lengths = in.indices("k_lengths", {B});
  const Index *starts = in.indices("start", {B}, optional),
              *lengths = in.indices("length", {B}, starts ? required : optional);
  Index window = in.integer("window");
  Array result = in.array(in.result_or_gradient(), {B, N, d});
  Index* winners = in.indices("winners", {B, N, d});

  struct Extent {
    Index queries, first_key, keys;
    Index zeroed;  // real keys outside the window
    bool is_empty() const { return queries == 0 || keys == 0; }
  };

  Extent extent(Index b) const {
    const Index queries = std::clamp<Index>(q_lengths[b], 0, m), present = std::clamp<Index>(k_lengths[b], 0, n);
    const Range kept = starts ? context_rows(starts[b], lengths[b], window, n).within(0, present) : Range{0, present};
    return {queries, kept.begin, kept.size(), present - kept.size()};
  }

  // `rows(extent)` is how many queries' worth of products a head takes.
  template <class F>
  UnevenSplit split(F&& rows) const {
    return UnevenSplit(in.threads, B * N, [&](Index item) {
      const Extent e = extent(item / N);
      return (rows(e) * e.keys + 8 * (m + 2 * n)) * d;
    });
  }
};

class PooledHead {
 public:
  explicit PooledHead(const Pooled& a) : a_(a) { a.in.expect(a.m <= INT32_MAX, "q", "has too many queries"); }

  void forward(Index b, Index head) {
    const Index at = (b * a_.N + head) * d;
    fill(best_, round_up(d, kLanes), open(b, head) ? -INFINITY : 0);
    fill(best_rows_, round_up(d, kLanes), 0);
    for (Index first = 0; !e_.is_empty() && first < e_.queries; first += tile_) {
      const Index count = std::min(tile_, e_.queries - first);
      a_.q.read_rows(queries_, a_.q.row(b, head, first), count);
      attend(count);
      blocked_gemm(count, d, e_.keys, {weights_, 1, stride_}, {values_, d}, {outputs_, d});
      pool(first, count);
    }
    write(a_.result, at, best_, d);
    for (Index c = 0; c < d; ++c) a_.winners[at + c] = bits<std::int32_t>(best_rows_[c]);
  }

  void backward(Index b, Index head, const Heads& grad_q, const Heads& grad_k, const Heads& grad_v) {
    const bool live = open(b, head);
    if (grad_q) grad_q.clear_rows(grad_q.row(b, head, 0), a_.m);
    const Index winning = live ? list_winners((b * a_.N + head) * d) : 0;
    if (live) read(best_, a_.result, (b * a_.N + head) * d, d);
    const Index begin = live ? e_.first_key : 0, end = live ? begin + e_.keys : 0;
    float* const grad_keys = grad_k.dense_or(grad_k.row(b, head, begin), grad_keys_);
    float* const grad_values = grad_v.dense_or(grad_v.row(b, head, begin), grad_values_);
    for (Index first = 0; first < winning; first += tile_) {
      const Index count = std::min(tile_, winning - first), keys = e_.keys;
      const Mode mode = first ? add : assign;
      for (Index w = 0; w < count; ++w)
        a_.q.read_rows(queries_ + w * d, a_.q.row(b, head, winning_rows_[first + w]), 1);
      attend(count);
      differentiate_logits(first, count);
      if (grad_v) blocked_gemm(keys, d, count, {weights_, stride_}, {outputs_, d}, {grad_values, d}, mode);
      if (grad_k) blocked_gemm(keys, d, count, {grad_logits_, stride_}, {queries_, d}, {grad_keys, d}, mode);
      if (!grad_q) continue;
      blocked_gemm(count, d, keys, {grad_logits_, 1, stride_}, {keys_, d}, {outputs_, d});
      for (Index w = 0; w < count; ++w)
        grad_q.write_rows(grad_q.row(b, head, winning_rows_[first + w]), outputs_ + w * d, 1);
    }
    const auto deliver = [&](const Heads& grad, const float* rows, const float* scratch) {
      grad.clear_rows(grad.row(b, head, 0), begin);
      if (rows == scratch) grad.write_rows(grad.row(b, head, begin), rows, end - begin);
      grad.clear_rows(grad.row(b, head, end), a_.n - end);
    };
    if (grad_k) deliver(grad_k, grad_keys, grad_keys_);
    if (grad_v) deliver(grad_v, grad_values, grad_values_);
  }

  void allocate_gradients() {
    grad_keys_ = Buffer(a_.n * d), grad_values_ = Buffer(a_.n * d), grad_logits_ = Buffer(a_.n * stride_);
    place_of_row_.assign(a_.m, -1), place_of_channel_.resize(d), winning_rows_.resize(d);
  }

 private:
  // Packs the head's keys and values, whose own stride is often a power of two. False if its result is 0.
  bool open(Index b, Index head) {
    e_ = a_.extent(b);
    if (e_.is_empty()) return false;
    const auto pack = [&](const Heads& from, float* scratch) {
      const Index at = from.row(b, head, e_.first_key);
      float* const rows = from.dense_or(at, scratch);
      if (rows == scratch) from.read_rows(rows, at, e_.keys);
      return rows;
    };
    keys_ = pack(a_.k, packed_keys_), values_ = pack(a_.v, packed_values_);
    return true;
  }

  // to [keys, count] = rows [keys,d] · others [count,d]ᵀ, with 0 in the lanes past `count`.
  void agree(float* to, const float* rows, float* others, Index count) const {
    const Index columns = round_up(count, kLanes);
    fill(others + count * d, (columns - count) * d, 0);
    transpose(columns_, stride_, others, d, columns, d);
    blocked_gemm(e_.keys, columns, d, {rows, d}, {columns_, stride_}, {to, stride_});
  }

  // The softmax of each of `count` queries is its column of `weights` times its entry of `shares`.
  void attend(Index count) const {
    agree(weights_, keys_, queries_, count);
    Index at = 0;
    for (; at + 3 * kLanes < count; at += 4 * kLanes) exponentiate<4>(at);
    if (at + kLanes < count) exponentiate<2>(at), at += 2 * kLanes;
    if (at < count) exponentiate<1>(at);
  }

  template <int kVectors>
  void exponentiate(Index column) const {
    const float multiplier = kLog2E * scale_;
    const Index stride = stride_;
    float *const begin = weights_ + column, *const end = begin + e_.keys * stride;
    Vec most[kVectors], total[kVectors], x[kVectors];
    UNROLL for (int v = 0; v < kVectors; ++v) most[v] = e_.zeroed ? Vec{} : load(begin + v * kLanes);
    for (float* row = begin; row != end; row += stride) {
      UNROLL for (int v = 0; v < kVectors; ++v) most[v] = larger(most[v], load(row + v * kLanes));
    }
    CarriedSum sums[kVectors];
    for (float* row = begin; row != end;) {
      Vec run[kVectors] = {};
      for (const float* stop = row + std::min<Index>(end - row, kShortSums * stride); row != stop; row += stride) {
        UNROLL for (int v = 0; v < kVectors; ++v) x[v] = (load(row + v * kLanes) - most[v]) * multiplier;
        exp2_nonpositive(x);
        UNROLL for (int v = 0; v < kVectors; ++v) store(row + v * kLanes, x[v]), run[v] += x[v];
      }
      UNROLL for (int v = 0; v < kVectors; ++v) sums[v].add(run[v]);
    }
    UNROLL for (int v = 0; v < kVectors; ++v) total[v] = sums[v].total();
    if (e_.zeroed) {
      UNROLL for (int v = 0; v < kVectors; ++v) x[v] = -most[v] * multiplier;
      exp2_nonpositive(x);
      UNROLL for (int v = 0; v < kVectors; ++v) total[v] += float(e_.zeroed) * x[v];
    }
    UNROLL for (int v = 0; v < kVectors; ++v) store(shares_ + column + v * kLanes, 1.f / total[v]);
  }

  // A later query wins only if it is larger, or the first NaN.
  void pool(Index first, Index count) const {
    for_spans(d, [&](auto span) {
      Vec best = load(best_ + span.at), rows = load(best_rows_ + span.at);
      for (Index i = 0; i < count; ++i) {
        const Vec value = span.get(outputs_ + i * d) * shares_[i];
        const auto wins = ~(value <= best) & (best == best);
        best = wins ? value : best;
        rows = wins ? bits<Vec>(Ints<Vec>{} + std::int32_t(first + i)) : rows;
      }
      store(best_ + span.at, best), store(best_rows_ + span.at, rows);
    });
  }

  // Lists the distinct winning queries, and each channel's place among them. Returns how many there are.
  Index list_winners(Index at) {
    Index count = 0;
    for (Index c = 0; c < d; ++c) {
      const Index row = std::clamp<Index>(a_.winners[at + c], 0, e_.queries - 1);
      const bool is_new = place_of_row_[row] < 0;
      place_of_channel_[c] = place_of_row_[row] = is_new ? count : place_of_row_[row];
      winning_rows_[count] = row;
      count += is_new;
    }
    for (Index w = 0; w < count; ++w) place_of_row_[winning_rows_[w]] = -1;
    return count;
  }

  // Leaves the winners' output gradients in `outputs`, and their softmax in `weights`. `best` is the head's gradient.
  void differentiate_logits(Index first, Index count) const {
    fill(outputs_, count * d, 0);
    for (Index c = 0; c < d; ++c) {
      const Index place = place_of_channel_[c] - first;
      if (place >= 0 && place < count) outputs_[place * d + c] = best_[c];
    }
    agree(grad_logits_, values_, outputs_, count);
    const Index stride = stride_, end = e_.keys * stride;
    float *const weights = weights_, *const grads = grad_logits_;
    const float scale = scale_;
    for (Index column = 0; column < count; column += kLanes) {
      const Vec share = load(shares_ + column);
      const Vec mean = sum_of(column, end, stride, [&](Index at) {
        const Vec weight = load(weights + at) * share;
        store(weights + at, weight);
        return weight * load(grads + at);
      });
      for (Index at = column; at < end; at += stride) {
        store(grads + at, load(weights + at) * scale * (load(grads + at) - mean));
      }
    }
  }

  const Pooled& a_;
  Pooled::Extent e_{};
  const Index d = a_.d;
  const float scale_ = static_cast<float>(1 / std::sqrt(double(d)));
  const Index tile_ = std::min<Index>(round_up(a_.m, kLanes), 64), stride_ = padded(tile_);
  const float *keys_ = nullptr, *values_ = nullptr;
  Buffer packed_keys_{a_.n * d}, packed_values_{a_.n * d}, queries_{tile_ * d}, outputs_{tile_ * d},
      columns_{d * stride_};
  Buffer weights_{a_.n * stride_}, shares_{tile_};
  Buffer best_{round_up(d, kLanes)}, best_rows_{round_up(d, kLanes)};  // the rows are int32 bits
  Buffer grad_keys_, grad_values_, grad_logits_;
  std::vector<Index> place_of_row_, place_of_channel_, winning_rows_;
};

inline void pooled_attention_forward(const Arguments& in) {
  const Pooled a{in};
  a.split([](auto e) { return 3 * round_up(e.queries, kLanes); }).run([&](Index begin, Index end) {
    [[maybe_unused]] const FlushSubnormals flush;
    PooledHead head(a);
    for (Index item = begin; item < end; ++item) head.forward(item / a.N, item % a.N);
  });
}

inline void pooled_attention_backward(const Arguments& in) {
  const Pooled a{in};
  const Heads grad_q(in, "grad_q", a.B, a.N, a.m, a.d, optional);
  const Heads grad_k(in, "grad_k", a.B, a.N, a.n, a.d, optional), grad_v(in, "grad_v", a.B, a.N, a.n, a.d, optional);
  a.split([&](auto e) { return 5 * round_up(std::min(e.queries, a.d), kLanes); }).run([&](Index begin, Index end) {
    [[maybe_unused]] const FlushSubnormals flush;
    PooledHead head(a);
    head.allocate_gradients();
    for (Index item = begin; item < end; ++item) head.backward(item / a.N, item % a.N, grad_q, grad_k, grad_v);
  });
}

}  // namespace absacap::ISA
