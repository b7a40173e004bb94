from typing import Any

from torch import Tensor

from ..core.checks import BOOLS, FLOATS, check_shape
from ..reference.linear import linear as reference
from .fusing import LayerOp


def _check(x: Any, weight: Any, bias: Any, mask: Any) -> None:
    batch, tokens, width = check_shape("x", x, FLOATS, B=None, n=None, d=None)
    taps = {"taps": None} if isinstance(weight, Tensor) and weight.dim() == 3 else {}
    outputs = check_shape("weight", weight, FLOATS, outputs=None, d=width, **taps)[0]
    if not weight.numel():
        raise ValueError(f"weight has shape {list(weight.shape)}; expected no empty axis")
    if bias is not None:
        check_shape("bias", bias, FLOATS, outputs=outputs)
    if mask is not None:
        check_shape("mask", mask, BOOLS, B=batch, n=tokens)


_OP = LayerOp(
    "linear",
    tensors="Tensor x, Tensor weight, Tensor? bias, Tensor? mask",
    options="",
    floats=3,
    check=_check,
    reference=reference,
)


def linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    backend: str = "auto",
) -> Tensor:
    """`F.linear` of the tokens that `mask` keeps, and 0 for the others: [B,n,d] -> [B,n,outputs].

    Args:
        weight: [outputs,d], or a convolution's [outputs,d,taps]. Then a position reads that many tokens from its own
            onward, and the last taps − 1 positions give 0.
    """
    result: Tensor = _OP(backend, (x, weight, bias, mask), ())
    return result
