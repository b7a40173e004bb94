from typing import Any

import torch
from torch import Tensor

from ..core.checks import FLOATS, check_finite, check_shape, check_tensor
from ..reference.dropout import dropout as reference
from .fusing import LayerOp


def _check(x: Any, key: Any, p: float) -> None:
    check_tensor("x", x, FLOATS)
    check_shape("key", key, (torch.int64,), words=2)
    if not 0 <= p < 1:
        raise ValueError(f"p is {p}; expected at least 0 and below 1")


_OP = LayerOp(
    "dropout",
    tensors="Tensor x, Tensor key",
    options="float p",
    floats=1,
    check=_check,
    reference=reference,
    self_adjoint=True,
)


def dropout(x: Tensor, key: Tensor | None = None, *, p: float, backend: str = "auto") -> Tensor:
    """Multiplies each element by 0 with probability `p`, and otherwise by 1 / (1 − p).

    Args:
        key: Two 32-bit numbers that settle every choice, on any back end and number of threads. By default they are
            drawn from torch's generator.
    """
    if key is None:
        key = torch.randint(2**32, (2,), device=x.device)
    result: Tensor = _OP(backend, (x, key), (check_finite("p", p),))
    return result
