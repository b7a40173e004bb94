"""How each layer of a model is called on the example, and what it returns."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ..core.checks import autocast_enabled
from .layouts import Shape
from .sandbox import AnyDevice, duplicate, is_torchs, same_random_state
from .signature import Signature, unpack

_SOFTMAXES = {"softmax", "log_softmax", "softmin", "exp", "exp_"}


@dataclass(frozen=True)
class Call:
    signature: Signature
    x: Tensor  # the largest float argument
    others: dict[str, Any]
    positional: int  # how many arguments were passed so
    keywords: tuple[str, ...]
    results: tuple[Shape | None, ...]
    training: bool
    autocast: torch.dtype | None
    softmaxes: int  # which tell a routing layer from the rest, and hint at its passes

    def run(self, layer: Callable[..., Any], x: Tensor) -> list[Any]:
        values = self.others | {self.signature.input: x}
        args = [values[self.signature.name_at(at)] for at in range(self.positional)]
        return unpack(layer(*args, **{name: values[name] for name in self.keywords}))


class _CountingSoftmaxes(AnyDevice):
    count = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.count += getattr(func, "__name__", "") in _SOFTMAXES
        return super().__torch_function__(func, types, args, kwargs)


def record(model: nn.Module, inputs: Sequence[Any]) -> tuple[dict[str, list[Call]], list[Any]]:
    """Each submodule's calls by its path, and what `run_in_both_modes` gives. A copy of the model is run."""
    calls: dict[str, list[Call]] = defaultdict(list)
    softmaxes = _CountingSoftmaxes()

    def recording(path: str, layer: nn.Module, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        signature = Signature.of(forward)
        others = signature.bind(args, kwargs)
        floats = {name: x for name, x in others.items() if isinstance(x, Tensor) and x.is_floating_point()}
        if not floats:
            return forward(*args, **kwargs)
        name = max(floats, key=lambda name: floats[name].numel())
        x, before = others.pop(name).detach().clone(), softmaxes.count
        autocast = torch.get_autocast_dtype(x.device.type) if autocast_enabled(x.device) else None
        returned = forward(*args, **kwargs)
        if (count := softmaxes.count - before) or not path:
            container = type(returned) if isinstance(returned, tuple | list | Mapping) else None
            keys = tuple(returned) if isinstance(returned, Mapping) else getattr(returned, "_fields", ())
            signature = replace(signature, input=name, container=container, keys=keys)
            shapes = tuple(tuple(part.shape) if isinstance(part, Tensor) else None for part in unpack(returned))
            passed = len(args), tuple(kwargs)
            calls[path].append(Call(signature, x, others, *passed, shapes, layer.training, autocast, count))
        return returned

    twin = duplicate(model)
    for path, layer in twin.named_modules():
        if not is_torchs(layer):
            vars(layer)["forward"] = partial(recording, path, layer, layer.forward)
    with softmaxes:
        return calls, run_in_both_modes(twin, inputs)


def run_in_both_modes(model: nn.Module, inputs: Sequence[Any]) -> list[Any]:
    """What the model returns as it is, then in its other mode, if the example suits that too."""

    def run() -> Any:
        with same_random_state(), torch.no_grad(), AnyDevice():
            return model(*duplicate(inputs))

    first = run()
    model.train(not model.training)
    try:
        return [first, run()]
    except Exception:  # training may need labels, or more than one sample
        return [first]
