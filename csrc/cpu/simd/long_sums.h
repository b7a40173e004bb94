// Sums of many like terms. Trained values share a large part, so the rounding errors of a running sum do not cancel,
// and grow with its length. Those of a sum in halves grow with the logarithm.
#pragma once

#include "buffer.h"

namespace absacap::ISA {

// How many short sums may be added one after another.
constexpr Index kShortSums = 16;
// The widest capsule whose logit may be one running sum. The softmax magnifies that sum's error.
constexpr Index kShortCapsule = 32;

// total [count] = the sum over items `begin` to `end`. Calls put(begin, end, to), which writes a run's own sum, for
// runs of at most `longest` items, in order.
template <class F>
void sum_in_halves(float* total, Index count, Index begin, Index end, Index longest, F&& put) {
  if (end - begin <= longest) return put(begin, end, total);
  const Index middle = begin + round_up((end - begin) / 2, longest);
  sum_in_halves(total, count, begin, middle, longest, put);
  const Buffer second(count);
  sum_in_halves(second, count, middle, end, longest, put);
  add_scaled(total, second, count);
}

// A sum in registers, of short sums. It carries each addition's rounding error into the next (Kahan).
class CarriedSum {
 public:
  INLINE void add(Vec term) {
    const Vec corrected = term - excess_, next = total_ + corrected;
    const Vec excess = (next - total_) - corrected;
    excess_ = excess - excess == 0 ? excess : Vec{};  // or an infinite total would turn into NaN
    total_ = next;
  }
  Vec total() const { return total_; }

 private:
  Vec total_{}, excess_{};
};

// Σ term(at), for `at` from `begin` to `end` in steps of `step`.
template <class F>
INLINE Vec sum_of(Index begin, Index end, Index step, F&& term) {
  CarriedSum sum;
  for (Index at = begin; at < end;) {
    Vec run{};
    for (const Index stop = std::min(end, at + kShortSums * step); at < stop; at += step) run += term(at);
    sum.add(run);
  }
  return sum.total();
}

}  // namespace absacap::ISA
