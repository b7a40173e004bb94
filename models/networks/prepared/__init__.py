"""A Hugging Face encoder, prepared once for prediction on the CPU."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from .any_encoder import PackedCopy, is_plain_linear, states_of
from .products import PRODUCTS, has_onednn

__all__ = ["PreparedEncoder", "states_of", "why_unprepared"]

Forward = Callable[[Tensor, Tensor, Tensor], Tensor]


def why_unprepared(encoder: nn.Module) -> str | None:
    if not all(weight.is_cpu and weight.dtype is torch.float32 for weight in encoder.parameters()):
        return "it needs float32 weights on the CPU"
    if not has_onednn():
        return "it needs an x86-64 processor, and a torch with oneDNN"
    if not any(map(is_plain_linear, encoder.modules())):
        return "this encoder has no ordinary linear layers"
    return None


class PreparedEncoder:
    """Gives an encoder's last states in evaluation mode, with no gradients. One that cannot be prepared runs as it is.

    The weights are packed at the first call, and again once torch has moved, replaced or written to one of them.
    torch does not count a write through `.data` or NumPy. A pickle or a copy leaves the packed weights out.
    """

    def __init__(self, encoder: nn.Module, precision: str = "float32") -> None:
        self.encoder, self.precision = encoder, precision
        self._ready: tuple[_Snapshot, Forward | None] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.encoder, self.precision)

    @torch.no_grad()
    def __call__(self, ids: Tensor, segments: Tensor, lengths: Tensor) -> Tensor:
        """[B, L], padded on the right, and [B] -> [B, L, width]. The padding's states are finite but mean nothing."""
        ready = self._ready
        if ready is None or not ready[0].is_current():
            self._ready = ready = None  # Frees the old weights first.
            self._ready = ready = _Snapshot(self.encoder), self._prepare()
        return ready[1](ids, segments, lengths) if ready[1] else states_of(self.encoder, ids, segments, lengths)

    def _prepare(self) -> Forward | None:
        if why_unprepared(self.encoder):
            return None
        return PackedCopy(self.encoder, PRODUCTS[self.precision])


class _Snapshot:
    """Tells whether a module still has the same parts and weights, in a fraction of the time of `parameters()`."""

    def __init__(self, module: nn.Module) -> None:
        self._tables: list[dict[str, Any]] = [
            table for part in module.modules() for table in (part._modules, part._parameters) if table
        ]
        self._members = [member for table in self._tables for member in table.values()]  # Held, so ids are not reused
        self._weights = list(module.parameters())
        self._counted = [weight for weight in self._weights if not weight.is_inference()]
        self._marks = self._read()

    def _read(self) -> tuple[list[int], ...]:
        return (
            [id(member) for table in self._tables for member in table.values()],
            [weight.data_ptr() for weight in self._weights],
            [weight._version for weight in self._counted],
        )

    def is_current(self) -> bool:
        return self._read() == self._marks
