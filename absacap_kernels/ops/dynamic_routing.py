from typing import Any

from torch import Tensor

from ..core.checks import FLOATS, check_shape
from ..core.description import Noise
from ..reference.dynamic_routing import dynamic_routing as reference
from ..rules import RoutingRule
from .routing import DETACHED, Options, Sizes, check_mask, route, routing_op, sample_mask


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
    return route(
        _OP,
        (u_hat, mask),
        iterations=iterations,
        rule=rule,
        prior=prior,
        return_coupling=return_coupling,
        backend=backend,
    )


def _measure(options: Options, u_hat: Any, mask: Any) -> Sizes:
    batch, inputs, outputs, dim = check_shape("u_hat", u_hat, FLOATS, B=None, I=None, J=None, D=None)
    check_mask(mask, batch, inputs)
    return Sizes(B=batch, I=inputs, J=outputs, D=dim)


def _samples(noise: Noise) -> list[dict[str, Any]]:
    u_hat = noise(3, 37, 3, 17)
    return [{"u_hat": u_hat, "rule": "sabour", "mask": sample_mask(37)}, {"u_hat": u_hat, "rule": DETACHED}]


_OP = routing_op(
    reference, name="dynamic_routing", inputs=("u_hat",), measure=_measure, function=dynamic_routing, samples=_samples
)
