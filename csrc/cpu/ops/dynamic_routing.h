// Routing of given predictions û [B,I,J,D].
#pragma once

#include "../routing/votes.h"

namespace absacap::ISA {

inline Rows read_votes(const Routing& r) { return {r.in.array({r.B, r.I, r.J, r.D}), r.I * r.state, r.state}; }

inline void dynamic_routing_forward(Arguments& in) {
  const Routing r{in};
  route_votes_forward(r, r.batch(), read_votes(r));
}

inline void dynamic_routing_backward(Arguments& in) {
  const Routing r{in};
  const Rows u_hat = read_votes(r), grad = read_votes(r);
  route_votes_backward(r, r.batch(), u_hat, grad);
}

}  // namespace absacap::ISA
