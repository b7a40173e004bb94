"""Apple's GPUs have no float64. Plain PyTorch keeps its promises there, forward and backward."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from ..support.cases import CORE, find
from ..support.driver import FLOAT32, Truth, differentiate, function, over, sparing_near_ties
from ..support.operands import ROUTING


class NoFloat64(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        results = func(*args, **(kwargs or {}))
        if any(getattr(result, "dtype", None) is torch.float64 for result in tree_leaves(results)):
            raise TypeError(f"{func} made a float64 tensor")
        return results


def _plain_pytorch(target):
    return target.backend in ("reference", "portable")


def _run_without_float64(target, case, inputs):
    upstream = sparing_near_ties(case, inputs)
    with NoFloat64():
        return differentiate(function(target, case), inputs, case.floats, upstream)


@over(CORE, FLOAT32, where=_plain_pytorch)
def test_every_op(target, case, dtype):
    inputs = case.inputs(dtype)
    Truth.of(case, inputs).check(_run_without_float64(target, case, inputs))


@over([find("squash", "ragged"), *(find(op, "masked") for op in ROUTING)], FLOAT32, where=_plain_pytorch)
@pytest.mark.parametrize("scale", [1e-25, 1e20])
def test_vectors_whose_square_is_beyond_float32(target, case, dtype, scale):
    inputs = case.inputs(dtype)
    inputs[case.first] *= scale
    Truth.rounded(case, inputs).check(_run_without_float64(target, case, inputs))
