"""Every way to differentiate, or not to, gives the right answer or raises."""

import copy
import itertools
import pickle

import pytest
import torch
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

from ..support.cases import CORE, DETACHED, ONE_OF_EACH, find
from ..support.driver import (
    FLOAT32,
    Truth,
    assert_identical,
    differentiate,
    function,
    integration_kernels,
    integrations,
    output_of,
    over,
    run,
    truth,
    upstream_for,
)
from ..support.operands import ROUTING

# Two samples, as then none is wholly masked: the oracle has no second derivative at a zero vector.
SMOOTH = [case.resized(B=2) for case in ONE_OF_EACH]


@over([case for case in CORE if len(case.floats) > 1], FLOAT32)
def test_frozen_inputs(target, case, dtype):
    for count in {1, len(case.floats) - 1}:
        for wanted in itertools.combinations(case.floats, count):
            truth(case, dtype).check(run(target, case, case.inputs(dtype), wanted))


@over(CORE, FLOAT32, where=integrations)
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_without_gradients(target, case, dtype, mode):
    with mode():
        inputs = case.inputs(dtype, target.device)
        inputs[case.first].requires_grad_()
        assert not output_of(function(target, case)(**inputs)).requires_grad
        outcome = run(target, case, inputs, wanted=())
    truth(case, dtype).check(outcome)


@over(ONE_OF_EACH, FLOAT32, where=integrations)
@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(target, case, dtype, reentrant):
    def call(*floats):
        return output_of(function(target, case)(**inputs | dict(zip(case.floats, floats, strict=True))))

    inputs = case.inputs(dtype, target.device)
    output = checkpoint(call, *(inputs[name].requires_grad_() for name in case.floats), use_reentrant=reentrant)
    output.backward(upstream_for(output))
    found = {"output": output.detach().cpu()} | {name: inputs[name].grad.cpu() for name in case.floats}
    direct = run(target, case, case.inputs(dtype))
    assert_identical(found, {name: direct[name] for name in found})


@over([*ONE_OF_EACH, find("dual_routing", "detach")], FLOAT32, where=integrations)
def test_a_pickled_and_copied_call(target, case, dtype):
    call = copy.deepcopy(pickle.loads(pickle.dumps(function(target, case))))
    truth(case, dtype).check(differentiate(call, case.inputs(dtype, target.device), case.floats))


@over(ONE_OF_EACH, FLOAT32, where=integration_kernels)
def test_the_result_may_be_changed_in_place(target, case, dtype):
    def doubled(call):
        return lambda **inputs: output_of(call(**inputs)).mul_(2)

    inputs = case.inputs(dtype, target.device)
    expected = Truth.of(case, inputs, transform=lambda call: lambda **inputs: 2 * output_of(call(**inputs)))
    expected.check(differentiate(doubled(function(target, case)), inputs, case.floats))


@over([case for case in ONE_OF_EACH if case.op != "local_context_mask"], FLOAT32, where=integration_kernels)
def test_an_input_changed_before_backward_raises(target, case, dtype):
    inputs = case.inputs(dtype, target.device)
    leaf = inputs[case.first].requires_grad_()
    output = output_of(function(target, case)(**inputs))
    leaf.detach().mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        output.sum().backward()


def _gradient_of(call, case):
    """The op's gradient as a function, in which the upstream gradient also depends on the inputs."""

    def gradient(**inputs):
        output = output_of(call(**inputs))
        loss = (upstream_for(output) * (output + output**2)).sum()
        grads = torch.autograd.grad(loss, [inputs[name] for name in case.floats], create_graph=True)
        return torch.cat([grad.flatten() for grad in grads])

    return gradient


@over(SMOOTH + [case.with_options(rule=DETACHED) for case in SMOOTH if case.op in ROUTING], FLOAT32, where=integrations)
def test_double_backward(target, case, dtype):
    inputs = case.inputs(dtype, target.device)
    expected = Truth.of(case, inputs, transform=lambda call: _gradient_of(call, case))
    expected.check(differentiate(_gradient_of(function(target, case), case), inputs, case.floats))


@over([find("prediction_vectors", "ragged").resized(B=3, I=3, K=3, H=3, J=3, D=3)], FLOAT32, where=integrations)
def test_double_backward_with_one_tensor_passed_thrice(target, case, dtype):
    def transform(call):
        return _gradient_of(lambda p, **others: call(p=p, w_in=p, w_out=p + others["w_in"] * others["w_out"]), case)

    inputs = case.inputs(dtype, target.device)
    expected = Truth.of(case, inputs, transform=transform)
    expected.check(differentiate(transform(function(target, case)), inputs, case.floats))


@over(SMOOTH, FLOAT32, where=integrations)
def test_a_gradient_penalty_on_an_l1_loss(target, case, dtype):
    """The second backward hands the op autograd's zero tensor, which has no storage."""

    def transform(call):
        def gradient(**inputs):
            loss = output_of(call(**inputs)).abs().sum()
            return torch.autograd.grad(loss, inputs[case.first], create_graph=True)[0] + inputs[case.first]

        return gradient

    inputs = case.inputs(dtype, target.device)
    expected = Truth.of(case, inputs, transform=transform)
    expected.check(differentiate(transform(function(target, case)), inputs, case.floats))


def _dual_number(f, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(f(forward_ad.make_dual(x, upstream_for(x)))).tangent


def _batched_backward(f, x):
    x = x.detach().requires_grad_()
    y = f(x)
    return torch.autograd.grad(y, x, upstream_for(torch.stack([y, y]).detach()), is_grads_batched=True)[0]


def _hessian_times_vector(f, x):
    return torch.func.jvp(torch.func.grad(lambda x: f(x).sin().sum()), (x,), (upstream_for(x),))[1]


TRANSFORMS = {
    "grad": lambda f, x: torch.func.grad(lambda x: f(x).sin().sum())(x),
    "jvp": lambda f, x: torch.func.jvp(f, (x,), (upstream_for(x),))[1],
    "vmap": lambda f, x: torch.func.vmap(f)(torch.stack([x, -x / 2])),
    "vmap-grad": lambda f, x: torch.func.vmap(torch.func.grad(lambda x: f(x).sin().sum()))(torch.stack([x, -x / 2])),
    "jvp-grad": _hessian_times_vector,
    "forward-ad": _dual_number,
    "batched-backward": _batched_backward,
}


@over(SMOOTH, FLOAT32, where=integrations)
@pytest.mark.parametrize("name", TRANSFORMS)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # torch's own, as forward mode loads
def test_function_transforms(target, case, dtype, name):
    def transform(call):
        def transformed(**inputs):
            return TRANSFORMS[name](lambda x: output_of(call(**inputs | {case.first: x})), inputs[case.first])

        return transformed

    inputs = case.inputs(dtype, target.device)
    found = differentiate(transform(function(target, case)), inputs, ())
    Truth.of(case, inputs, transform=transform, wanted=()).check(found)


@over([case for case in CORE if len(case.floats) > 1], [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("first_is_half", [True, False])
def test_autocast_takes_mixed_dtypes(target, case, dtype, first_is_half):
    """The result has the first input's dtype, and each gradient its own input's."""
    inputs = case.inputs(dtype, target.device)
    inputs |= {name: inputs[name].float() for name in case.floats if (name == case.first) != first_is_half}

    def call(**inputs):
        with torch.autocast(target.device, dtype):
            return function(target, case)(**inputs)

    outcome = run(target, case, inputs, call=call)
    for name, tensor in outcome.items():
        assert tensor.dtype == inputs.get(name, inputs[case.first]).dtype, name
    truth(case, dtype).check({name: tensor.to(dtype) for name, tensor in outcome.items()})


@over(ONE_OF_EACH, FLOAT32, where=integrations)
def test_autocast_leaves_float32_alone(target, case, dtype):
    def call(**inputs):
        with torch.autocast(target.device):
            return function(target, case)(**inputs)

    truth(case, dtype).check(run(target, case, case.inputs(dtype), call=call))


@over([find("guided_routing", "masked")], FLOAT32, where=integrations)
def test_a_scale_that_is_a_number(target, case, dtype):
    inputs, wanted = case.inputs(dtype, target.device), [name for name in case.floats if name != "scale"]
    call = function(target, case)
    outcome = run(target, case, inputs, wanted, call=lambda scale, **others: call(**others, scale=scale.item()))
    truth(case, dtype).check(outcome)
