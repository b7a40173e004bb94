"""Keeping packed weights for as long as they match their modules."""

from collections.abc import Callable, Sequence
from itertools import chain
from operator import attrgetter
from typing import Any, Generic, TypeVar

from torch import Tensor, nn

T = TypeVar("T")


def is_patched(module: nn.Module) -> bool:
    """Whether it may compute something other than its class does."""
    return bool(module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module))


class Kept(Generic[T]):
    """Made at first use, and again once a module has a new hook, or torch has moved, replaced or written to a weight.

    torch does not count a write through `.data` or NumPy. A pickle or a copy starts empty.
    """

    _held: tuple["_Snapshot", T] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()

    def get(self, modules: Sequence[nn.Module], make: Callable[[], T]) -> T:
        held = self._held
        if held is None or not held[0].is_current(modules):
            self._held = held = None  # Frees the old weights first.
            self._held = held = _Snapshot(modules), make()
        return held[1]


class _Snapshot:
    """Takes a fraction of the time of `parameters()`."""

    def __init__(self, modules: Sequence[nn.Module]) -> None:
        parts = [part for module in modules for part in module.modules()]
        self._tables: list[Any] = [table for part in parts for table in (part._modules, part._parameters) if table]
        self._hooks = [table for part in parts for table in (part._forward_hooks, part._forward_pre_hooks)]
        self._members = [*modules, *(one for table in self._tables for one in table.values())]  # So ids are not reused
        self._weights = [weight for module in modules for weight in module.parameters()]
        self._counted = [weight for weight in self._weights if not weight.is_inference()]
        self._marks = self._read(modules)

    def _read(self, modules: Sequence[nn.Module]) -> list[int]:
        return [
            *map(id, chain(modules, *map(dict.values, self._tables))),
            any(self._hooks),
            *map(Tensor.data_ptr, self._weights),
            *map(attrgetter("_version"), self._counted),
        ]

    def is_current(self, modules: Sequence[nn.Module]) -> bool:
        return self._read(modules) == self._marks
