from typing import Any

from torch import Tensor

from ..core.checks import FLOATS, check_shape
from ..reference.dual_routing import dual_routing as reference
from ..rules import RoutingRule
from .routing import RoutingOp


def _measure(p: Any, w_in: Any, w_out: Any) -> tuple[int, int, int]:
    batch, inputs, width = check_shape("p", p, FLOATS, B=None, I=None, K=None)
    if w_in is not None:
        _, _, width = check_shape("w_in", w_in, FLOATS, I=inputs, K=width, H=None)
    outputs, _, _ = check_shape("w_out", w_out, FLOATS, J=None, H=width, D=None)
    return batch, inputs, outputs


_OP = RoutingOp("dual_routing", tensors="Tensor p, Tensor? w_in, Tensor w_out", measure=_measure, reference=reference)


def dual_routing(
    p: Tensor,
    w_in: Tensor | None,
    w_out: Tensor,
    iterations: int = 3,
    rule: str | RoutingRule = "abascap",
    mask: Tensor | None = None,
    *,
    prior: Tensor | None = None,
    return_coupling: bool = False,
    backend: str = "auto",
) -> Any:
    """Routes û_ij = p_i W_i Ŵ_j without building it: [B,I,K], [I,K,H], [J,H,D] -> [B,J,D].

    With `w_in=None` the predictions are p_i Ŵ_j, for any number of input capsules.
    The other arguments are those of `dynamic_routing`.
    """
    return _OP((p, w_in, w_out, mask), iterations, rule, prior, return_coupling, backend)
