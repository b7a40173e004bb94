// A tensor [B, N, tokens, d] with any strides on its first three axes.
#pragma once

#include "../simd/dtypes.h"

namespace absacap::ISA {

class Heads {
 public:
  // Reads three strides, and the run of memory that they span.
  Heads(const Arguments& in, const std::string& name, Index B, Index N, Index tokens, Index width,
        Presence presence = required)
      : width_(width) {
    if (presence == optional && !in.has(name)) return;
    Index span = width;
    const auto stride = [&](const char* axis, Index size) {
      Index value = in.integer(name + axis), reach = 0;
      const bool overflows =
          __builtin_mul_overflow(value, size - 1, &reach) || __builtin_add_overflow(span, reach, &span);
      in.expect(value >= 0 && !overflows, name, "has a wrong stride");
      return value;
    };
    sample_stride_ = stride(".sample", B), head_stride_ = stride(".head", N), token_stride_ = stride(".token", tokens);
    array_ = in.array(name, {span});
  }

  explicit operator bool() const { return bool(array_); }
  Index row(Index b, Index head, Index token) const {
    return b * sample_stride_ + head * head_stride_ + token * token_stride_;
  }

  // The rows from `at` on if they are dense float32 already, or else `scratch`.
  float* dense_or(Index at, float* scratch) const {
    return array_.is_float32() && token_stride_ == width_ ? floats_at(array_, at) : scratch;
  }

  // Each of these takes `count` tokens of one head, from the row at `at`. The other side is dense. Rows are short,
  // so float32 is moved inline.
  void read_rows(float* to, Index at, Index count) const {
    for (; count > 0; --count, at += token_stride_, to += width_) {
      array_.is_float32() ? copy_row(to, floats_at(array_, at)) : read(to, array_, at, width_);
    }
  }
  void write_rows(Index at, const float* from, Index count) const {
    for (; count > 0; --count, at += token_stride_, from += width_) {
      array_.is_float32() ? copy_row(floats_at(array_, at), from) : write(array_, at, from, width_);
    }
  }
  void clear_rows(Index at, Index count) const {
    if (token_stride_ == width_ && count > 0) return clear(array_, at, count * width_);
    for (; count > 0; --count, at += token_stride_) clear(array_, at, width_);
  }

 private:
  INLINE void copy_row(float* to, const float* from) const {
    for_spans(width_, [&](auto span) { span.put(to, span.get(from)); });
  }

  Array array_;
  Index width_, sample_stride_ = 0, head_stride_ = 0, token_stride_ = 0;
};

}  // namespace absacap::ISA
