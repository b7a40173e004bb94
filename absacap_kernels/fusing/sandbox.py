"""Runs a user's code so that it leaves no trace, and notes what else it does than compute."""

import copy
import random
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from .signature import PLAIN

T = TypeVar("T")
MODULE_FIELDS = frozenset(vars(nn.Module()))
HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")

_READS = {"__bool__", "__float__", "__int__", "__index__", "__array__", "item", "tolist", "numpy", "equal", "allclose"}
_SANITY_CHECKS = {"isnan", "isinf", "isfinite"}


def duplicate(value: T) -> T:
    with _CopyingGraphsToo():
        return copy.deepcopy(value)


class _CopyingGraphsToo(TorchFunctionMode):
    """deepcopy refuses a tensor that has a history, such as an activation that a layer has kept."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") == "__deepcopy__" and not args[0].is_leaf:
            return args[0].detach().clone().requires_grad_()
        return func(*args, **(kwargs or {}))


def without_hooks(module: nn.Module) -> nn.Module:
    """A copy that runs only its `forward`."""
    twin = duplicate(module)
    for part in twin.modules():
        for hooks in HOOKS:
            getattr(part, hooks).clear()
    return twin


def held_tensors(module: nn.Module, *, floats: bool = True) -> dict[str, Tensor]:
    """What training, a checkpoint or an assignment can change. A lone number in a plain attribute is a constant."""
    found: dict[str, Tensor] = {**dict(module.named_parameters()), **dict(module.named_buffers())}
    for path, part in module.named_modules():
        for name, value in vars(part).items():
            if isinstance(value, Tensor) and (value.requires_grad or value.numel() > 1):
                found[f"{path}.{name}".lstrip(".")] = value
    return {name: tensor for name, tensor in found.items() if tensor.is_floating_point() == floats}


@contextmanager
def same_random_state() -> Iterator[Callable[[], bool]]:
    """Puts back torch's, Python's and NumPy's generators. Yields a function that says whether any was drawn from."""
    generators: list[tuple[Callable[[], Any], Callable[[Any], Any]]] = [
        (torch.get_rng_state, torch.set_rng_state),
        (random.getstate, random.setstate),
    ]
    if numpy := sys.modules.get("numpy"):
        generators.append((numpy.random.get_state, numpy.random.set_state))
    if torch.cuda.is_initialized():
        generators.append((torch.cuda.get_rng_state_all, torch.cuda.set_rng_state_all))
    if torch.backends.mps.is_available():
        generators.append((torch.mps.get_rng_state, torch.mps.set_rng_state))
    states = [get() for get, _ in generators]
    try:
        yield lambda: not _same_state([get() for get, _ in generators], states)
    finally:
        for (_, put), state in zip(generators, states, strict=True):
            put(state)


@contextmanager
def float64_by_default() -> Iterator[None]:
    """For `torch.Tensor(sizes)`, which no function mode sees."""
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


def _same_state(a: Any, b: Any) -> bool:
    if hasattr(a, "shape"):
        return bool((a == b).all())
    return all(map(_same_state, a, b)) if isinstance(a, list | tuple) and len(a) < 100 else bool(a == b)


def attributes(module: nn.Module) -> dict[str, Any]:
    """What a layer could remember from call to call, in a form that == compares."""
    found: dict[str, Any] = {}
    for path, part in module.named_modules():
        places = {**part._parameters, **part._buffers, **part._modules}
        places |= {name: value for name, value in vars(part).items() if name not in MODULE_FIELDS}
        if not is_torchs(part):
            forward = type(part).forward
            names = getattr(getattr(forward, "__code__", None), "co_names", ())
            outer = {name: value for name, value in getattr(forward, "__globals__", {}).items() if name in names}
            places = outer | {name: value for name, value in vars(type(part)).items() if name[:2] != "__"} | places
        found |= {f"{path}.{name}".lstrip("."): _fingerprint(value, 3) for name, value in places.items()}
    return found


def _fingerprint(value: Any, depth: int) -> Any:
    if isinstance(value, PLAIN):
        return repr(value)
    if depth and isinstance(value, dict):
        return {key: _fingerprint(part, depth - 1) for key, part in value.items()}
    if depth and isinstance(value, list | tuple | set | deque):
        return [_fingerprint(part, depth - 1) for part in value]
    if isinstance(value, Tensor):
        return id(value), value._version, [value]  # holding it keeps its id from being used again
    if depth and hasattr(value, "__dict__") and not callable(value) and not isinstance(value, type(sys)):
        return _fingerprint(vars(value), depth - 1)
    return id(value)


def is_torchs(module: nn.Module) -> bool:
    return isinstance(module, torch.jit.ScriptModule) or str(type(module).forward.__module__).startswith("torch.")


class AnyDevice(TorchFunctionMode):
    """Many layers call `.cuda()` on their logits. Without a GPU that does nothing here, so they can be fused too."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") == "cuda" and not torch.cuda.is_available():
            return args[0]
        return func(*args, **(kwargs or {}))


class InFloat64(AnyDevice):
    """Widens every float that a layer makes or casts, and notes whether Python gets to see a tensor's values."""

    def __init__(self) -> None:
        super().__init__()
        self.reads_values = self.has_generator = self.hooks_gradients = False
        self._checks: dict[int, Tensor] = {}  # what comes of isnan and the like, which assertions read

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        is_check = name in _SANITY_CHECKS or (bool(args) and id(args[0]) in self._checks)
        self.reads_values |= name in _READS and not is_check
        self.has_generator |= kwargs.get("generator") is not None
        self.hooks_gradients |= name == "register_hook"
        if name == "float":
            return args[0].double()
        if name == "type" and args[1:] in ((torch.FloatTensor,), ("torch.FloatTensor",)):
            return args[0].double().cpu()
        args = [torch.float64 if value is torch.float32 else value for value in args]
        kwargs = {key: torch.float64 if value is torch.float32 else value for key, value in kwargs.items()}
        result = super().__torch_function__(func, types, args, kwargs)
        if not isinstance(result, Tensor):
            return result
        if is_check and not result.is_floating_point():
            self._checks[id(result)] = result
        return result.double() if result.dtype == torch.float32 else result
