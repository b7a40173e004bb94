"""What the three routing ops share: their sizes and options, and the rules that only the reference serves."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..core import dispatch, modes
from ..core.checks import (
    BOOLS,
    FLOATS,
    check_choice,
    check_devices,
    check_dtypes_agree,
    check_flag,
    check_integer,
    check_shape,
    check_tensor,
)
from ..core.description import Shape, Tensors
from ..core.op import Op
from ..rules import RoutingRule, resolve_rule

DETACHED = RoutingRule(c=0.5, accumulate=True, probe="unit", detach=True)


class Sizes(NamedTuple):
    """K is 0 where the votes are given, and H where they have no middle width."""

    B: int
    I: int
    J: int
    D: int
    K: int = 0
    H: int = 0


class Options(NamedTuple):
    iterations: int
    c: float
    accumulate: bool
    probe: str
    detach: bool
    return_coupling: bool


def check_mask(mask: Any, batch: int, inputs: int) -> None:
    if mask is not None:
        check_shape("mask", mask, BOOLS, B=batch, I=inputs)


def sample_mask(inputs: int) -> Tensor:
    """[3, inputs]: a whole sample, a padded one, and one that is nearly empty."""
    return torch.arange(inputs) < torch.tensor([inputs, inputs // 2 + 3, 2])[:, None]


def routing_op(reference: Callable[..., tuple[Tensor, Tensor]], **fields: Any) -> Op:
    """`reference` takes the inputs, `iterations`, `rule`, `mask` and `prior`. It returns result and coupling."""
    return Op(
        constants=("mask?",),
        options=Options,
        results=("result", "coupling"),
        without_gradient=("coupling",),
        result_shapes=_result_shapes,
        reference=partial(_reference, reference),
        **fields,
    )


def _result_shapes(sizes: Sizes, options: Options) -> dict[str, Shape]:
    shapes: dict[str, Shape] = {"result": (sizes.B, sizes.J, sizes.D)}
    return shapes | {"coupling": (sizes.B, sizes.I, sizes.J)} if options.return_coupling else shapes


def _reference(
    reference: Callable[..., tuple[Tensor, Tensor]],
    *,
    c: float,
    accumulate: bool,
    probe: str,
    detach: bool,
    return_coupling: bool,
    softmax_over: str = "outputs",
    prior: Tensor | None = None,
    **arguments: Any,
) -> Any:
    result, coupling = reference(**arguments, rule=RoutingRule(c, accumulate, probe, detach, softmax_over), prior=prior)
    return (result, coupling) if return_coupling else result


def route(
    op: Op,
    tensors: Tensors,
    *,
    iterations: int,
    rule: str | RoutingRule,
    prior: Tensor | None,
    return_coupling: bool,
    backend: str,
) -> Any:
    rule = resolve_rule(rule)
    iterations = check_integer("iterations", iterations, least=1)
    check_flag("return_coupling", return_coupling)
    options = Options(iterations, float(rule.c), rule.accumulate, rule.probe, rule.detach, return_coupling)
    if prior is None and rule.softmax_over == "outputs":
        return op(backend, tensors, options)

    with modes.comparing_sizes():
        sizes = op.check(tensors, options).sizes
        if prior is not None:
            _check_prior(prior, sizes, op.names[0], tensors[0])
    check_choice("backend", backend, dispatch.NAMES)
    if backend not in ("auto", "reference"):
        unfused = "softmax_over='inputs'" if prior is None else "prior"
        raise RuntimeError(f"backend={backend!r} cannot serve {op.name}: {unfused} is not fused")
    return op.reference(**op.named(tensors), **options._asdict(), softmax_over=rule.softmax_over, prior=prior)


def _check_prior(prior: Tensor, sizes: Sizes, first_name: str, first: Tensor) -> None:
    check_tensor("prior", prior, FLOATS)
    if prior.dim() == 3:
        check_shape("prior", prior, FLOATS, B=sizes.B, I=sizes.I, J=sizes.J)
    else:
        check_shape("prior", prior, FLOATS, I=sizes.I, J=sizes.J)
    check_devices((first_name, "prior"), (first, prior))
    check_dtypes_agree((first_name, "prior"), (first, prior))
