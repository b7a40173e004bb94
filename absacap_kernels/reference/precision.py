"""The precision that the reference computes in."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

from ..core.checks import autocast_enabled


def working(x: Tensor) -> Tensor:
    """Half precision accumulates in float32."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def widest(x: Tensor) -> Tensor:
    """float64 holds the square of any float32, so lengths need no epsilon. Apple's GPUs lack it."""
    return x.to(torch.float32 if x.device.type == "mps" else torch.float64)


def without_autocast(x: Tensor) -> AbstractContextManager[Any]:
    return torch.autocast(x.device.type, enabled=False) if autocast_enabled(x.device) else nullcontext()


def length(x: Tensor, dim: int = -1) -> Tensor:
    """‖x‖, keeping `dim`. Every derivative is 0 at a zero vector, where the square root's would be infinite."""
    square = (x * x).sum(dim, keepdim=True)
    zero = square == 0
    return square.masked_fill(zero, 1).sqrt().masked_fill(zero, 0)
