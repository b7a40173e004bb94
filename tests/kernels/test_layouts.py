"""Any stride, in the inputs and in the upstream gradient, and any dtype of index."""

import pytest
import torch

from ..support.cases import CORE, find
from ..support.driver import FLOAT32, Truth, over, run, truth, upstream_for
from ..support.layouts import LAYOUTS, heads_inside_tokens, misaligned


def _check_layout(target, case, dtype, layout):
    def upstream(output):
        return layout(upstream_for(output))

    inputs = {name: t if t is None else layout(t) for name, t in case.inputs(dtype, target.device).items()}
    expected = Truth.of(case, inputs, upstream)
    # Expanded rows are equal, so what chooses between them gets a gradient of rounding alone.
    wanted = [name for name in case.floats if not 0 < expected.exact[name].abs().max() < 1e-12]
    expected.check(run(target, case, inputs, wanted, upstream))


@over(CORE, FLOAT32)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout(target, case, dtype, layout):
    _check_layout(target, case, dtype, layout)


@over(
    [
        find("squash", "defaults"),
        find("prediction_vectors", "whole-vectors"),
        find("dynamic_routing", "defaults"),
        find("dual_routing", "defaults"),
        find("dual_routing", "shared-whole-vectors"),
        find("dense_routing", "defaults"),
        find("local_context_mask", "whole-vectors"),
        find("guided_routing", "defaults"),
        find("pooled_attention", "defaults"),
        find("margin_loss", "per-sample"),
    ]
)
def test_whole_vectors_at_an_odd_address(target, case, dtype):
    _check_layout(target, case, dtype, misaligned)


@over(CORE, FLOAT32)
def test_the_gradient_of_a_sum(target, case, dtype):
    def upstream(output):
        return output.new_ones(()).expand(output.shape)

    inputs = case.inputs(dtype)
    Truth.of(case, inputs, upstream).check(run(target, case, inputs, upstream=upstream))


@over([find("pooled_attention", "context")], FLOAT32)
@pytest.mark.parametrize(("shared", "axis"), [("k", 1), ("v", 2)], ids=["one-key-head", "one-value"])
def test_each_of_q_k_and_v_in_its_own_layout(target, case, dtype, shared, axis):
    inputs = case.inputs(dtype, target.device)
    inputs[shared] = inputs[shared].narrow(axis, 0, 1).expand_as(inputs[shared])
    inputs["q"] = heads_inside_tokens(inputs["q"])
    Truth.of(case, inputs).check(run(target, case, inputs))


@over(
    [
        find("local_context_mask", "ragged").resized(n=120),
        find("pooled_attention", "context").resized(n=120),
        find("margin_loss", "defaults"),
    ],
    FLOAT32,
)
@pytest.mark.parametrize("index_dtype", [torch.int32, torch.int16, torch.int8, torch.uint8], ids=str)
def test_narrow_indices(target, case, dtype, index_dtype):
    inputs = {name: t if name in case.floats else t.to(index_dtype) for name, t in case.inputs(dtype).items()}
    truth(case, dtype).check(run(target, case, inputs))


@over([find("margin_loss", "per-sample")], FLOAT32)
@pytest.mark.parametrize("hot_dtype", [torch.bool, torch.int64, torch.float16, torch.float64], ids=str)
def test_multi_hot_targets_of_any_dtype(target, case, dtype, hot_dtype):
    inputs = case.inputs(dtype)
    inputs["target"] = inputs["target"].to(hot_dtype)
    Truth.of(case, inputs).check(run(target, case, inputs))
