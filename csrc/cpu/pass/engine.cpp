// Compiled once per instruction set, into the namespace that the macro ISA names.
#include "engine.h"

#include "backward.h"

namespace absacap::ISA::pass {

void forward(const RoutingPass& p, const RoutingPassResults& results) {
  const Layout layout(p);
  const FloatView weight(p.weight, p.weight_count, p.threads);
  Sweep<Forward>(p, layout).run(0, layout.groups,
                                [&] { return std::make_unique<Forward>(p, layout, weight, results); });
  if (!results.coupling) return;
  Sweep<CouplingWriter>(p, layout).run(
      0, layout.groups, [&] { return std::make_unique<CouplingWriter>(p, layout, weight, results.coupling); });
}

void backward(const RoutingPass& p, const RoutingPassGradients& grads) {
  const Index prior_count = p.prior_N * p.prior_I * p.prior_J;
  if (p.detach && grads.query) clear(grads.query, 0, p.N * p.J * p.D);
  if (p.detach && grads.precision) clear(grads.precision, 0, p.N * p.J * p.D);
  if (p.detach && grads.prior) clear(grads.prior, 0, prior_count);

  const Layout layout(p);
  const FloatView weight(p.weight, p.weight_count, p.threads);
  // A sum of the weights' gradient for each thread pays only if it has many samples to add. Otherwise the groups go
  // one at a time, and each thread keeps to its own input capsules.
  const bool by_group = grads.weight && p.weights_vary_by_input() && layout.blocks * p.a < 16 * p.threads;
  const Window shared(by_group ? grads.weight : Array{}, p.weight_count);
  const auto make = [&] {
    return std::make_unique<Backward>(p, layout, weight, grads, by_group ? shared.slot(0) : nullptr);
  };
  Sweep<Backward> sweep(p, layout);
  const Index at_once = by_group ? 1 : layout.groups;
  for (Index group = 0; group < layout.groups; group += at_once) sweep.run(group, at_once, make);

  if (by_group) shared.flush(0, p.weight_count);
  if (grads.weight && !by_group) sweep.total(grads.weight, p.weight_count, &Backward::weight_sum);
  if (grads.offset) sweep.total(grads.offset, p.I * p.D, &Backward::offset_sum);
  if (Backward::sums_prior(p, grads)) sweep.total(grads.prior, prior_count, &Backward::prior_sum);
}

}  // namespace absacap::ISA::pass
