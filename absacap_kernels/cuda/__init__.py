"""Launchers for the CUDA C++ kernels, which serve small problems, where the cost of a launch decides.

No limit depends on the batch, so a compiled graph takes any.
"""

import torch

from ..core.checks import FUSED_FLOATS
from . import native

DTYPES = FUSED_FLOATS
CHECKED_AT_FIRST_USE = True


def why_not_on(device: torch.device) -> str | None:
    if device.type != "cuda":
        return f"the tensors are on {device}, not a CUDA GPU"
    return native.NOT_ON_ROCM if torch.version.hip else None


def why_unavailable() -> str | None:
    return native.why_unavailable()
