"""The orders in which the dual transform's products can be taken, and when one beats the CPU kernels' own.

Those never build the votes: w_out meets each sample's J sums, twice in a pass. With only a few input capsules, it is
cheaper to build the votes once, and with a wide middle, to multiply the two weights first.
"""

from typing import Any

import torch
from torch import Tensor

from ..core.description import Call
from ..reference.precision import without_autocast, working
from ..reference.prediction_vectors import predict

# Costs are in multiply-adds of a large product, fitted to `python -m bench.sweep`.
_PER_FLOAT = 8  # reading a weight, or writing its gradient
_PER_TORCH_STEP = 6e6  # the Python and autograd of a few more ops


def _in_turn(call: Call) -> int:
    """(p · w_in) · w_out"""
    B, I, J, D, K, H = call.sizes
    cost: int = (B + _PER_FLOAT) * I * K * H * ("w_in" in call.shapes) + (B * I + _PER_FLOAT) * H * J * D
    return cost


def _folded(call: Call) -> float:
    """p · (w_in · w_out)"""
    B, I, J, D, K, H = call.sizes
    if "w_in" not in call.shapes:
        return float("inf")
    cost: int = (I * K + _PER_FLOAT) * H * J * D + _PER_FLOAT * I * K * H + (B + 2 * _PER_FLOAT) * I * K * J * D
    return cost


def build_votes(call: Call, p: Tensor, w_in: Any, w_out: Tensor) -> Tensor:
    """[B,I,J,D] in working precision, by torch's products in the cheaper order."""
    if _in_turn(call) <= _folded(call):
        return predict(p, w_in, w_out)
    with without_autocast(p):
        weight = torch.einsum("ikh,jhd->ikjd", working(w_in), working(w_out))
        return torch.einsum("bik,ikjd->bijd", working(p), weight)


def routing_prefers_votes(call: Call) -> bool:
    B, I, J, D, K, H = call.sizes
    passes = call.options.iterations
    if 2 * passes * (D + H) < I * D:  # backward would keep far more than the kernels do
        return False
    projection = (B + _PER_FLOAT) * I * K * H * ("w_in" in call.shapes)
    products = (2 * passes - 1) * J * H * (1.5 * (B + _PER_FLOAT) * D + B * I)  # few samples share a read of w_out
    factored = projection + products + passes * B * J * (60 * H + 10 * D)  # and each pass's keys and sums
    return bool(min(_in_turn(call), _folded(call)) + 6 * passes * B * I * J * D + _PER_TORCH_STEP < factored)


def predictions_prefer_torch(call: Call) -> bool:
    """The kernel takes the products in turn, and is made for a w_out that stays in the second-level cache."""
    B, I, J, D, K, H = call.sizes
    copies = 2 * _PER_FLOAT * B * I * (K + J * D)
    return bool(H * J * D > 200_000 or 2 * _folded(call) + copies + _PER_TORCH_STEP < _in_turn(call))
