"""Routing by agreement as a loop of fused passes. It serves every call that the three classic kernels do not."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ..core import dispatch
from ..core.checks import BOOLS, FLOATS, check_choice, check_devices, check_dtypes_agree
from ..reference.precision import polar, working
from ..rules import Function, RoutingRule
from .batch_logits import folded_pass, mean_agreement
from .leading import check_prior, check_trailing, flatten, flatten_checked, flatten_prior, unflatten
from .routing_pass import PassResult, routing_pass
from .squash import squash
from .votes import Votes, projected


def route_in_passes(
    name: str,
    votes: Votes,
    iterations: int,
    rule: RoutingRule,
    *,
    mask: Tensor | None = None,
    prior: Tensor | None = None,
    gate: Tensor | None = None,
    bias: Tensor | None = None,
    return_coupling: bool = False,
    backend: str = "auto",
) -> Any:
    """Checks the tensors against the votes, whose first factor the caller knows as `name`, and routes."""
    *leading, inputs, outputs, dim = votes.shape
    mask = flatten_checked("mask", mask, BOOLS, leading, I=inputs)
    gate = flatten_checked("gate", gate, FLOATS, leading, I=inputs)
    alike = rule.batch_logits and mask is None and gate is None  # whether all samples have the same couplings
    if prior is not None:
        check_prior(prior, leading, inputs, outputs)
        alike, prior = alike and prior.dim() <= 2, flatten_prior(prior, leading, inputs, outputs)
    if bias is not None:
        check_trailing("bias", bias, FLOATS, (), J=outputs, D=dim)
    names, floats = (name, "weight", "prior", "gate", "bias"), (votes._x, votes._weight, prior, gate, bias)
    check_devices((*names, "mask"), (*floats, mask))
    check_dtypes_agree(names, floats)
    check_choice("backend", backend, dispatch.NAMES)

    x = flatten(votes._x, leading)
    votes = replace(votes, _x=x, _shape=(x.shape[0], inputs, outputs, dim))
    one_pass = folded_pass if alike and votes._kind == "dense" else routing_pass
    result, coupling = _loop(one_pass, votes, iterations, rule, mask, prior, gate, bias, return_coupling, backend)
    result = unflatten(result.to(x.dtype), leading)
    return (result, unflatten(coupling.to(x.dtype), leading)) if return_coupling else result


def _loop(
    one_pass: Callable[..., PassResult],
    votes: Votes,
    iterations: int,
    rule: RoutingRule,
    mask: Tensor | None,
    prior: Tensor | None,
    gate: Tensor | None,
    bias: Tensor | None,
    return_coupling: bool,
    backend: str,
) -> tuple[Tensor, Any]:
    """Half precision runs in float32, so that it is rounded once and its sums cannot overflow."""
    dtype, x = votes._x.dtype, working(votes._x)

    def ready(tensor: Tensor | None) -> Any:  # contiguous here, or every pass would make a copy
        return tensor if tensor is None else tensor.to(x.dtype).contiguous()

    votes = projected(replace(votes, _x=ready(x), _weight=ready(votes._weight)), mask)
    prior, gate, bias, query = ready(prior), ready(gate), ready(bias), None
    for step in range(iterations):
        is_last = step == iterations - 1
        with torch.no_grad() if rule.detach and not is_last else nullcontext():
            found = one_pass(
                votes,
                query=_within_range(query) if query is not None and rule.probe == "raw" else query,
                prior=prior,
                gate=gate,
                mask=mask,
                softmax_over=rule.softmax_over,
                detach=rule.detach,
                return_coupling=return_coupling and is_last,
                backend=backend,
            )
            s = found.sum if bias is None else found.sum + bias
            if is_last:
                break
            probe = activate(s, rule.probe, rule, dtype, backend).to(x.dtype)
            if not rule.accumulate:
                prior = query = None
            if rule.batch_logits:
                agreement = mean_agreement(votes, probe, mask)
                prior = agreement if prior is None else prior + agreement
            else:  # agreements are linear in the probe, so adding up probes adds up logits
                query = probe if query is None else query + probe
    return activate(s, rule.activation, rule, dtype, backend), found.coupling


def activate(s: Tensor, how: str | Function | None, rule: RoutingRule, dtype: torch.dtype, backend: str) -> Tensor:
    """A probe or an activation of s [...,J,D]. A caller's function gets s in the caller's `dtype`."""
    if callable(how):
        return how(s.to(dtype))
    if how is None or how == "raw":
        return s
    if rule.squash_over == "nothing":
        return activate(s[..., None], how, RoutingRule(rule.c), dtype, backend)[..., 0]
    dim = -1 if rule.squash_over == "channels" else -2
    return squash(s, rule.c, dim, backend=backend) if how == "squash" else polar(working(s), dim)[0].to(s.dtype)


def _within_range(query: Tensor) -> Tensor:
    """Shortens a raw probe whose product with the votes could overflow. The softmax is saturated long before."""
    size = query.detach().abs().sum((1, 2), keepdim=True)
    return query * (torch.finfo(query.dtype).max ** 0.4 / size).clamp(max=1).square()
