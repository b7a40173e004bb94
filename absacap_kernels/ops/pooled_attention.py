from typing import Any

from torch import Tensor

from ..core.checks import FLOATS, INTEGERS, check_shape, check_tensor
from ..core.op import Op
from ..core.spans import check_lengths, check_spans, check_window
from ..reference.pooled_attention import pooled_attention as reference


def _check(q: Any, k: Any, v: Any, q_lengths: Any, k_lengths: Any, start: Any, length: Any, window: int) -> None:
    batch, heads, queries, width = check_shape("q", q, FLOATS, B=None, N=None, m=None, d=None)
    _, _, keys, _ = check_shape("k", k, FLOATS, B=batch, N=heads, n=None, d=width)
    check_shape("v", v, FLOATS, B=batch, N=heads, n=keys, d=width)
    check_lengths("q_lengths", q_lengths, batch, queries, "q")
    check_lengths("k_lengths", k_lengths, batch, keys, "k")
    if start is not None or length is not None:
        check_spans(start, length, batch, keys, "k")


_OP = Op(
    "pooled_attention",
    tensors="Tensor q, Tensor k, Tensor v, Tensor q_lengths, Tensor k_lengths, Tensor? start, Tensor? length",
    options="SymInt window",
    floats=3,
    check=_check,
    reference=reference,
    strided=True,
)


def pooled_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    q_lengths: Tensor,
    k_lengths: Tensor,
    *,
    context: tuple[Tensor, Tensor, int] | None = None,
    backend: str = "auto",
) -> Tensor:
    """Scaled dot-product attention, then each channel's maximum over the queries: [B,N,m,d] -> [B,N,d].

    Args:
        k, v: [B,N,n,d]. Heads that are a transposed view of [B,n,N,d] are read in place, as is q.
        q_lengths, k_lengths: How many of each sample's queries and keys are real, [B]. With none, the result is 0.
        context: The `start`, `length` and `window` of a `local_context_mask` on k and v. A key that it zeroes has
            logit 0, and still takes softmax weight.
    """
    start, length, window = None, None, 0
    if context is not None:
        if not isinstance(context, tuple | list) or len(context) != 3:
            found = f"has {len(context)} items" if isinstance(context, tuple | list) else "is not a tuple"
            raise TypeError(f"context {found}; expected (start, length, window)")
        start, length, window = context[0], context[1], check_window(context[2])
        check_tensor("start", start, INTEGERS)
    result: Tensor = _OP(backend, (q, k, v, q_lengths, k_lengths, start, length), (window,))
    return result
