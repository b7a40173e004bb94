from typing import Any

from torch import Tensor

from ..core.checks import FLOATS, check_shape
from ..core.op import Op
from ..core.spans import check_spans, check_window
from ..reference.local_context_mask import local_context_mask as reference


def _check(x: Any, start: Any, length: Any, window: int) -> None:
    batch, tokens, _ = check_shape("x", x, FLOATS, B=None, n=None, d=None)
    check_spans(start, length, batch, tokens, "x")


_OP = Op(
    "local_context_mask",
    tensors="Tensor x, Tensor start, Tensor length",
    options="SymInt window",
    floats=1,
    check=_check,
    reference=reference,
    self_adjoint=True,
)


def local_context_mask(x: Tensor, start: Tensor, length: Tensor, window: int, *, backend: str = "auto") -> Tensor:
    """Keeps the rows of x [B,n,d] within `window` of each aspect's centre, and zeroes the rest.

    The aspect of sample b is its `length[b]` rows from `start[b]`. Its centre may fall between two rows.
    """
    result: Tensor = _OP(backend, (x, start, length), (check_window(window),))
    return result
