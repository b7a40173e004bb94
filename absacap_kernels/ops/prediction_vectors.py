from typing import Any

from torch import Tensor

from ..core.checks import FLOATS, check_shape
from ..core.op import Op
from ..reference.prediction_vectors import prediction_vectors as reference


def _check(p: Any, w_in: Any, w_out: Any) -> None:
    _, inputs, in_dim = check_shape("p", p, FLOATS, B=None, I=None, K=None)
    _, _, hidden = check_shape("w_in", w_in, FLOATS, I=inputs, K=in_dim, H=None)
    check_shape("w_out", w_out, FLOATS, J=None, H=hidden, D=None)


_OP = Op(
    "prediction_vectors",
    tensors="Tensor p, Tensor w_in, Tensor w_out",
    options="",
    floats=3,
    check=_check,
    reference=reference,
)


def prediction_vectors(p: Tensor, w_in: Tensor, w_out: Tensor, *, backend: str = "auto") -> Tensor:
    """The predictions û_ij = p_i W_i Ŵ_j: [B,I,K], [I,K,H], [J,H,D] -> [B,I,J,D].

    To route them, call `dual_routing` instead, which never builds them.
    """
    result: Tensor = _OP(backend, (p, w_in, w_out), ())
    return result
