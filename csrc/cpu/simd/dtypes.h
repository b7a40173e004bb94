// Kernels compute on float32. Half precision is converted on its way in and out, a tile at a time.
#pragma once

#include "parallel.h"

namespace absacap::ISA {

using Halves = Vector<std::uint16_t>;
using Words = Vector<std::uint32_t>;

struct BFloat16 {
  static INLINE Vec widen(Halves h) { return bits<Vec>(__builtin_convertvector(h, Words) << 16); }
  static INLINE Halves narrow(Vec v) {
    const Words w = bits<Words>(v);
    const Words nearest_even = (w + 0x7fff + ((w >> 16) & 1)) >> 16;
    return __builtin_convertvector(v == v ? nearest_even : Words{} + 0x7fc0, Halves);
  }
};

struct Float16 {
#if defined(__AVX512F__)  // the unmasked forms make GCC 12 warn about its own header
  static INLINE Vec widen(Halves h) { return _mm512_maskz_cvtph_ps(0xffff, __m256i(h)); }
  static INLINE Halves narrow(Vec v) { return Halves(_mm512_maskz_cvtps_ph(0xffff, v, _MM_FROUND_TO_NEAREST_INT)); }
#elif defined(__F16C__) && !defined(WIDE_LANES)
  static INLINE Vec widen(Halves h) { return _mm256_cvtph_ps(__m128i(h)); }
  static INLINE Halves narrow(Vec v) { return Halves(_mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT)); }
#elif defined(__aarch64__) && !defined(WIDE_LANES)
  static INLINE Vec widen(Halves h) { return vcvt_f32_f16(bits<float16x4_t>(h)); }
  static INLINE Halves narrow(Vec v) { return bits<Halves>(vcvt_f16_f32(v)); }
#else
  static constexpr std::uint32_t kRebias = (127 - 15) << 23;

  static INLINE Vec widen(Halves h) {
    const Words w = __builtin_convertvector(h, Words), size = w & 0x7fff;
    const Words subnormal = bits<Words>(__builtin_convertvector(bits<Ints<Vec> >(size), Vec) * 0x1p-24f);
    const Words normal = size >= 0x7c00 ? (size << 13) | 0x7f800000 : (size << 13) + kRebias;
    return bits<Vec>((size < 0x400 ? subnormal : normal) | (w & 0x8000) << 16);
  }
  static INLINE Halves narrow(Vec v) {
    const Words w = bits<Words>(v), size = w & 0x7fffffff;
    const Vec magnitude = bits<Vec>(size);
    const Words subnormal = bits<Words>(magnitude + 0.5f) & 0x7ff;  // the last place of 0.5 is 2^−24
    const Words normal = (size - kRebias + 0xfff + ((size >> 13) & 1)) >> 13;
    const Words beyond = v == v ? Words{} + 0x7c00 : Words{} + 0x7e00;
    const Words h = magnitude < 0x1p-14f ? subnormal : magnitude < 0x1p16f ? normal : beyond;
    return __builtin_convertvector(h | ((w >> 16) & 0x8000), Halves);
  }
#endif
};

template <class Format>
void widen(float* to, const std::uint16_t* from, Index count) {
  for_spans(count, [&](auto span) {
    Halves h{};
    std::memcpy(&h, from + span.at, span.count * sizeof *from);
    span.put(to, Format::widen(h));
  });
}

template <class Format>
void narrow(std::uint16_t* to, const float* from, Index count) {
  for_spans(count, [&](auto span) {
    const Halves h = Format::narrow(span.get(from));
    std::memcpy(to + span.at, &h, span.count * sizeof *to);
  });
}

inline float* floats_at(Array array, Index at) { return static_cast<float*>(array.data) + at; }

inline void read(float* to, Array from, Index at, Index count) {
  if (from.is_float32()) return copy(to, floats_at(from, at), count);
  const auto convert = from.type == Type::bfloat16 ? widen<BFloat16> : widen<Float16>;
  convert(to, static_cast<const std::uint16_t*>(from.data) + at, count);
}

inline void write(Array to, Index at, const float* from, Index count) {
  if (to.is_float32()) return copy(floats_at(to, at), from, count);
  const auto convert = to.type == Type::bfloat16 ? narrow<BFloat16> : narrow<Float16>;
  convert(static_cast<std::uint16_t*>(to.data) + at, from, count);
}

inline void clear(Array to, Index at, Index count) {
  std::memset(static_cast<char*>(to.data) + at * to.element_bytes(), 0, count * to.element_bytes());
}

// An array longer than this will have left the last-level cache before anything reads it.
constexpr Index kCachedFloats = 4 << 20;

// A float32 window of up to `capacity` elements on an array. It copies only if the array has another type, or if it
// `streams` what is written past the caches.
class Window {
 public:
  Window(Array array, Index capacity, bool streams = false)
      : array_(array), staging_(array && (streams || !array.is_float32()) ? capacity : 0) {}

  const float* read(Index at, Index count) const {
    if (!staging_) return floats_at(array_, at);
    ISA::read(staging_, array_, at, count);
    return staging_;
  }
  // Where to put the values for `at`; `flush` then delivers them.
  float* slot(Index at) const { return staging_ ? staging_ : floats_at(array_, at); }
  void flush(Index at, Index count) const {
    if (!staging_) return;
    array_.is_float32() ? stream(floats_at(array_, at), staging_, count) : write(array_, at, staging_, count);
  }

 private:
  Array array_;
  Buffer staging_;
};

// A whole array as float32, for the weights that every sample reads.
class FloatView {
 public:
  FloatView(Array array, Index count, int threads) : copy_(array.is_float32() ? 0 : count) {
    data_ = copy_ ? copy_ : floats_at(array, 0);
    if (!copy_) return;
    Split(threads, count, kWorkPerFloat).run([&](Index begin, Index end) {
      read(copy_ + begin, array, begin, end - begin);
    });
  }

  operator const float*() const { return data_; }

 private:
  Buffer copy_;
  const float* data_;
};

}  // namespace absacap::ISA
