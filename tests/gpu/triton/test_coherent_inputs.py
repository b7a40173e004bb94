"""Inputs with a part in common, as trained ones have. Their rounding errors add up, and their gradients cancel."""

import torch

from ...support.cases import _case
from ...support.driver import FLOAT32, Truth, error, over, run
from .selection import interpreter


def _triton(target):
    return target.backend == "triton"


def _check(target, case, inputs, **bounds):
    """`bounds` are tighter than the promise, for gradients on which plain PyTorch is poor too."""
    truth, outcome = Truth.of(case, inputs), run(target, case, inputs)
    truth.check(outcome)
    for name, bound in bounds.items():
        assert error(outcome[name], truth.exact[name]) < bound, name


@over([_case("pooled_attention", "many-keys", "B1 N1 m8 n4096 d16")], FLOAT32, where=_triton)
def test_values_with_a_large_mean(target, case, dtype):
    inputs = case.inputs(dtype)
    inputs["v"] += 3
    _check(target, case, inputs, output=6e-8, q=2e-6)


@over([_case("guided_routing", "many-tokens", "B2 n300 J3 D32")], FLOAT32, where=_triton)
def test_tokens_with_a_common_part(target, case, dtype):
    inputs = case.inputs(dtype)
    inputs["x"] += 10 * inputs["x"][:, :1]
    _check(target, case, inputs)


@over([_case("guided_routing", "saturated", "B2 n30 J3 D32")], FLOAT32, where=_triton)
def test_the_gradient_of_a_scale_that_saturates_the_squash(target, case, dtype):
    _check(target, case, case.inputs(dtype) | {"scale": torch.tensor(1e5)}, scale=1e-5)


@over(
    [_case("routing_pass", "many-inputs", "B2 I500 J3 D8", kind="tied", extras="query", softmax_over="inputs")],
    FLOAT32,
    where=_triton,
)
def test_votes_with_a_large_mean_in_a_softmax_over_inputs(target, case, dtype):
    inputs = case.inputs(dtype)
    inputs["x"] += 30
    inputs["query"] /= 5
    _check(target, case, inputs, query=1e-5)


def test_a_carried_sum_of_equal_terms_is_exact_to_the_last_bit():
    terms, totals = 1 + torch.arange(16) / 17, torch.zeros(2, 16)
    with interpreter():
        from .planted import repeated_sums

        repeated_sums[(1,)](terms, totals, 2000)
    plain, carried = (error(total, 2000 * terms.double()) for total in totals)
    assert carried < 6e-8 and plain > 1e-5
