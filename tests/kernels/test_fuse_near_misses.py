"""`fuse` never returns a layer that computes something else."""

import logging
import random

import pytest
import torch
from torch import nn
from torch.nn.functional import dropout, pad

from absacap_kernels import MarginLoss, fuse

from .user_layers import (
    Classifier,
    Routing,
    lengths,
    sabour,
    seeded,  # noqa: F401
)


def variant(layouts="NIK JIDK NJD", *, add=None, logits=None, couplings=None, votes=None, result=None, **options):
    """Sabour's layer, with functions of (layer, tensor) put in at these places."""

    def through(function, layer, tensor):
        return function(layer, tensor) if function else tensor

    class Variant(Routing):
        def votes(self, p):
            return through(votes, self, super().votes(p))

        def couplings(self, b):
            return through(couplings, self, super().couplings(through(logits, self, b)))

        def forward(self, p):
            return through(result, self, super().forward(p))

    layer = Variant(layouts, **options)
    if add:
        add(layer)
    return layer


def _counts_calls(layer, v):
    layer.calls += 1
    return v


def _remembers(layer, v):
    layer.last = v
    return v


def _clips_gradients(layer, v):
    if v.requires_grad:
        v.register_hook(lambda grad: grad.clamp(-1e3, 1e3))
    return v


def _epsilon_of_the_dtype(s):
    return s / (lengths(s) ** 2 + torch.finfo(s.dtype).eps).sqrt()


def _with(**attributes):
    return lambda layer: [setattr(layer, name, value) for name, value in attributes.items()]


class Leaky(Routing):
    def couplings(self, logits):
        return pad(logits, (0, 1)).softmax(2)[..., :-1]


class TakesAMask(Routing):
    def forward(self, p, mask):
        return super().forward(p * mask[..., None])


# name: (the layer, what the message says)
NEAR_MISSES = {
    "dropout": (lambda: variant(votes=lambda m, u: dropout(u, 0.1, m.training)).eval(), "random numbers in training"),
    "leaky-softmax": (Leaky, "off by"),
    "clamped-logits": (lambda: variant(logits=lambda m, b: b.clamp(-50, 50)), "on large weights"),
    "hard-in-training": (lambda: variant(logits=lambda m, b: b * (1 + m.training)).eval(), "in training"),
    "large-batches": (lambda: variant(logits=lambda m, b: b * (len(b) < 500)), "other steps when axis 0"),
    "count-of-calls": (lambda: variant(add=_with(calls=0), result=_counts_calls), "changes `calls`"),
    "learned-temperature": (
        lambda: variant(add=_with(t=nn.Parameter(torch.ones(1))), logits=lambda m, b: b * m.t),
        "off by",
    ),
    "half-detached": (lambda: variant(probe=lambda s: sabour(s).detach()), "in the gradient of"),
    "extra-output": (lambda: variant(result=lambda m, v: (v, v.mean())), "result 2"),
}
MORE_NEAR_MISSES = {
    "faint-noise": (lambda: variant(logits=lambda m, b: b + 1e-12 * torch.randn_like(b)), "random numbers"),
    "rare-noise": (lambda: variant(result=lambda m, v: -v if random.random() < 1e-9 else v), "random numbers"),
    "temperature": (lambda: variant(logits=lambda m, b: b * 1.01), "off by"),
    "floor-on-couplings": (lambda: variant(couplings=lambda m, c: c.clamp(min=1e-4)), "off by"),
    "clamped-votes": (lambda: variant(votes=lambda m, u: u.clamp(-1e4, 1e4)), "on large inputs"),
    "clamped-result": (lambda: variant(result=lambda m, v: v.clamp(max=0.8)), "off by"),
    "one-sample": (lambda: variant(logits=lambda m, b: b * (len(b) > 1)), r"shape \[1, 7, 3\]"),
    "mean-over-batch": (lambda: variant(logits=lambda m, b: b * 2 / len(b)), r"shape \[3, 7, 3\]"),
    "long-inputs-cut": (lambda: variant("NIK JDK NJD", votes=lambda m, u: u[:, :512]), "other steps when axis 1"),
    "padding-filled": (
        lambda: variant(votes=lambda m, u: u + (u == 0).all(3, keepdim=True)),
        "capsules are 0",
    ),
    "early-stop": (lambda: variant(logits=lambda m, b: b * 0 if b.abs().max() > 1e12 else b), "values in Python"),
    "kept-output": (lambda: variant(result=_remembers), "changes `last`"),
    "gradient-hook": (lambda: variant(result=_clips_gradients), "hook on a gradient"),
    "pruning-mask": (
        lambda: variant(
            add=lambda m: m.register_buffer("kept", torch.ones(7, 4, dtype=torch.bool)),
            couplings=lambda m, c: c * m.kept,
        ),
        "holds `kept`",
    ),
    "mask-in-an-attribute": (
        lambda: variant(add=_with(kept=torch.ones(7, 4)), couplings=lambda m, c: c * m.kept),
        "off",
    ),
    "its-own-batch-size": (
        lambda: variant(add=_with(batch_size=24), logits=lambda m, b: b * (len(b) != m.batch_size)),
        "has size 24",
    ),
    "epsilon-of-the-dtype": (
        lambda: Routing(probe=_epsilon_of_the_dtype, activation=_epsilon_of_the_dtype),
        "on the example",
    ),
    "unknown-epsilon": (
        lambda: Routing(probe=lambda s: sabour(s + 1e-8), activation=lambda s: sabour(s + 1e-8)),
        "off",
    ),
    "weight-norm": (lambda: nn.utils.parametrizations.weight_norm(Routing(), "W"), "fused"),
}


@pytest.mark.parametrize(
    "name", [*NEAR_MISSES, *(pytest.param(name, marks=pytest.mark.slow) for name in MORE_NEAR_MISSES)]
)
def test_a_near_miss_is_refused(name):
    build, reason = (NEAR_MISSES | MORE_NEAR_MISSES)[name]
    layer = build()
    with pytest.raises(ValueError, match=reason):
        fuse(layer, layer.example(2))


def test_the_error_names_the_nearest_candidate_and_its_distance():
    layer = variant(over="I", passes=4, logits=lambda m, b: b * 0.98)
    with pytest.raises(ValueError, match="nothing in Variant can be fused") as caught:
        fuse(layer, layer.example(2))
    nearest, distance = str(caught.value).split("The nearest candidate is ")[1].split(", which is off by ")
    assert nearest.startswith(
        "CapsuleRouting(7, 3, 4, 5, 4, transform='dense', rule=RoutingRule(softmax_over='inputs'))"
    )
    assert 1e-4 < float(distance.split()[0]) < 0.05


def test_a_layer_that_writes_to_its_weights_writes_only_to_a_copys():
    layer = variant(result=lambda m, v: (m.W.data.mul_(1 + 1e-9), v)[1]).double()
    before = layer.W.detach().clone()
    with pytest.raises(ValueError, match="changes its W in place"):
        fuse(layer, layer.example(2).double())
    assert torch.equal(layer.W, before)


def test_a_second_tensor_is_refused_even_if_the_example_hides_its_effect():
    layer = TakesAMask()
    with pytest.raises(ValueError, match="it also takes `mask`"):
        fuse(layer, layer.example(2), torch.ones(2, 7))


class UsesAMethod(Classifier):
    def forward(self, x):
        return super().forward(x) + self.capsules.couplings(x[:, None, :4])[:, 0]


class KeepsAList(Classifier):
    def __init__(self):
        super().__init__()
        self.steps = [self.capsules]

    def forward(self, x):
        return self.steps[0](self.features(x).view(-1, 7, 3))


class LooksAtTheClass(Classifier):
    def forward(self, x):
        return super().forward(x) * (2 if isinstance(self.capsules, Routing) else 1)


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (UsesAMethod, "no attribute 'couplings'"),
        pytest.param(KeepsAList, "another reference", marks=pytest.mark.slow),
        pytest.param(LooksAtTheClass, "output is not the same", marks=pytest.mark.slow),
    ],
)
def test_a_model_that_needs_the_old_layer_keeps_it(model, reason):
    model = model()
    with pytest.raises(ValueError, match=reason):
        fuse(model, torch.randn(2, 6))
    assert type(model.capsules) is Routing


def test_a_layer_that_is_left_among_fused_ones_is_a_warning(caplog):
    model = nn.Sequential(Routing(), Leaky(sizes={"I": 4, "K": 5, "J": 2, "D": 3}))
    assert fuse(model, torch.randn(2, 7, 3)) is model
    assert [type(layer).__name__ for layer in model] == ["FusedRouting", "Leaky"]
    [(_, level, line)] = caplog.record_tuples
    assert level == logging.WARNING and line.startswith("left `1` (Leaky): no rule computes the same. The nearest")


def test_a_model_without_routing_raises():
    model = Classifier(nn.Linear(3, 4))
    model.loss = MarginLoss()
    with pytest.raises(ValueError, match=r"nothing in Classifier can be fused\. No candidate is near"):
        fuse(model, torch.randn(2, 6))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((Routing, torch.zeros(2, 7, 3)), TypeError, "module is a type; expected an instance"),
        ((Routing(),), TypeError, "example_inputs is empty"),
        ((Routing(), torch.zeros(2, 7, 3, device="meta")), ValueError, "meta device"),
        ((Routing(), torch.zeros(2, 6, 3)), ValueError, "does not run on example_inputs: RuntimeError"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        fuse(*arguments)
