// Routing of û_ij = W_ji p_i. Samples go in groups, so scratch does not grow with the batch.
#pragma once

#include "../routing/dense_lanes.h"
#include "../routing/dense_stored.h"

namespace absacap::ISA {

constexpr Index kDenseScratchFloats = 2 << 20;  // stays in the last-level cache

// Compares the engines' costs for one element of û, in multiply-adds. The constants are fitted to timings.
inline bool stores_predictions(const Dense& d) {
  const Index B = d.r.B, lanes = B <= kLanes ? kLanes : round_up(B, 2 * kLanes);
  return B * (7 * d.K + 64 + 6 * kLanes) < lanes * (9 * d.K + 60);
}

// A group's û is no larger than the cache or else than the weights, which every group reads.
inline Index stored_group(const Dense& d) {
  return std::max(kDenseScratchFloats / (d.r.I * d.r.state), std::min<Index>(d.K, 32));
}

// Calls visit(samples, vectors) for groups whose scratch is `floats_per_sample`.
template <class F>
void for_lane_groups(const Dense& d, Index floats_per_sample, bool narrow, F&& visit) {
  constexpr Index kBlock = DenseLanes<2>::S;
  const Index group = std::clamp<Index>(kDenseScratchFloats / floats_per_sample / kBlock, 1, 128 / kBlock) * kBlock;
  d.r.batch().for_groups(group, [&](Samples s) {
    // Two vectors share each broadcast, but one wastes fewer lanes on a short group.
    if (narrow || s.count <= kLanes) return visit(s, std::integral_constant<int, 1>{});
    visit(s, std::integral_constant<int, 2>{});
  });
}

inline void dense_routing_forward(const Arguments& in) {
  const Dense d{in};
  if (stores_predictions(d)) {
    return d.r.batch().for_groups(stored_group(d), [&](Samples s) { DenseStored(d, s).forward(); });
  }
  // With 16 lanes, a pass over one vector of samples stays in L1.
  for_lane_groups(d, d.r.I * d.K, kLanes == 16, [&](Samples s, auto vectors) {
    const DenseLanes<vectors> engine(d, s);
    route_forward(d.r, engine, s);
  });
}

inline void dense_routing_backward(const Arguments& in) {
  const Dense d{in};
  const Routing& r = d.r;
  const Array grad_p = in.array("grad_p", {r.B, r.I, d.K}, optional),
              grad_weight = in.array("grad_weight", {d.weight_count}, optional);
  if (!grad_p && !grad_weight) return;
  const Window weights(grad_weight, d.weight_count);
  float* const sum = grad_weight ? weights.slot(0) : nullptr;
  if (stores_predictions(d)) {
    r.batch().for_groups(stored_group(d), [&](Samples s) { DenseStored(d, s).backward(grad_p, sum); });
  } else {
    for_lane_groups(d, r.I * (d.K + gradient_terms(r) * r.J), false, [&](Samples s, auto vectors) {
      const DenseLanes<vectors> engine(d, s, grad_p, sum);
      route_backward(r, engine, s);
    });
  }
  weights.flush(0, d.weight_count);
}

}  // namespace absacap::ISA
