"""Zero, tiny and huge vectors, and empty tensors."""

from itertools import product

import pytest
import torch
import torch.nn.functional as F

from absacap_kernels import squash

from ..support.cases import CORE, DETACHED, PER_SAMPLE, find
from ..support.driver import FLOAT32, Truth, over, run, upstream_for
from ..support.operands import ROUTING

WIDE_RANGE = (0, 1e-25, 1e-15, 1e-9, 1e-4, 1, 1e4, 1e9, 1e15, 1e20, 1e30)
NORMS = {torch.float32: WIDE_RANGE, torch.bfloat16: WIDE_RANGE, torch.float16: (0, 1e-2, 1, 300, 3e4)}
RULES = pytest.mark.parametrize("rule", ["abascap", "sabour", "unit", DETACHED], ids=lambda rule: str(rule)[:11])
ROUTING_CORE = [case for case in CORE if case.op in ROUTING]
ATTENTION_CORE = [case for case in CORE if case.op == "pooled_attention"]


@pytest.mark.parametrize(("dtype", "size"), [(torch.float32, 1e-37), (torch.float64, 1e-300)])
def test_the_references_squash_has_a_gradient_near_the_least_float(dtype, size):
    x = torch.tensor([size, 0], dtype=dtype, requires_grad=True)
    squash(x, c=1.0, backend="reference")[0].backward()
    assert x.grad.tolist() == pytest.approx([2 * size, 0], rel=1e-5, abs=0)


def _with_norms(case, norms, dim, dtype):
    """The vectors of sample b get the length norms[b], so that very different ones are neighbours."""
    inputs = case.inputs(torch.float64)
    x = inputs[case.first]
    inputs[case.first] = (x / x.norm(dim=dim, keepdim=True) * x.new_tensor(norms)[:, None, None]).to(dtype)
    return inputs


@over([find("squash", name) for name in ("defaults", "ragged", "middle-axis", "tiny-c")])
def test_squash_at_every_scale(target, case, dtype):
    norms, dim = NORMS[dtype], case.options.get("dim", -1)
    case = case.resized(B=len(norms), I=7)
    inputs = _with_norms(case, norms, dim, dtype)
    outcome, truth = run(target, case, inputs), Truth.rounded(case, inputs)
    for sample in range(len(norms)):
        truth.check_samples(case, outcome, sample)


@over([find("margin_loss", "per-sample")])
def test_margin_loss_at_every_scale(target, case, dtype):
    norms = [norm for norm in NORMS[dtype] if 10 * norm**2 < torch.finfo(dtype).max]
    case = case.resized(B=len(norms))
    inputs = _with_norms(case, norms, -1, dtype)
    outcome, truth = run(target, case, inputs), Truth.rounded(case, inputs)
    for sample in range(len(norms)):
        truth.check_samples(case, outcome, sample)


@over(ROUTING_CORE, FLOAT32)
@RULES
@pytest.mark.parametrize("scale", [1e-25, 1e-12, 1e10, 1e20])
def test_routing_of_tiny_and_huge_votes(target, case, dtype, rule, scale):
    case, inputs = case.with_options(rule=rule), case.inputs(dtype)
    inputs[case.first] *= scale
    Truth.rounded(case, inputs).check(run(target, case, inputs))


@over(ROUTING_CORE, [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("rule", ["abascap", "sabour"])
def test_routing_of_votes_whose_sum_overflows_half_precision(target, case, dtype, rule):
    case, inputs = case.with_options(rule=rule), case.inputs(dtype)
    inputs[case.first] = (4 * inputs[case.first]).tanh() * (3e4 if dtype == torch.float16 else 1e20)
    outcome = run(target, case, inputs)
    assert all(tensor.isfinite().all() for tensor in outcome.values())
    longest = outcome["output"].float().norm(dim=2).amax(1)
    torch.testing.assert_close(longest, inputs["mask"].any(1).float(), rtol=torch.finfo(dtype).eps, atol=0)


@over(ROUTING_CORE, slow_dtypes=FLOAT32)
@RULES
def test_zero_votes_give_zero_with_gradient_zero(target, case, dtype, rule):
    case, inputs = case.with_options(rule=rule, return_coupling=False), case.inputs(dtype)
    inputs[case.first].zero_()
    for name, tensor in run(target, case, inputs).items():
        assert not tensor.any(), name


@over(ROUTING_CORE, FLOAT32)
@RULES
def test_one_output_capsule_gets_only_zero_votes(target, case, dtype, rule):
    case, inputs = case.with_options(rule=rule), case.inputs(dtype)
    name, axes = list(case.floats.items())[-1]
    inputs[name].select(axes.index("J"), 1).zero_()
    outcome = run(target, case, inputs)
    Truth.of(case, inputs).check(outcome)
    assert not outcome["output"][:, 1].any()


@over([case for case in PER_SAMPLE if case.op in ("squash", "margin_loss")])
def test_a_zero_vector_has_gradient_zero(target, case, dtype):
    inputs = case.inputs(dtype)
    inputs[case.first][2] = 0
    assert not run(target, case, inputs)[case.first][2].any()


@over([find("guided_routing", "masked")], FLOAT32)
@pytest.mark.parametrize(
    ("name", "scale"), [*product(["x", "aspect", "guide"], [0, 1e-6, 1e20]), *product(["scale"], [0, -1, 1e-12])]
)
def test_guided_routing_of_zero_tiny_and_huge_vectors(target, case, dtype, name, scale):
    inputs = case.inputs(dtype)
    inputs[name] *= scale
    inputs["guide"][0] += 1  # classes that are all alike would leave the gradient of w_guide to rounding
    Truth.rounded(case, inputs).check(run(target, case, inputs))


@over([find("guided_routing", "masked")])
def test_tokens_of_every_scale_in_one_sample(target, case, dtype):
    inputs, norms = case.inputs(dtype), torch.tensor(NORMS[dtype])
    inputs["x"][:, 1 : 1 + len(norms)] = F.normalize(inputs["x"][:, 1 : 1 + len(norms)].float(), dim=2) * norms[:, None]
    outcome = run(target, case, inputs)
    Truth.rounded(case, inputs).check(outcome)
    assert not outcome["x"][:, 1].any()


@over([find("guided_routing", "masked"), *ATTENTION_CORE], [torch.float32, torch.float16])
def test_logits_whose_exponentials_overflow(target, case, dtype):
    """Forward only: the gradient of a saturated softmax is all rounding."""
    inputs = case.inputs(dtype)
    for name in inputs.keys() & {"w_aspect", "w_guide", "q", "k"}:
        inputs[name] *= 1000
    outcome = run(target, case, inputs)
    assert all(tensor.isfinite().all() for tensor in outcome.values())
    Truth.rounded(case, inputs).check({"output": outcome["output"]})


@over(ATTENTION_CORE, FLOAT32)
@pytest.mark.parametrize("sign", [-1, 1])
def test_attention_whose_logits_and_values_all_have_one_sign(target, case, dtype, sign):
    """Padding that counted as a logit or an output of 0 would win. So does a key outside the context."""
    inputs = case.inputs(dtype)
    inputs["q"][..., 0], inputs["k"][..., 0] = 16, sign * 16
    inputs["v"] = -inputs["v"].abs()
    Truth.of(case, inputs, wanted=()).check(run(target, case, inputs, wanted=()))


@over([find("pooled_attention", "context").resized(B=2, m=3)])
@pytest.mark.parametrize("repeats", [2, 47])
def test_a_tie_goes_to_the_lowest_query(target, case, dtype, repeats):
    inputs = case.inputs(dtype) | {"q_lengths": torch.tensor([3, 3])}
    repeated = inputs | {"q": inputs["q"].repeat(1, 1, repeats, 1), "q_lengths": inputs["q_lengths"] * repeats}
    outcome = run(target, case, repeated)
    # Some BLAS round the last rows of a long product differently, so that equal queries no longer tie.
    if repeats == 2 or target.backend not in ("reference", "portable"):
        assert not outcome["q"][:, :, 3:].any()
    Truth.of(case, inputs).check(outcome | {"q": outcome["q"].unflatten(2, (repeats, 3)).sum(2)})


@over(CORE, FLOAT32)
@pytest.mark.parametrize("scale", [2.0**-60, 2.0**60])
def test_tiny_and_huge_upstream_gradients(target, case, dtype, scale):
    def upstream(output):
        return upstream_for(output) * scale

    inputs = case.inputs(dtype)
    Truth.of(case, inputs, upstream).check(run(target, case, inputs, upstream=upstream))


@over(CORE + [find(op, name) for op in ROUTING for name in ("prior", "softmax-over-inputs")])
def test_each_axis_may_be_empty(target, case, dtype):
    for axis in case.sizes:
        # No class index would be in range, and tied votes need an output.
        if axis != "J" or not (case.axes.get("target") == "B" or "outputs" in case.options):
            empty = case.resized(**{axis: 0})
            inputs = empty.inputs(dtype)
            Truth.of(empty, inputs).check(run(target, empty, inputs))
