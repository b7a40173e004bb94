import torch
from torch import Tensor

from ..rules import RoutingRule
from .precision import without_autocast, working
from .routing import route, zero_masked


def dense_routing(
    p: Tensor, weight: Tensor, iterations: int, rule: RoutingRule, mask: Tensor | None, prior: Tensor | None
) -> tuple[Tensor, Tensor]:
    present = working(zero_masked(p, mask))
    with without_autocast(p):
        u_hat = torch.einsum("bik,jidk->bijd", present, weight.to(present.dtype))
    return route(u_hat, iterations, rule, mask, prior, p.dtype)
