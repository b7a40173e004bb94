from typing import Any

from torch import Tensor

from ..core.checks import FLOATS, check_shape
from ..reference.dense_routing import dense_routing as reference
from ..rules import RoutingRule
from .routing import RoutingOp


def _measure(p: Any, weight: Any) -> tuple[int, int, int]:
    batch, inputs, in_dim = check_shape("p", p, FLOATS, B=None, I=None, K=None)
    outputs, _, _, _ = check_shape("weight", weight, FLOATS, J=None, I=inputs, D=None, K=in_dim)
    return batch, inputs, outputs


_OP = RoutingOp("dense_routing", tensors="Tensor p, Tensor weight", measure=_measure, reference=reference)


def dense_routing(
    p: Tensor,
    weight: Tensor,
    iterations: int = 3,
    rule: str | RoutingRule = "sabour",
    mask: Tensor | None = None,
    *,
    prior: Tensor | None = None,
    return_coupling: bool = False,
    backend: str = "auto",
) -> Any:
    """The classic capsule layer. Routes û_ij = W_ji p_i without building it whole: [B,I,K], [J,I,D,K] -> [B,J,D].

    The other arguments are those of `dynamic_routing`.
    """
    return _OP((p, weight, mask), iterations, rule, prior, return_coupling, backend)
