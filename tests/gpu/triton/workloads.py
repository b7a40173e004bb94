"""Calls at full size, which run through the launchers on meta tensors."""

import torch

from ...support.cases import DETACHED, _case
from ...support.driver import function
from ...support.targets import Target

_META = Target("meta", "triton", "meta")


def _by_name(*cases):
    return {case.name: case for case in cases}


BENCHMARKS = _by_name(
    _case("dual_routing", "dual-abascap", "B32 I32 K64 H64 J3 D32"),
    _case("dual_routing", "dual-single", "B1 I32 K64 H64 J3 D32"),
    _case("dual_routing", "dual-vision", "B128 I1152 K8 H16 J10 D16"),
    _case("dual_routing", "dual-wide", "B64 I512 K32 H32 J32 D32"),
    _case("dense_routing", "dense-mnist", "B128 I1152 K8 J10 D16"),
    _case("dynamic_routing", "votes-mnist", "B64 I1152 J10 D16", rule="sabour"),
    _case("prediction_vectors", "predictions", "B32 I32 K64 H64 J3 D32"),
    _case("guided_routing", "guided-mams", "B64 n60 J3 D300", mask="padding"),
    _case("pooled_attention", "attention", "B32 N8 m60 n60 d32"),
    _case("squash", "squash", "B128 I1152 D8"),
    _case("local_context_mask", "lcm", "B32 n80 d768", window=4),
    _case("margin_loss", "margin", "B32 J3 D32"),
)
_EVERYTHING = {"mask": "holes", "return_coupling": True}
# The branches that the benchmarks do not reach.
VARIANTS = _by_name(
    _case("dual_routing", "dual-resident-options", "B4 I19 K6 H7 J3 D5", rule="sabour", **_EVERYTHING),
    _case("dual_routing", "dual-many-outputs", "B128 I3872 K8 H16 J196 D16", rule="sabour", **_EVERYTHING),
    _case("dual_routing", "dual-shared", "B32 I300 K50 J5 D9", rule=DETACHED, **_EVERYTHING),
    _case("dense_routing", "dense-options", "B4 I19 K6 J3 D5", rule="unit", **_EVERYTHING),
    _case("dynamic_routing", "votes-options", "B4 I19 J3 D5", rule=DETACHED, **_EVERYTHING),
    _case("guided_routing", "guided-bert", "B32 n80 J3 D768", mask="padding", keep=True),
    _case("pooled_attention", "attention-bert", "B16 N12 m128 n128 d64", window=4),
    _case("squash", "squash-columns", "B32 D8 I1152", dim=1),
    _case("squash", "squash-pieces", "B4 D10000"),
    _case("margin_loss", "margin-multi-hot", "B32 J300 D16", multi_hot=True, reduction="none"),
)
# The largest tiles that the back end accepts, and the smallest.
LIMITS = _by_name(
    _case("dual_routing", "dual-widest-h", "B4 I300 K256 J40 D64", **_EVERYTHING),
    _case("dual_routing", "dual-widest-d", "B4 I300 K64 J10 D256"),
    _case("dual_routing", "dual-square", "B4 I300 K128 J10 D128"),
    _case("dual_routing", "dual-300", "B64 I60 K300 J3 D300", rule="sabour", mask="padding"),
    _case("dense_routing", "dense-broad", "B32 I64 K64 J16 D64", rule="sabour"),
    _case("dense_routing", "dense-widest", "B4 I30 K128 J10 D128", **_EVERYTHING),
    _case("dense_routing", "dense-32", "B4 I30 K32 J10 D32"),
    _case("dense_routing", "dense-scalars", "B4 I30 K1 J1 D1"),
    _case("dynamic_routing", "votes-largest", "B4 I30 J128 D128", **_EVERYTHING),
    _case("dynamic_routing", "votes-scalars", "B4 I30 J1 D1"),
    _case("dual_routing", "dual-scalars", "B4 I1 K1 H1 J1 D1"),
    _case("guided_routing", "guided-widest", "B4 n30 J4 D2048", mask="padding", keep=True),
    _case("guided_routing", "guided-classes", "B4 n30 J40 D128"),
    _case("guided_routing", "guided-scalars", "B4 n30 J1 D1"),
    _case("pooled_attention", "attention-wide", "B4 N2 m30 n30 d270"),
    _case("pooled_attention", "attention-scalars", "B4 N2 m30 n30 d1"),
    _case("margin_loss", "margin-widest", "B4 J3 D16384"),
    _case("squash", "squash-widest", "B4 D8192"),
    _case("squash", "squash-widest-columns", "B4 D512 I40", dim=1),
)
WORKLOADS = BENCHMARKS | VARIANTS | LIMITS


def meta_inputs(case, dtype):
    """Shaped as the case says, with the dtypes and the absent tensors of a tiny one."""
    tiny = case.resized(**dict.fromkeys(case.sizes, 1)).inputs(dtype)

    def like(name, tensor):
        return torch.empty([case.sizes[axis] for axis in case.axes[name]], dtype=tensor.dtype, device="meta")

    return {name: tensor if tensor is None else like(name, tensor) for name, tensor in tiny.items()}


def exercise(case, dtype=torch.float32):
    """Forward and backward. Meta tensors have no values, so a launcher that waited for one would raise."""
    inputs = meta_inputs(case, dtype)
    leaves = [inputs[name].requires_grad_() for name in case.floats]
    results = function(_META, case)(**inputs)
    output = results[0] if isinstance(results, tuple) else results
    torch.autograd.grad(output, leaves, torch.empty_like(output))
