from typing import Any

from torch import Tensor

from ..core.checks import FLOATS, check_shape
from ..core.description import Noise
from ..reference.dense_routing import dense_routing as reference
from ..rules import RoutingRule
from .routing import DETACHED, Options, Sizes, check_mask, route, routing_op, sample_mask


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
    return route(
        _OP,
        (p, weight, mask),
        iterations=iterations,
        rule=rule,
        prior=prior,
        return_coupling=return_coupling,
        backend=backend,
    )


def _measure(options: Options, p: Any, weight: Any, mask: Any) -> Sizes:
    batch, inputs, in_dim = check_shape("p", p, FLOATS, B=None, I=None, K=None)
    outputs, _, dim, _ = check_shape("weight", weight, FLOATS, J=None, I=inputs, D=None, K=in_dim)
    check_mask(mask, batch, inputs)
    return Sizes(B=batch, I=inputs, J=outputs, D=dim, K=in_dim)


def _samples(noise: Noise) -> list[dict[str, Any]]:
    dense = {"p": noise(3, 37, 8), "weight": noise(3, 37, 17, 8)}
    return [dense | {"mask": sample_mask(37)}, {**dense, "rule": DETACHED}]


_OP = routing_op(
    reference, name="dense_routing", inputs=("p", "weight"), measure=_measure, function=dense_routing, samples=_samples
)
