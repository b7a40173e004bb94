"""What the launchers ask of the GPU. They run on meta tensors, so one that waited for a value would raise."""

from collections import Counter
from unittest import mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from absacap_kernels.core.op import Op

from ...support.cases import _case
from .selection import interpreter
from .workloads import BENCHMARKS, LIMITS, WORKLOADS, exercise

# Forward and backward, with PyTorch's own kernels. The first is the target for the paper's layer.
LAUNCHES = {
    "dual-abascap": (2, 3),
    "dual-single": (2, 3),
    "dual-vision": (7, 8),
    "dual-wide": (2, 3),
    "dense-mnist": (6, 7),
    "votes-mnist": (4, 3),
    "predictions": (3, 4),
    "guided-mams": (2, 3),
    "attention": (1, 1),
    "squash": (1, 1),
    "lcm": (1, 1),
    "margin": (2, 1),
}


class _Operations(TorchDispatchMode):
    def __init__(self, note):
        super().__init__()
        self.note = note

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if not operation.is_view and "empty" not in operation.__name__:
            self.note()
        return operation(*args, **kwargs or {})


def _count_launches(case, dtype):
    calls, counts = [], Counter()

    def note(*_, **__):
        counts[len(calls)] += 1

    def counted(method):
        def call(*arguments, **keywords):
            calls.append(method)
            with _Operations(note):
                return method(*arguments, **keywords)

        return call

    with (
        interpreter(),
        mock.patch("triton.runtime.interpreter.InterpretedFunction.run", note),
        mock.patch.multiple(Op, forward=counted(Op.forward), backward=counted(Op.backward)),
    ):
        exercise(case, dtype)
    return tuple(counts.values())


@pytest.mark.parametrize("name", BENCHMARKS)
def test_launch_counts(name):
    assert _count_launches(BENCHMARKS[name], torch.float32) == LAUNCHES[name]


@pytest.mark.parametrize("name", ["dual-abascap", "guided-mams", "attention"])
def test_half_precision_costs_the_models_no_launch(name):
    assert _count_launches(BENCHMARKS[name], torch.bfloat16) == LAUNCHES[name]


@pytest.mark.parametrize("name", [name for name in WORKLOADS if name not in BENCHMARKS])
def test_no_option_makes_the_host_wait(name):
    forward, backward = _count_launches(WORKLOADS[name], torch.float16)
    assert forward > 0 and backward > 0


@pytest.mark.parametrize(
    ("name", "axis", "reason"),
    [
        ("dual-widest-h", "K", "H is over 256"),
        ("dual-widest-d", "D", "D is over 256"),
        ("dual-square", "D", "H·D is over 16384"),
        ("dense-widest", "K", "K is over 128"),
        ("dense-widest", "D", "D is over 128"),
        ("votes-largest", "J", "J·D is over 16384"),
        ("guided-widest", "D", "D is over 2048"),
        ("guided-widest", "J", "J·D is over 8192"),
        ("margin-widest", "D", "D is over 16384"),
    ],
)
def test_one_past_a_limit_is_refused(name, axis, reason):
    case = LIMITS[name]
    with pytest.raises(RuntimeError, match=f"cannot serve {case.op}: {reason}"):
        _count_launches(case.resized(**{axis: case.sizes[axis] + 1}), torch.float32)


def test_more_tokens_than_an_index_holds_are_refused():
    with pytest.raises(ValueError, match="expected at most 1073741824"):
        _count_launches(_case("pooled_attention", "endless", f"B1 N1 m{2**30 + 1} n1 d1"), torch.float32)


@pytest.mark.parametrize(("setting", "expected"), [("highest", "tf32x3"), ("high", "tf32")])
def test_float32_products_follow_the_matmul_precision(setting, expected):
    from absacap_kernels.triton.launch import dot_precision

    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision(setting)
    try:
        with mock.patch.object(torch.version, "hip", None):
            assert dot_precision(torch.float32) == expected
    finally:
        torch.set_float32_matmul_precision(before)
