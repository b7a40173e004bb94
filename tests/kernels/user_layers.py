"""Capsule layers as users write them, in plain PyTorch, for the tests of `fuse`."""

import copy

import pytest
import torch
from torch import nn

from absacap_kernels import fuse

from ..support.driver import error, threads

SIZES = {"I": 7, "K": 3, "J": 4, "D": 5}


@pytest.fixture(autouse=True)
def seeded():
    """For the modules that import it."""
    torch.manual_seed(0)
    with threads(1):
        yield


def lengths(s, dim=-1):
    return s.norm(dim=dim, keepdim=True)


def sabour(s):
    return s * lengths(s) / (1 + lengths(s) ** 2)


def unit(s):
    return s / lengths(s)


def raw(s):
    return s


class Routing(nn.Module):
    """Sabour's layer by default. A layout names its axes in order, and "1" adds an axis of size 1."""

    def __init__(
        self,
        layouts="NIK JIDK NJD",
        sizes=SIZES,
        *,
        passes=3,
        over="J",
        accumulate=True,
        probe=sabour,
        activation=sabour,
        detach=False,
        batch_logits=False,
        prior=None,
        bias=None,
    ):
        super().__init__()
        self.takes, self.keeps, self.returns = layouts.split()
        self.sizes, self.passes, self.over, self.accumulate = sizes | {"1": 1}, passes, over, accumulate
        self.probe, self.activation, self.detach, self.batch_logits = probe, activation, detach, batch_logits
        self.prior_axes, self.bias_axes = prior, bias
        for name, axes in {"W": self.keeps, "b0": prior, "shift": bias}.items():
            if axes:  # as small as fresh weights often are
                setattr(self, name, nn.Parameter(0.01 * torch.randn([self.sizes[axis] for axis in axes])))

    def example(self, samples, **sizes):
        return torch.randn([(self.sizes | {"N": samples} | sizes)[axis] for axis in self.takes])

    def votes(self, p):
        weight = arranged(self.W, self.keeps, "JIDK" if "I" in self.keeps else "J1DK")
        return (weight.transpose(0, 1) @ arranged(p, self.takes, "NI1K1"))[..., 0]

    def couplings(self, logits):
        return logits.softmax("NIJ".index(self.over))

    def route(self, votes):
        logits = torch.zeros(votes.shape[:3], dtype=votes.dtype)
        if self.prior_axes:
            logits = logits + arranged(self.b0, self.prior_axes, "IJ")
        for _ in range(self.passes):
            c = self.couplings(logits.detach() if self.detach else logits)
            s = (c[..., None] * votes).sum(1)
            if self.bias_axes:
                s = s + arranged(self.shift, self.bias_axes, "JD")
            agreement = (votes * self.probe(s)[:, None]).sum(3)
            if self.batch_logits:
                agreement = agreement.mean(0, keepdim=True).expand_as(agreement)
            logits = logits + agreement if self.accumulate else agreement
        return self.activation(s), c

    def forward(self, p):
        return arranged(self.route(self.votes(p))[0], "NJD", self.returns)


def arranged(tensor, axes, wanted):
    named = axes.replace("1", "")
    tensor = tensor.reshape([size for axis, size in zip(axes, tensor.shape, strict=True) if axis != "1"])
    tensor = tensor.permute([named.index(axis) for axis in wanted if axis in named])
    return tensor[tuple(slice(None) if axis in named else None for axis in wanted)]


class Classifier(nn.Module):
    """A model around a routing layer: [N,6] -> [N,J]."""

    def __init__(self, routing=None):
        super().__init__()
        self.features = nn.Sequential(nn.Linear(6, 21), nn.BatchNorm1d(21), nn.Dropout(0.1))
        self.capsules = routing or Routing()

    def forward(self, x):
        return self.capsules(self.features(x).view(-1, 7, 3)).norm(dim=-1)


def train_up(module, scale=1.0):
    """Gives it weights under which routing matters, as after training."""
    generator = torch.Generator().manual_seed(1)
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.copy_(scale * 0.4 * torch.randn(parameter.shape, generator=generator))
    return module


def outputs_and_gradients(module, x, *others):
    torch.manual_seed(2)  # for dropout
    x = x.clone().requires_grad_()
    returned = module(x, *others)
    results = returned if isinstance(returned, tuple | list) else [returned]
    results = [r for r in (returned.values() if isinstance(returned, dict) else results) if r is not None]
    loss = sum((result * torch.randn(result.shape)).sum() for result in results if result.requires_grad)
    return [*results, *torch.autograd.grad(loss, [x, *module.parameters()], materialize_grads=True)]


def assert_same(new, old, x, *others, bound=2e-5):
    pairs = zip(outputs_and_gradients(new, x, *others), outputs_and_gradients(old, x, *others), strict=True)
    for got, want in pairs:
        assert (got.shape, got.dtype, got.requires_grad) == (want.shape, want.dtype, want.requires_grad)
        assert torch.allclose(got, want, 0, 1e-30) or error(got.detach(), want.detach().double()) < bound


def fused_pair(module, *example):
    """The fused module and a copy of the original. Both get their large weights only after `fuse`."""
    old = copy.deepcopy(module)
    return train_up(fuse(module, *example)), train_up(old)
