// The engine of `routing_pass`. It is compiled on its own, in engine.cpp.
#pragma once

#include "../../common/routing_pass.h"

namespace absacap::ISA::pass {

void forward(const RoutingPass& p, const RoutingPassResults& results);
void backward(const RoutingPass& p, const RoutingPassGradients& grads);

}  // namespace absacap::ISA::pass
