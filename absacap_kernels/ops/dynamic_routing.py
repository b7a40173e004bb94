from typing import Any

from torch import Tensor

from ..core.checks import FLOATS, check_shape
from ..reference.dynamic_routing import dynamic_routing as reference
from ..rules import RoutingRule
from .routing import RoutingOp


def _measure(u_hat: Any) -> tuple[int, int, int]:
    batch, inputs, outputs, _ = check_shape("u_hat", u_hat, FLOATS, B=None, I=None, J=None, D=None)
    return batch, inputs, outputs


_OP = RoutingOp("dynamic_routing", tensors="Tensor u_hat", measure=_measure, reference=reference)


def dynamic_routing(
    u_hat: Tensor,
    iterations: int = 3,
    rule: str | RoutingRule = "abascap",
    mask: Tensor | None = None,
    *,
    prior: Tensor | None = None,
    return_coupling: bool = False,
    backend: str = "auto",
) -> Any:
    """Routes predictions by agreement: [B,I,J,D] -> [B,J,D].

    Args:
        u_hat: What each of I input capsules predicts for each of J output capsules.
        iterations: The number of passes, at least 1.
        rule: "abascap", "sabour", "unit" or a `RoutingRule`.
        mask: bool [B,I], True where a capsule is real.
        prior: Initial logits, [I,J] or [B,I,J]. Only the reference serves it.
        return_coupling: Return a pair: the result, and the last couplings [B,I,J] without gradient.
        backend: "auto", "reference", or the name of a fused back end.
    """
    return _OP((u_hat, mask), iterations, rule, prior, return_coupling, backend)
