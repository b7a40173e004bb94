"""Routing by agreement, which the three routing ops share."""

import torch
from torch import Tensor

from ..rules import RoutingRule
from .precision import polar
from .softmax import masked_softmax, scaled_back, temperature_of
from .squash import squash


def zero_masked(x: Tensor, mask: Tensor | None) -> Tensor:
    """Zeroes the masked capsules of x [B,I,...], whatever they hold."""
    return x if mask is None else x.masked_fill(~mask[(..., *[None] * (x.dim() - 2))], 0)


def route(
    u_hat: Tensor, iterations: int, rule: RoutingRule, mask: Tensor | None, prior: Tensor | None, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    """[B,I,J,D] -> the output capsules [B,J,D] and the last couplings [B,I,J], both in `dtype`."""
    u_hat, query = zero_masked(u_hat, mask), None
    for step in range(iterations):
        coupling = _couple(u_hat, query, prior if rule.accumulate or not step else None, mask, rule)
        if rule.detach:
            coupling = coupling.detach()
        s = (coupling[..., None] * u_hat).sum(1)
        if step < iterations - 1:  # the agreement is linear in the probe, so adding up probes adds up logits
            query = query + _probe(s, rule) if rule.accumulate and query is not None else _probe(s, rule)
    return squash(s, rule.c).to(dtype), coupling.detach().to(dtype)


def _couple(
    u_hat: Tensor, query: Tensor | None, prior: Tensor | None, mask: Tensor | None, rule: RoutingRule
) -> Tensor:
    """The softmax of prior_ij + ⟨û_ij, query_j⟩."""
    dim = 2 if rule.softmax_over == "outputs" else 1
    logits = u_hat.new_zeros(u_hat.shape[:3])
    if prior is not None:
        logits = logits + prior.to(logits.dtype)
    valid = logits != -torch.inf
    if mask is not None:
        valid = valid & mask[..., None]
    if query is not None:
        temperature = temperature_of(query)
        logits = logits + scaled_back((u_hat * (query / temperature)[:, None]).sum(3), temperature, valid, dim)
    return masked_softmax(logits, valid, dim)


def _probe(s: Tensor, rule: RoutingRule) -> Tensor:
    if rule.probe == "squash":
        return squash(s, rule.c)
    return polar(s)[0] if rule.probe == "unit" else s
