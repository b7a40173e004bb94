from typing import Any

import torch
from torch import Tensor

from ..core.checks import FLOATS, check_choice, check_shape
from ..core.spans import check_lengths
from ..reference.recurrence import GATES
from ..reference.recurrence import recurrence as reference
from .fusing import LayerOp


def _check(x: Any, w_input: Any, w_hidden: Any, b_input: Any, b_hidden: Any, lengths: Any, cell: str, _: bool) -> None:
    check_choice("cell", cell, ("lstm", "gru"))
    batch, tokens, width = check_shape("x", x, FLOATS, B=None, n=None, d=None)
    if tokens == 0 or width == 0:
        raise ValueError(f"x has shape {list(x.shape)}; expected at least 1 channel and 1 token, which may be padding")
    rows, hidden = check_shape("w_hidden", w_hidden, FLOATS, G=None, H=None)
    if hidden == 0 or (rows != GATES[cell] * hidden and rows != 2 * GATES[cell] * hidden):
        raise ValueError(f"w_hidden has shape {[rows, hidden]}; expected {GATES[cell]}·H rows for 1 or 2 directions")
    check_shape("w_input", w_input, FLOATS, G=rows, d=width)
    each = {"B": batch} if isinstance(b_input, Tensor) and b_input.dim() == 2 else {}
    check_shape("b_input", b_input, FLOATS, **each, G=rows)
    check_shape("b_hidden", b_hidden, FLOATS, G=rows)
    check_lengths("lengths", lengths, batch, tokens, "x")


_OP = LayerOp(
    "recurrence",
    tensors="Tensor x, Tensor w_input, Tensor w_hidden, Tensor b_input, Tensor b_hidden, Tensor lengths",
    options="str cell, bool saves",
    floats=5,
    check=_check,
    reference=reference,
)


def recurrence(
    x: Tensor,
    w_input: Tensor,
    w_hidden: Tensor,
    b_input: Tensor,
    b_hidden: Tensor,
    lengths: Tensor,
    *,
    cell: str,
    backend: str = "auto",
) -> Tensor:
    """One layer of `nn.LSTM` or `nn.GRU` from a zero state: [B,n,d] -> [B,n,R·H], and 0 past `lengths`.

    Args:
        w_input, w_hidden: `weight_ih` [G,d] and `weight_hh` [G,H]. G is 4·R·H for "lstm" and 3·R·H for "gru".
            R is 1, or 2 if the second half belongs to a direction that reads backwards.
        b_input, b_hidden: `bias_ih` and `bias_hh`, [G]. The first may be each sentence's own, [B,G].
    """
    tensors = x, w_input, w_hidden, b_input, b_hidden, lengths
    result: Tensor = _OP(backend, tensors, (cell, torch.is_grad_enabled()))
    return result
