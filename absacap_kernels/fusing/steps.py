"""Tells whether a layer takes other steps on a far larger input. It runs on the meta device, where size is free."""

import warnings
from typing import Any

import torch
from torch import Tensor

from .layouts import Shape
from .sandbox import InFloat64, same_random_state
from .trials import LayerCopy

_MOVES = {"to", "cpu", "cuda", "type", "type_as"}
_MOST_NOTES = 10_000


def same_steps(layer: LayerCopy, steps: list[Any], shape: Shape, axis: int, size: int) -> bool | None:
    """Whether `steps`, taken at `shape`, are also taken with `size` along `axis`. None if that cannot be run."""
    others = steps_at(layer, (*shape[:axis], size, *shape[axis + 1 :]))
    if not steps or not others:
        return None

    def agree(a: Any, b: Any) -> bool:
        return bool(a == b) or (type(a) is type(b) is int and a * size == b * shape[axis])

    return len(steps) == len(others) and all(map(agree, steps, others))


def steps_at(layer: LayerCopy, shape: Shape) -> list[Any]:
    """The name, constants and result's sizes of each torch function that it calls. Empty if it does not run."""
    x, mode = torch.empty(shape, dtype=torch.float64, device="meta"), _OnMeta()
    with same_random_state(), warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        try:
            with torch.device("meta"), mode:
                layer.call.run(layer.module.train(), x)
        except Exception:
            return []
    return mode.steps


class _OnMeta(InFloat64):
    def __init__(self) -> None:
        super().__init__()
        self.steps: list[Any] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, args = getattr(func, "__name__", ""), _to_meta(args)
        kwargs = {key: "meta" if key == "device" else _to_meta(value) for key, value in (kwargs or {}).items()}
        if len(self.steps) > _MOST_NOTES:
            raise TimeoutError("a loop over capsules is too slow on the meta device")
        if name in _MOVES and (name != "type" or args[1:]):
            return args[0]
        result = super().__torch_function__(func, types, args, kwargs)
        if isinstance(result, Tensor):
            self.steps += [name, *_constants([*args, *kwargs.values()]), *result.shape]
        return result


def _to_meta(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_to_meta, value))
    return value.to("meta") if isinstance(value, Tensor) else value


def _constants(value: Any) -> list[Any]:
    if isinstance(value, slice):
        return [value.start, value.stop, value.step]
    if isinstance(value, list | tuple):
        return [constant for part in value for constant in _constants(part)]
    return [value] if isinstance(value, int | float | str) else []
