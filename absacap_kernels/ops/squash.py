from typing import Any

from torch import Tensor

from ..core.checks import FLOATS, check_integer, check_positive, check_tensor
from ..core.op import Op
from ..reference.squash import squash as reference


def _check(x: Any, c: float, dim: int) -> None:
    check_tensor("x", x, FLOATS)
    rank = max(x.dim(), 1)
    if not -rank <= dim < rank:
        raise ValueError(f"dim is {dim}; expected {-rank} to {rank - 1}, as x has shape {list(x.shape)}")


_OP = Op("squash", tensors="Tensor x", options="float c, int dim", floats=1, check=_check, reference=reference)


def squash(x: Tensor, c: float = 0.5, dim: int = -1, *, backend: str = "auto") -> Tensor:
    """Shrinks each vector along `dim` to a length below 1: x·‖x‖ / (c + ‖x‖²).

    A zero vector gives 0, with gradient 0.
    """
    result: Tensor = _OP(backend, (x,), (check_positive("c", c), check_integer("dim", dim, least=-64)))
    return result
