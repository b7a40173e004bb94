// Copies each sample's window and clears the rest, without reading it. The op is its own backward.
#pragma once

#include "../../common/calls.h"
#include "../simd/parallel.h"

namespace absacap::ISA {

struct Range {
  Index begin, end;

  Index size() const { return end - begin; }
  Range within(Index least, Index most) const {
    const Index first = std::clamp(begin, least, most);
    return {first, std::clamp(end, first, most)};
  }
};

// The rows that the mask keeps, which may reach past either end. Values out of range are clamped.
inline Range context_rows(Index start, Index length, Index window, Index tokens) {
  start = std::clamp<Index>(start, 0, tokens), length = std::clamp<Index>(length, 1, tokens);
  window = std::clamp<Index>(window, 0, tokens);
  // With an even length the centre is a half, and the window's two ends round inwards.
  return {start + length / 2 - window, start + (length - 1) / 2 + window + 1};
}

inline void local_context_mask(const Arguments& in) {
  const ContextMaskCall call(in);
  const Index tokens = call.n, row_bytes = call.d * call.x.element_bytes();
  const char* from = static_cast<const char*>(call.x.data);
  char* to = static_cast<char*>(call.result.data);
  Split(in.threads, call.B * tokens, kWorkPerFloat * call.d).run([&](Index begin, Index end) {
    for (Index b = begin / tokens; b * tokens < end; ++b) {
      const Index top = std::max(begin, b * tokens), bottom = std::min(end, (b + 1) * tokens);
      const Range kept = context_rows(call.start[b], call.length[b], call.window, tokens);
      const auto [first, last] = Range{b * tokens + kept.begin, b * tokens + kept.end}.within(top, bottom);
      std::memset(to + top * row_bytes, 0, (first - top) * row_bytes);
      std::memcpy(to + first * row_bytes, from + first * row_bytes, (last - first) * row_bytes);
      std::memset(to + last * row_bytes, 0, (bottom - last) * row_bytes);
    }
  });
}

}  // namespace absacap::ISA
