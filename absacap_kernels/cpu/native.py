"""Loads the extension and calls its kernels."""

import importlib
from collections.abc import Callable
from typing import Any

import torch  # first, so that the extension shares torch's OpenMP threads

from ..core.description import Call

LOAD_ERROR: str | None = None
extension: Any = None
try:
    extension = importlib.import_module("absacap_kernels._cpu")
except ModuleNotFoundError:
    LOAD_ERROR = "the CPU kernels were not built (install a C++ compiler, then reinstall with pip's --no-cache-dir)"
except ImportError as error:
    LOAD_ERROR = f"the CPU kernels do not load ({error})"

INSTRUCTION_SETS: tuple[str, ...] = tuple(extension.instruction_sets()) if extension else ()  # the widest is last
instruction_set = INSTRUCTION_SETS[-1] if INSTRUCTION_SETS else ""


def run(kernel: str, parameters: dict[str, Any], tensors: dict[str, Any]) -> None:
    """Both hold numbers, strings, contiguous tensors or None, under the names that the kernel reads."""
    extension.run(kernel, instruction_set, torch.get_num_threads(), parameters, tensors)


def kernel(name: str) -> Callable[..., None]:
    """A launcher's forward or backward, for a kernel that reads the call as it is."""

    def launch(call: Call, **tensors: Any) -> None:
        run(name, call.parameters, tensors)

    return launch
