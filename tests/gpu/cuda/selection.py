"""Which cases the CUDA kernels take, and how a test gets a real GPU."""

from contextlib import nullcontext

import pytest
import torch

from absacap_kernels import cuda


def within_limits(case, dtype):
    if case.op not in cuda.limits.OPS:
        return False
    shapes = {name: torch.empty([case.sizes[a] for a in axes], device="meta") for name, axes in case.floats.items()}
    tensors = [shapes[case.first], shapes.get("w_in"), shapes.get("w_out")]
    return cuda.limits.refusal(case.op, tensors, (None, case.options.get("dim", -1))) is None


def real_gpu():
    if not torch.cuda.is_available() or torch.version.hip:
        pytest.skip("needs an NVIDIA GPU")
    assert cuda.problem() is None
    return nullcontext()
