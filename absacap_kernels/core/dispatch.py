"""Chooses the back end for a call.

A fused back end is a subpackage. Its `__init__` imports nothing heavy, and has

    problem() -> str | None                      why it cannot run on this machine at all
    refusal(op, tensors, options) -> str | None  why it cannot serve this call; torch.compile traces it

and each op has a module of its name there, whose functions end with the op's tensors and options:

    allocate(...) -> list[Tensor]       the empty result, the coupling if asked for, then the state for backward
    forward(outputs, ...)               fills them
    backward(grads, grad, state, ...)   fills one gradient per differentiable input; None where not wanted

Tensors arrive checked, not empty, and contiguous unless the op is `strided`.
Their float dtypes may differ, as autocast allows.
"""

import importlib
import warnings
from collections.abc import Callable, Sequence
from functools import cache
from types import ModuleType
from typing import Any

import torch

from .. import cpu, cuda, triton
from . import first_use
from .checks import check_choice
from .modes import constant_when_compiled

NAMES = ("auto", "reference", "cpu", "triton", "cuda")
FUSED: dict[str, ModuleType] = {"cpu": cpu, "triton": triton, "cuda": cuda}
# What "auto" tries on each kind of device, in order, before the reference. CUDA C++ refuses all but small problems.
PREFERENCE: dict[str, tuple[str, ...]] = {"cpu": ("cpu",), "cuda": ("cuda", "triton"), "meta": ()}
# Back ends that have not yet run on a GPU.
CHECKED_AT_FIRST_USE = ("cuda", "triton")

_FLOAT64 = torch.float64
_warned: set[str] = set()


@constant_when_compiled
def problem(name: str) -> str | None:
    """Why the back end cannot run on this machine, if it cannot."""
    reason: str | None = FUSED[name].problem()
    return reason


@constant_when_compiled
def _warn_once(used: str, reason: str) -> None:
    instead = "its slower reference" if used == "reference" else f"its {used} kernels instead"
    message = f"absacap_kernels uses {instead}: {reason}"
    if message not in _warned:
        _warned.add(message)
        warnings.warn(message, RuntimeWarning, stacklevel=2)


def choose(
    backend: str, op: str, tensors: Sequence[Any], options: Sequence[Any], floats: int, unfused: str | None = None
) -> str:
    """The back end that will serve. `unfused` is the reason why no kernel can, if the op knows one."""
    for tensor in tensors[:floats]:
        if tensor is not None and tensor.dtype is _FLOAT64:
            unfused = unfused or "float64 is not fused"
    if not isinstance(backend, str) or backend != "auto":
        return _named(backend, op, tensors, options, unfused)
    if unfused:
        return "reference"
    if tensors[0].is_cpu and not cpu.native.PROBLEM:  # the table's answer, without the cost of walking it
        return "cpu"
    return _preferred(op, tensors, options)


def _named(backend: str, op: str, tensors: Sequence[Any], options: Sequence[Any], unfused: str | None) -> str:
    check_choice("backend", backend, NAMES)
    if backend != "reference":
        reason = problem(backend) or unfused or _refusal(backend, op, tensors, options)
        if reason:
            raise RuntimeError(f"backend={backend!r} cannot serve {op}: {reason}")
    return backend


def _preferred(op: str, tensors: Sequence[Any], options: Sequence[Any]) -> str:
    first = tensors[0]
    device = first.device
    kind = "cuda" if first.is_cuda else device.type  # `type` builds a string on each call
    if kind not in PREFERENCE:
        _warn_once("reference", f"it has no kernels for {kind} tensors")
        return "reference"
    chosen, setbacks = "reference", []
    for name in PREFERENCE[kind]:
        if _refusal(name, op, tensors, options):  # then it is no loss if the back end is missing
            continue
        reason = problem(name)
        if not reason and name in CHECKED_AT_FIRST_USE:
            reason = first_use.fault(name, op, device, first.dtype)
        if not reason:
            chosen = name
            break
        setbacks.append(reason)
    for reason in setbacks:
        _warn_once(chosen, reason)
    return chosen


def _refusal(name: str, op: str, tensors: Sequence[Any], options: Sequence[Any]) -> str | None:
    refusal: Callable[..., str | None] = FUSED[name].refusal
    if not torch.jit.is_tracing():
        return refusal(op, tensors, options)
    with warnings.catch_warnings():  # sizes are tensors here, and each comparison would warn; a replay asks again
        warnings.simplefilter("ignore", torch.jit.TracerWarning)
        return refusal(op, tensors, options)


@cache
def launcher(backend: str, op: str) -> ModuleType:
    return importlib.import_module(f"absacap_kernels.{backend}.{op}")
