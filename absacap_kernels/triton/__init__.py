"""The Triton kernels and their launchers. Triton itself is imported with the first op's module."""

import importlib.util
import os
from collections.abc import Sequence
from functools import cache
from typing import Any

import torch

from ..core.modes import constant_when_compiled

# What one program can hold on chip. Sizes that are not named here are tiled, and have no limit.
WIDEST_DUAL = 256  # H and D
LARGEST_DUAL_MATRIX = 16384  # H·D, each rounded up to a power of two
WIDEST_DENSE = 128  # K and D
LARGEST_VOTE = 16384  # J·D in dynamic_routing, each rounded up to a power of two
WIDEST_GUIDED = 2048  # D
LARGEST_GUIDE = 8192  # J·D in guided_routing, each rounded up to a power of two
WIDEST_CLASS = 16384  # D in margin_loss
LEAST_C, MOST_C = 1e-30, 1e30  # squash's constant is applied in float32


@constant_when_compiled
def is_interpreted() -> bool:
    return os.environ.get("TRITON_INTERPRET") == "1"


def problem() -> str | None:
    return _installation_problem() or (None if is_interpreted() else _gpu_problem())


@cache
def _installation_problem() -> str | None:
    return None if importlib.util.find_spec("triton") else "Triton is not installed (pip install triton)"


@cache
def _gpu_problem() -> str | None:
    if not torch.cuda.is_available():
        return "Triton needs a GPU, or TRITON_INTERPRET=1"
    if all(torch.cuda.get_device_capability(index) < (8, 0) for index in range(torch.cuda.device_count())):
        return "the Triton kernels need a GPU of compute capability 8.0 or later"
    return None


def refusal(op: str, tensors: Sequence[Any], options: Sequence[Any]) -> str | None:
    return _device_refusal(tensors[0]) or _size_refusal(op, tensors, options)


def _device_refusal(tensor: torch.Tensor) -> str | None:
    if tensor.is_cuda or (tensor.is_cpu and is_interpreted()):
        return None
    return f"the tensors are on {tensor.device}, not a GPU"


def _size_refusal(op: str, tensors: Sequence[Any], options: Sequence[Any]) -> str | None:
    if op == "squash":
        return _constant_refusal(options[0])
    if op == "margin_loss":
        return _width_refusal("D", tensors[0].shape[2], WIDEST_CLASS)
    if op == "dynamic_routing":
        _, _, outputs, dim = tensors[0].shape
        return _constant_refusal(options[1]) or _area_refusal("J", outputs, dim, LARGEST_VOTE)
    if op == "dual_routing":
        _, hidden, dim = tensors[2].shape
        too_wide = _width_refusal("H", hidden, WIDEST_DUAL) or _width_refusal("D", dim, WIDEST_DUAL)
        return _constant_refusal(options[1]) or too_wide or _area_refusal("H", hidden, dim, LARGEST_DUAL_MATRIX)
    if op == "dense_routing":
        _, _, dim, in_dim = tensors[1].shape
        too_wide = _width_refusal("K", in_dim, WIDEST_DENSE) or _width_refusal("D", dim, WIDEST_DENSE)
        return _constant_refusal(options[1]) or too_wide
    if op == "guided_routing":
        classes, dim = tensors[2].shape
        return _width_refusal("D", dim, WIDEST_GUIDED) or _area_refusal("J", classes, dim, LARGEST_GUIDE)
    return None


def _constant_refusal(c: float) -> str | None:
    return None if LEAST_C <= c <= MOST_C else f"c is outside {LEAST_C} to {MOST_C}"


def _width_refusal(name: str, width: int, widest: int) -> str | None:
    return None if width <= widest else f"{name} is over {widest}"


def _area_refusal(name: str, rows: int, dim: int, largest: int) -> str | None:
    if rows * dim * 4 <= largest:  # fits however it rounds, so a compiled graph needs no guard on each size
        return None
    padded = 1
    while padded < dim:
        padded *= 2
    return None if rows <= largest // padded else f"{name}·D is over {largest}, with each rounded up to a power of two"


def why_not_on(device: torch.device) -> str | None:
    return "the Triton launchers do not take named tensors yet"


why_unavailable = problem
