from torch import Tensor

from ..rules import RoutingRule
from .prediction_vectors import predict
from .routing import route, zero_masked


def dual_routing(
    p: Tensor,
    w_in: Tensor | None,
    w_out: Tensor,
    iterations: int,
    rule: RoutingRule,
    mask: Tensor | None,
    prior: Tensor | None,
) -> tuple[Tensor, Tensor]:
    return route(predict(zero_masked(p, mask), w_in, w_out), iterations, rule, mask, prior, p.dtype)
