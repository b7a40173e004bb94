"""Argument checks. Each error names the argument, what it was and what was expected."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import torch
from torch import Tensor

FUSED_FLOATS = (torch.float32, torch.bfloat16, torch.float16)
FLOATS = (*FUSED_FLOATS, torch.float64)
INTEGERS = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)
BOOLS = (torch.bool,)


def check_tensor(name: str, value: Any, dtypes: Sequence[torch.dtype]) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} is of type {type(value).__name__}; expected a Tensor")
    if value.dtype not in dtypes:
        raise TypeError(f"{name} has dtype {value.dtype}; expected {' or '.join(map(str, dtypes))}")
    if value.layout != torch.strided or value.is_nested:
        raise TypeError(f"{name} is sparse or nested; expected a dense Tensor")


def check_shape(name: str, value: Any, dtypes: Sequence[torch.dtype], **axes: int | None) -> torch.Size:
    """Checks a tensor against its axes, in order, where None takes any size. Returns its shape."""
    check_tensor(name, value, dtypes)
    shape: torch.Size = value.shape
    if len(shape) == len(axes):
        for axis, wanted in enumerate(axes.values()):
            if wanted is not None and shape[axis] != wanted:
                break
        else:
            return shape
    expected = ", ".join(axis if size is None else f"{axis}={size}" for axis, size in axes.items())
    raise ValueError(f"{name} has shape {list(shape)}; expected [{expected}]")


def check_integer(name: str, value: Any, least: int) -> int:
    if type(value) is not int and not isinstance(value, torch.SymInt):
        if isinstance(value, bool) or not isinstance(value, Integral):
            raise TypeError(f"{name} is {value!r}; expected an integer")
        value = int(value)
    if value < least:
        raise ValueError(f"{name} is {value}; expected at least {least}")
    return value


def check_finite(name: str, value: Any) -> float:
    if type(value) is not float and (isinstance(value, bool) or not isinstance(value, Real | torch.SymFloat)):
        raise TypeError(f"{name} is {value!r}; expected a number")
    number: Any = value
    if not -1e38 < number < 1e38:  # comparisons, unlike math.isfinite, trace with symbolic floats
        raise ValueError(f"{name} is {value}; expected a number that is finite in float32")
    return float(value)


def check_positive(name: str, value: Any) -> float:
    number = check_finite(name, value)
    if number <= 0:
        raise ValueError(f"{name} is {value}; expected a number above 0")
    return number


def check_flag(name: str, value: Any) -> None:
    if not isinstance(value, bool):
        raise TypeError(f"{name} is {value!r}; expected True or False")


def check_choice(name: str, value: Any, choices: Sequence[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} is {value!r}; expected one of {', '.join(map(repr, choices))}")


def check_devices(names: Sequence[str], tensors: Sequence[Any]) -> None:
    device = tensors[0].device
    for name, tensor in zip(names, tensors, strict=False):
        if tensor is not None and tensor.device != device:
            raise ValueError(f"{name} is on device {tensor.device}; expected {device}, like {names[0]}")


def check_dtypes_agree(names: Sequence[str], tensors: Sequence[Any]) -> None:
    dtype = tensors[0].dtype
    for name, tensor in zip(names, tensors, strict=False):
        if tensor is None or tensor.dtype == dtype or (tensor.dtype == torch.float32 and not tensor.dim()):
            continue  # a scalar may be float32, as in torch's own ops
        if not autocast_enabled(tensor.device):
            raise TypeError(
                f"{name} has dtype {tensor.dtype}; expected {dtype}, like {names[0]} "
                "(dtypes may differ only under autocast)"
            )


def autocast_enabled(device: torch.device) -> bool:
    return device.type != "meta" and torch.is_autocast_enabled(device.type)
