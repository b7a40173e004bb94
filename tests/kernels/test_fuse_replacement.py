"""A fused model goes on as the old one did: in a training loop, in files, and inside other tools."""

import copy
import pickle
import random
from types import SimpleNamespace

import numpy
import onnxruntime
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from absacap_kernels import fuse
from bench import own_layer

from .test_fuse import ReturnsMore, large_epsilon
from .user_layers import (
    Classifier,
    Routing,
    assert_same,
    fused_pair,
    seeded,  # noqa: F401
    train_up,
)


@pytest.fixture(scope="module")
def originals():
    torch.manual_seed(0)
    layer = Routing("NIK 1IJDK NJD", prior="IJ", probe=large_epsilon, activation=large_epsilon)
    return fused_pair(Classifier(layer), torch.randn(2, 6))


@pytest.fixture
def pair(originals):
    """A fused model and the model that it was. They are deep copies."""
    return copy.deepcopy(originals)


def _step(model, optimiser, seed):
    torch.manual_seed(seed)
    optimiser.zero_grad()
    nn.functional.cross_entropy(model(torch.randn(8, 6)), torch.arange(8) % 4).backward()
    optimiser.step()


def _random_states():
    return torch.get_rng_state().tolist(), random.getstate(), numpy.random.get_state()[1].tolist()


def test_a_running_training_goes_on_untouched():
    old = train_up(Classifier(Routing(bias="JD")))
    old.features[0].weight.requires_grad_(False)
    model = copy.deepcopy(old)
    optimisers = [torch.optim.SGD(m.parameters(), 0.1, momentum=0.9) for m in (model, old)]
    for m, optimiser in zip((model, old), optimisers, strict=True):
        _step(m, optimiser, 0)
    parameters, example, states = dict(model.named_parameters()), torch.randn(2, 6), _random_states()

    assert fuse(model, example) is model and type(model.capsules).__name__ == "FusedRouting"
    assert _random_states() == states
    assert [(name, id(p)) for name, p in model.named_parameters()] == [(name, id(p)) for name, p in parameters.items()]
    assert all(part.training for part in model.modules()) and not model.features[0].weight.requires_grad
    assert_close(model.state_dict(), old.state_dict(), rtol=0, atol=0)  # the batch norm's statistics too
    assert_close([p.grad for p in model.parameters()], [p.grad for p in old.parameters()], rtol=0, atol=0)

    for seed in (1, 2, 3):
        for m, optimiser in zip((model, old), optimisers, strict=True):
            _step(m, optimiser, seed)
    assert_close(model.state_dict(), old.state_dict())


def test_checkpoints_load_both_ways(pair):
    new, old = pair
    new.load_state_dict(train_up(old, 0.5).state_dict(), assign=True)
    assert_close(new.eval()(x := torch.randn(3, 6)), old.eval()(x))
    assert list(new.state_dict()) == list(old.state_dict())
    old.load_state_dict(new.state_dict())


def test_it_pickles_without_the_old_class():
    class Local(Routing):
        pass

    layer = Local(activation=lambda s: s)
    new, old = fused_pair(layer, layer.example(2))
    assert_same(pickle.loads(pickle.dumps(new)), old, layer.example(3))


@pytest.mark.filterwarnings("ignore:.*reference")
def test_it_changes_dtype_and_device(pair):
    new, old = (model.capsules for model in pair)
    x = old.example(3)
    assert_same(new.double(), old.double(), x.double(), bound=1e-12)
    found = new.to(torch.bfloat16)(x.bfloat16())
    assert found.dtype == torch.bfloat16
    assert_close(found.double(), old(x.double()), rtol=0, atol=0.03)
    assert new.to("meta")(x.to("meta", torch.bfloat16)).shape == (3, 4, 5)


def test_its_result_may_be_written_to():
    layer = Routing()
    new, old = fused_pair(layer, layer.example(2))
    assert_same(*(nn.Sequential(m, nn.Flatten(), nn.ReLU(inplace=True)) for m in (new, old)), layer.example(3))


def test_fusing_again_changes_nothing(pair):
    layer = pair[0].capsules
    assert fuse(pair[0], torch.randn(2, 6)).capsules is layer


def test_it_keeps_the_layers_hooks_and_their_handles():
    layer = Routing()
    handle = layer.register_forward_hook(lambda module, inputs, v: 2 * v)
    layer.register_forward_pre_hook(lambda module, inputs: inputs[0].tanh())
    with torch.inference_mode():
        new = fuse(layer, layer.example(2))
    assert_same(train_up(new), layer, x := layer.example(3))
    handle.remove()
    assert_close(new(x), layer.forward(x.tanh()))


@pytest.mark.slow
def test_it_reads_a_tensor_that_is_a_plain_attribute_at_each_call():
    layer = Routing(prior="IJ")
    del layer.b0
    layer.b0 = torch.zeros(7, 4)
    new, old = fused_pair(layer, layer.example(2))
    new.b0 = old.b0 = torch.randn(7, 4)
    assert_same(new.double(), old.double(), layer.example(3).double())


class Configured(Routing):
    temperature = 1.0

    def __init__(self):
        super().__init__()
        self.config = SimpleNamespace(gain=1.0, epoch=0)

    def reset_parameters(self):
        nn.init.normal_(self.W)

    def forward(self, u, mask=None, rounds=3):
        assert (mask, rounds) == (None, 3)
        return super().forward(u * self.config.gain / self.temperature)


def test_it_raises_on_a_call_that_it_was_not_proven_for():
    layer, x = Configured(), torch.randn(2, 7, 3)
    new = fuse(layer, x)
    new.config.epoch += 1
    assert_close(new(u=x, rounds=3), layer(x))
    with pytest.raises(ValueError, match=r"u has shape \[2, 3, 7\]; expected \[any, 7, 3\]"):
        new(x.mT)
    for arguments in ({"rounds": 5}, {"mask": torch.ones(2, 7)}):
        with pytest.raises(ValueError, match=r"was fused for \{'mask': None, 'rounds': 3\}"):
            new(x, **arguments)
    for owner, name in ((new, "passes"), (new, "temperature"), (new.config, "gain")):
        before = getattr(owner, name)
        setattr(owner, name, 5)
        with pytest.raises(ValueError, match=f"{name} is 5, but this Configured was fused when it was {before}"):
            new(x)
        setattr(owner, name, before)
    with pytest.raises(NotImplementedError, match="cannot draw new weights"):
        new.reset_parameters()


@pytest.mark.slow
def test_the_benchmark_takes_a_users_layer(capsys):
    own_layer.main([f"{__name__}:{layer_and_example.__name__}"])
    *_, row = capsys.readouterr().out.splitlines()
    before, after, speed_up, *rest = (float(cell.strip(" ×")) for cell in row.split("|")[2:-1])
    assert speed_up == pytest.approx(before / after, rel=0.2, abs=0.1) and len(rest) == 3


def layer_and_example():
    return Routing(), torch.randn(2, 7, 3)


def test_fx_and_tracing(pair):
    new, old = (model.eval() for model in pair)
    x = torch.randn(5, 6)
    assert_close(torch.fx.symbolic_trace(new)(x), old(x))
    assert_close(torch.jit.trace(new, x[:2])(x), old(x))


@pytest.mark.slow
def test_compile(pair):
    new, old = (model.eval() for model in pair)
    compiled = torch.compile(new, backend="aot_eager", fullgraph=True, dynamic=True)
    for samples in (2, 5):
        assert_same(compiled, old, torch.randn(samples, 6))


@pytest.mark.slow
def test_compile_with_couplings_that_take_a_gradient():
    new, old = fused_pair(ReturnsMore(), torch.randn(2, 7, 3))
    assert_same(torch.compile(new, backend="aot_eager", fullgraph=True), old, torch.randn(3, 7, 3))


@pytest.mark.slow
def test_onnx_of_a_lone_layer_with_shared_weights_and_more_results(tmp_path):
    new, old = fused_pair(ReturnsMore("NIK KJD NJD", batch_logits=True), x := torch.randn(5, 7, 3))
    path, free = tmp_path / "layer.onnx", {"x": {0: "batch", 1: "capsules"}}
    torch.onnx.export(new, (x[:2, :4],), path, dynamo=False, input_names=["x"], dynamic_axes=free)
    found = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]).run(None, {"x": x.numpy()})
    assert_close([torch.from_numpy(array) for array in found], list(old(x)[:3]))


@pytest.mark.parametrize("dynamo", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_onnx_runtime_gives_the_old_result_on_another_batch(pair, dynamo, tmp_path):
    new, old = (model.eval() for model in pair)
    x, path = torch.randn(5, 6), tmp_path / "model.onnx"
    batch = {"dynamic_shapes": ({0: torch.export.Dim.DYNAMIC},)} if dynamo else {"dynamic_axes": {"x": {0: "batch"}}}
    torch.onnx.export(new, (x[:2],), path, dynamo=dynamo, input_names=["x"], verbose=False, **batch)
    [found] = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]).run(None, {"x": x.numpy()})
    assert_close(torch.from_numpy(found), old(x))
