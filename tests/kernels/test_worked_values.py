"""Results worked out apart from any of this code. They pin the oracle as well as the back ends."""

import math
from functools import partial

import pytest
import torch

from ..support import oracle
from ..support.cases import find
from ..support.driver import FLOAT32, serves
from ..support.operands import public_function
from ..support.targets import TARGETS

# [1, I=3, J=2, D=2]
VOTES = [[[[1.0, 0.0], [0.0, 1.0]], [[1.0, 0.0], [0.0, -1.0]], [[1.0, 0.0], [0.0, 2.0]]]]


def everywhere(op):
    case = find(op, "ragged" if op in ("local_context_mask", "prediction_vectors") else "defaults")
    rows = [pytest.param(t, False, id=t.name, marks=t.marks) for t in TARGETS if serves(t, case, *FLOAT32)]
    rows.append(pytest.param(TARGETS[0], True, id="oracle"))
    return pytest.mark.parametrize(("target", "use_oracle"), rows, indirect=["target"])


@pytest.fixture
def call(target, use_oracle):
    """Calls an op by name, with lists as its tensors."""

    def call(op, *lists, **options):
        function = getattr(oracle, op) if use_oracle else partial(public_function(op), backend=target.backend)
        options |= {name: torch.tensor(x, device=target.device) for name, x in options.items() if type(x) is list}
        return function(*(torch.tensor(values, device=target.device) for values in lists), **options).cpu()

    return call


def five_places(values):
    return pytest.approx(values, abs=6e-6)


@everywhere("squash")
def test_squash(call):
    assert call("squash", [3.0, 4.0]).tolist() == five_places([0.58824, 0.78431])
    assert call("squash", [3.0, 4.0], c=1).tolist() == five_places([0.57692, 0.76923])


@everywhere("prediction_vectors")
def test_prediction_vectors(call):
    u_hat = call("prediction_vectors", [[[1.0, 2.0]]], [[[1.0, 2.0], [3.0, 4.0]]], [[[1.0], [0.0]], [[1.0], [-2.0]]])
    assert u_hat.tolist() == [[[[7.0], [-13.0]]]]


@everywhere("dynamic_routing")
@pytest.mark.parametrize(
    ("rule", "lengths"), [("abascap", [0.86633, 0.87863]), ("sabour", [0.76409, 0.75695]), ("unit", [0.84480, 0.87167])]
)
def test_dynamic_routing(call, rule, lengths):
    assert call("dynamic_routing", VOTES, rule=rule).norm(dim=2)[0].tolist() == five_places(lengths)


@everywhere("dual_routing")
def test_dual_routing_defaults_to_abascap(call):
    w_out = torch.tensor(VOTES)[0].transpose(0, 1).tolist()  # q_i is the ith unit vector, which picks vote i
    v = call("dual_routing", [[[1.0]] * 3], torch.eye(3)[:, None].tolist(), w_out)
    assert v.norm(dim=2)[0].tolist() == five_places([0.86633, 0.87863])


@everywhere("dense_routing")
def test_dense_routing_defaults_to_sabour(call):
    v = call("dense_routing", [[[1.0]] * 3], torch.tensor(VOTES).permute(2, 1, 3, 0).tolist())
    assert v.norm(dim=2)[0].tolist() == five_places([0.76409, 0.75695])


@everywhere("local_context_mask")
def test_local_context_mask(call):
    kept = call("local_context_mask", [[[1.0]] * 10], [4], [2], window=2)
    assert kept.flatten().tolist() == [0, 0, 0, 1, 1, 1, 1, 0, 0, 0]


@everywhere("guided_routing")
def test_guided_routing(call):
    """Unit vectors squash to length 1/2. Then u = (3/4, 1/4), and w is (1/2, 1/2) and (1/4, 3/4)."""
    x, logit = [[[1.0, 0.0], [0.0, 1.0], [5.0, 5.0]]], 4 * math.log(3)
    w_aspect, w_guide = [[0.0, logit], [0.0, 0.0]], [[0.0, 0.0], [logit, 0.0]]
    arguments = x, [[0.0, 1.0]], [[0.0, 1.0], [1.0, 0.0]], w_aspect, w_guide, 32.0, [[True, True, False]]
    v = call("guided_routing", *arguments, keep=[[[0.5, 4.0], [0.0, 1.0]]])  # sums (6, 1) and (6, 3) before keep
    assert v.flatten().tolist() == five_places([15 / 26, 20 / 26, 0, 9 / 10])


@everywhere("pooled_attention")
def test_pooled_attention(call):
    """The logits are (ln 3, 0, 0) and (-ln 3, 0, 0), and the last query and key are padding."""
    q, k = [[[[x * math.log(3) / 2] * 4 for x in (1, -1, 9)]]], [[[[x] * 4 for x in (1.0, 0.0, 0.0, 9.0)]]]
    v = [[[[35.0, -35.0, 0.0, 0.0], [0.0, 0.0, 35.0, 0.0], [0.0, 0.0, 0.0, 35.0], [99.0] * 4]]]
    assert call("pooled_attention", q, k, v, [2], [3]).flatten().tolist() == pytest.approx([21, -5, 15, 15])
    windowed = call("pooled_attention", q, k, v, [2], [3], start=[0], length=[1], window=1)
    assert windowed.flatten().tolist() == pytest.approx([21, -5, 15, 0])  # the zeroed key keeps its weight


@everywhere("margin_loss")
def test_margin_loss(call):
    assert call("margin_loss", [[[0.6, 0.0], [0.3, -0.4], [0.0, 0.1]]], [0]).item() == five_places(0.085)
