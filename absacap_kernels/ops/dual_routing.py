from typing import Any

from torch import Tensor

from ..core.checks import FLOATS, check_shape
from ..core.description import Noise
from ..reference.dual_routing import dual_routing as reference
from ..rules import RoutingRule
from .routing import DETACHED, Options, Sizes, check_mask, route, routing_op, sample_mask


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
    return route(
        _OP,
        (p, w_in, w_out, mask),
        iterations=iterations,
        rule=rule,
        prior=prior,
        return_coupling=return_coupling,
        backend=backend,
    )


def _measure(options: Options, p: Any, w_in: Any, w_out: Any, mask: Any) -> Sizes:
    batch, inputs, in_dim = check_shape("p", p, FLOATS, B=None, I=None, K=None)
    hidden = in_dim if w_in is None else check_shape("w_in", w_in, FLOATS, I=inputs, K=in_dim, H=None)[2]
    outputs, _, dim = check_shape("w_out", w_out, FLOATS, J=None, H=hidden, D=None)
    check_mask(mask, batch, inputs)
    return Sizes(B=batch, I=inputs, J=outputs, D=dim, K=in_dim, H=hidden)


def _samples(noise: Noise) -> list[dict[str, Any]]:
    p = noise(3, 37, 8)
    dual = {"p": p, "w_in": noise(37, 8, 20), "w_out": noise(3, 20, 9)}
    shared = {"p": p, "w_in": None, "w_out": noise(3, 8, 17), "rule": "sabour"}
    return [dual | {"mask": sample_mask(37)}, {**dual, "rule": DETACHED}, shared]


_OP = routing_op(
    reference,
    name="dual_routing",
    inputs=("p", "w_in?", "w_out"),
    measure=_measure,
    function=dual_routing,
    samples=_samples,
)
