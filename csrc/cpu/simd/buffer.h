// Scratch memory.
#pragma once

#include <cstdlib>
#include <memory>
#include <new>

#include "simd.h"

namespace absacap::ISA {

// Uninitialised floats on a cache-line boundary. It converts to its pointer, which is null when the count is 0.
class Buffer {
 public:
  explicit Buffer(Index count = 0) {
    if (count == 0) return;
      // Aligned by hand, since aligned_alloc bypasses malloc's fast path. The sanitizer gets exact bounds instead.
#if defined(__SANITIZE_ADDRESS__)
    constexpr std::size_t slack = 0;
#else
    constexpr std::size_t slack = 63;
#endif
    memory_.reset(std::malloc(count * sizeof(float) + slack));
    if (!memory_) throw std::bad_alloc();
    data_ = reinterpret_cast<float*>((reinterpret_cast<std::uintptr_t>(memory_.get()) + slack) & ~slack);
  }

  static Buffer zeros(Index count) {
    Buffer buffer(count);
    fill(buffer, count, 0);
    return buffer;
  }

  operator float*() const { return data_; }

 private:
  struct Free {
    void operator()(void* memory) const { std::free(memory); }
  };
  std::unique_ptr<void, Free> memory_;
  float* data_ = nullptr;
};

// A row stride of an odd number of cache lines, which spreads a column over all cache sets.
constexpr Index padded(Index width) { return (ceil_div(width, 16) | 1) * 16; }

}  // namespace absacap::ISA
