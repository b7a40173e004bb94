"""On the CPU, half precision is float32 arithmetic, rounded once."""

import pytest
import torch

from ..support.cases import CORE, find
from ..support.driver import assert_identical, function, over, run, sparing_near_ties, widened

HALVES = (torch.bfloat16, torch.float16)


def _cpu_kernels(target):
    return target.backend == "cpu"


def _every_value(dtype):
    return torch.arange(-(2**15), 2**15).to(torch.int16).view(dtype)


def _convert(target, case, values, dtype):
    """prediction_vectors multiplies `values` by 1 twice, and under autocast writes them in the dtype of p."""
    p, w_in = torch.ones(1, 1, 1, dtype=dtype), torch.ones(1, 1, 1)
    with torch.autocast("cpu"):
        return function(target, case)(p, w_in, values.view(1, 1, -1)).flatten()


def _assert_same_numbers(got, want):
    torch.testing.assert_close(got, want, rtol=0, atol=0, equal_nan=True)


@over(CORE, HALVES, where=_cpu_kernels)
def test_results_are_the_rounded_float32_results(target, case, dtype):
    inputs = case.inputs(dtype)
    single = run(target, case, widened(case, inputs, torch.float32), upstream=sparing_near_ties(case, inputs))
    assert_identical(run(target, case, inputs), {name: tensor.to(dtype) for name, tensor in single.items()})


@over([find("prediction_vectors", "ones")], HALVES, where=_cpu_kernels)
def test_every_value_is_read_exactly(target, case, dtype):
    values = _every_value(dtype)
    _assert_same_numbers(_convert(target, case, values, torch.float32), values.float())


@over([find("prediction_vectors", "ones")], HALVES, where=_cpu_kernels)
@pytest.mark.parametrize("nudge", [-1, 0, 1])
def test_every_value_and_every_tie_is_rounded_as_torch_does(target, case, dtype, nudge):
    exact = _every_value(dtype).double().sort().values
    finite = exact[exact.isfinite()]
    to_infinity = finite[-1:] + (finite[-1] - finite[-2]) / 2
    ties = torch.cat([(finite[1:] + finite[:-1]) / 2, to_infinity, -to_infinity])
    values = (torch.cat([exact, ties]).float().view(torch.int32) + nudge).view(torch.float32)
    _assert_same_numbers(_convert(target, case, values, dtype), values.to(dtype))
