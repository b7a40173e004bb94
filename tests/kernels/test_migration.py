"""Runs the code blocks of docs/migration.md against stand-ins for the layers that they replace."""

import copy
import re
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.testing import assert_close

BATCH, INPUTS, IN_DIM, OUTPUTS, OUT_DIM = 4, 7, 5, 3, 6
PAGE = (Path(__file__).parents[2] / "docs" / "migration.md").read_text(encoding="utf-8")
PREAMBLE, *SECTIONS = PAGE.split("\n## ")


def code_of(text):
    return "\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL))


RECIPES = {section.partition("\n")[0]: code_of(PREAMBLE) + code_of(section) for section in SECTIONS}


def follow(recipe, old, p):
    names = {"old": old, "p": p}
    exec(RECIPES[recipe], names)
    return names["new"], names["v"]


def weights(*shape):
    return nn.Parameter(0.5 * torch.randn(shape))


def agree(votes, passes, softmax_axis, logits=0.0, constant_couplings=False, share_logits=False):
    """Sabour et al.'s procedure on votes [B,J,I,D], with each layer's departures from it."""
    logits = logits + torch.zeros(votes.shape[:3])
    for _ in range(passes):
        coupling = (logits.detach() if constant_couplings else logits).softmax(softmax_axis)
        total = torch.einsum("bji,bjid->bjd", coupling, votes)
        square = total.square().sum(2, keepdim=True)
        capsules = square / (1 + square) * total / square.sqrt()
        agreement = torch.einsum("bjid,bjd->bji", votes, capsules)
        logits = logits + (agreement.mean(0) if share_logits else agreement)
    return capsules, coupling


class XifengGuo(nn.Module):
    def __init__(self):
        super().__init__()
        self.routings, self.weight = 4, weights(OUTPUTS, INPUTS, OUT_DIM, IN_DIM)

    def forward(self, p):
        return agree(torch.einsum("jidk,bik->bjid", self.weight, p), self.routings, 1, constant_couplings=True)[0]


class GramAI(nn.Module):
    def __init__(self):
        super().__init__()
        self.num_iterations, self.route_weights = 4, weights(OUTPUTS, INPUTS, IN_DIM, OUT_DIM)

    def forward(self, p):
        capsules, _ = agree(torch.einsum("jikd,bik->bjid", self.route_weights, p), self.num_iterations, 2)
        return torch.stack(capsules.unbind(1)).view(OUTPUTS, len(p), 1, 1, OUT_DIM)


class Adambielski(nn.Module):
    def __init__(self):
        super().__init__()
        self.input_dim, self.output_dim, self.weights = IN_DIM, OUT_DIM, weights(INPUTS, IN_DIM, OUTPUTS * OUT_DIM)
        self.routing_module = nn.Module()
        self.routing_module.n_iterations, self.routing_module.b = 3, weights(INPUTS, OUTPUTS)

    def forward(self, p):
        votes = torch.einsum("ikn,bik->bin", self.weights, p).unflatten(2, (OUTPUTS, OUT_DIM)).transpose(1, 2)
        return agree(votes, 1 + self.routing_module.n_iterations, 1, logits=self.routing_module.b.T)[0]


class Leftthomas(nn.Module):
    def __init__(self, share_weight):
        super().__init__()
        self.share_weight, self.num_iterations = share_weight, 4
        self.weight = weights(OUTPUTS, OUT_DIM, IN_DIM) if share_weight else weights(OUTPUTS, INPUTS, OUT_DIM, IN_DIM)

    def forward(self, p):
        votes = torch.einsum("jdk,bik->bjid" if self.share_weight else "jidk,bik->bjid", self.weight, p)
        return agree(votes, self.num_iterations, 1)


class BatchAveraging(nn.Module):
    def __init__(self):
        super().__init__()
        self.W = weights(1, INPUTS, OUTPUTS, OUT_DIM, IN_DIM)

    def forward(self, p):
        return agree(torch.einsum("xijdk,bik->bjid", self.W, p), 3, 2, share_logits=True)[0].unsqueeze(3)


CASES = [
    ("XifengGuo", XifengGuo, BATCH),
    ("gram-ai", GramAI, BATCH),
    ("adambielski", Adambielski, BATCH),
    ("leftthomas", lambda: Leftthomas(share_weight=False), BATCH),
    ("leftthomas", lambda: Leftthomas(share_weight=True), BATCH),
    ("higgsfield and cedrickchee", BatchAveraging, 1),
]


def test_every_recipe_has_a_stand_in():
    assert set(RECIPES) == {recipe for recipe, _, _ in CASES}


@pytest.mark.parametrize(("recipe", "build", "batch"), CASES)
def test_recipe_keeps_outputs_and_gradients(recipe, build, batch):
    torch.manual_seed(0)
    old, p = build(), torch.randn(batch, INPUTS, IN_DIM, requires_grad=True)
    new, got = follow(recipe, old, p)
    want = old(p)
    assert_close(got, want, rtol=1e-4, atol=1e-5)

    got, want = (v[0] if isinstance(v, tuple) else v for v in (got, want))
    grad = torch.randn_like(want)
    _, *kept = old.parameters()  # the weight is converted; a prior stays in use
    got_p, got_weight, *got_kept = torch.autograd.grad(got, [p, new.weight, *kept], grad)
    want_p, want_weight, *want_kept = torch.autograd.grad(want, [p, *old.parameters()], grad)
    # A conversion only moves numbers, so it also puts the old weight's gradient in the new layout.
    holder = copy.deepcopy(old)
    next(holder.parameters()).data = want_weight.contiguous()
    converted, _ = follow(recipe, holder, p)
    assert_close([got_p, got_weight, *got_kept], [want_p, converted.weight.data, *want_kept], rtol=1e-3, atol=1e-4)


def test_batch_averaging_is_not_reproduced():
    torch.manual_seed(0)
    old, p = BatchAveraging(), torch.randn(BATCH, INPUTS, IN_DIM)
    _, got = follow("higgsfield and cedrickchee", old, p)
    assert_close(got, torch.cat([old(sample) for sample in p.split(1)]), rtol=1e-4, atol=1e-5)
    assert (got - old(p)).abs().max() > 0.05
