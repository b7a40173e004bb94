"""Routing algorithms that run on `routing_pass`, each with its operands and its baselines.

An algorithm is written once, on a `Library`. On absacap_kernels it is ours, and on `PLAIN`, which builds every vote, it
is the textbook form. A factored form is the cheapest algebra in plain PyTorch.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

import absacap_kernels
from absacap_kernels import RoutingRule, Votes

from .baselines import squash

Sizes = dict[str, int]


class Sums(NamedTuple):
    sum: Tensor
    mass: Tensor
    variance: Tensor | None


def plain_pass(
    votes: Tensor,
    query: Tensor | None = None,
    prior: Tensor | None = None,
    gate: Tensor | None = None,
    softmax_over: str = "outputs",
    key: str | float = "raw",
    precision: Tensor | None = None,
    variance: bool = False,
    detach: bool = False,
) -> Sums:
    if query is None:
        logits = votes.new_zeros(votes.shape[:3])
    else:
        keys = votes if key == "raw" else F.normalize(votes, dim=3) if isinstance(key, str) else squash(votes, key)
        query = query.unsqueeze(1)
        logits = (
            (keys * query).sum(3) if precision is None else -(precision.unsqueeze(1) * (keys - query).square()).sum(3)
        )
    shares = torch.softmax(logits if prior is None else logits + prior, 1 if softmax_over == "inputs" else 2)
    shares = shares.detach() if detach else shares
    coupling = shares if gate is None else shares * gate.unsqueeze(2)  # [B,I,J]
    s, mass = (coupling.unsqueeze(3) * votes).sum(1), coupling.sum(1)
    if not variance:
        return Sums(s, mass, None)
    deviations = votes - (s / mass.unsqueeze(2)).unsqueeze(1)
    return Sums(s, mass, (coupling.unsqueeze(3) * deviations.square()).sum(1) / mass.unsqueeze(2))


def plain_dense_routing(p: Tensor, weight: Tensor, passes: int, rule: RoutingRule, prior: Tensor | None) -> Tensor:
    votes = PLAIN.dense(p, weight)
    return _agree(PLAIN, votes, passes, prior=prior, softmax_over=rule.softmax_over)


class Library(NamedTuple):
    route: Callable[..., Any]
    dense_routing: Callable[..., Tensor]
    dense: Callable[[Tensor, Tensor], Any]
    tied: Callable[[Tensor, int], Any]
    pose: Callable[[Tensor, Tensor], Any]


PLAIN = Library(
    plain_pass,
    plain_dense_routing,
    lambda p, weight: torch.einsum("bik,jidk->bijd", p, weight),
    lambda x, outputs: x.unsqueeze(2).expand(-1, -1, outputs, -1),
    lambda pose, weight: torch.einsum("birm,ijmc->bijrc", pose, weight).flatten(3),
)


def fused(backend: str) -> Library:
    route = partial(absacap_kernels.routing_pass, backend=backend)
    dense_routing = partial(absacap_kernels.dense_routing, backend=backend)
    return Library(route, dense_routing, Votes.dense, Votes.tied, Votes.pose)


def _agree(library: Library, votes: Any, passes: int, **options: Any) -> Tensor:
    """Sabour et al.'s loop."""
    v = query = squash(library.route(votes, **options).sum, 1)
    for step in range(1, passes):
        v = squash(library.route(votes, query, **options).sum, 1)
        query = query + v if step < passes - 1 else query
    return v


def classic(library: Library, p: Tensor, weight: Tensor, prior: Tensor | None, passes: int, rule: RoutingRule) -> Any:
    return library.dense_routing(p, weight, passes, rule, prior=prior)


def factored_classic(p: Tensor, weight: Tensor, prior: Tensor | None, passes: int, rule: RoutingRule) -> Tensor:
    """The first couplings fold into the weights. A later pass is two matrix products for each output."""
    columns, matrices = p.mT.contiguous(), weight.movedim(3, 1).contiguous()  # [B,K,I], [J,K,I,D]
    first = p.new_zeros(len(weight), 1, p.shape[1]) if prior is None else prior.mT.unsqueeze(1)  # [J,1,I]
    axis = 2 if rule.softmax_over == "inputs" else 0
    folded, matrices = (matrices * first.softmax(axis).unsqueeze(3)).flatten(1, 2), matrices.flatten(1, 2)
    v = query = squash(torch.matmul(columns.flatten(1), folded), 1)
    for _ in range(passes - 1):
        logits = first + (torch.bmm(query, matrices.mT).unflatten(2, columns.shape[1:]) * columns).sum(2)
        v = squash(torch.bmm((logits.softmax(axis).unsqueeze(2) * columns).flatten(2), matrices), 1)
        query = query + v
    return v.transpose(0, 1)


def mind(library: Library, x: Tensor, noise: Tensor, clicked: Tensor, passes: int) -> Tensor:
    """A recommender's interests. The random first logits come as integers, so that they take no gradient."""
    options = {"prior": noise.to(x.dtype) / 64, "gate": clicked.to(x.dtype), "softmax_over": "inputs", "detach": True}
    return _agree(library, library.tied(x, noise.shape[2]), passes, **options)


def factored_mind(x: Tensor, noise: Tensor, clicked: Tensor, passes: int) -> Tensor:
    """Only the last pass is recorded for backward."""
    logits, gate = noise.mT.to(x.dtype) / 64, clicked.unsqueeze(1)
    history = x.detach()
    for _ in range(passes - 1):
        logits = torch.baddbmm(logits, squash(torch.bmm(gate * logits.softmax(2), history), 1), history.mT)
    return squash(torch.bmm(gate * logits.softmax(2), x), 1)


def cosine(library: Library, votes: Tensor, bias: Tensor, passes: int) -> Tensor:
    """As in segmentation: agreement is a cosine, and the sums get a bias."""
    s, query = library.route(votes).sum + bias, None
    for _ in range(passes - 1):
        query = F.normalize(s, dim=2) if query is None else query + F.normalize(s, dim=2)
        s = library.route(votes, query, key="unit").sum + bias
    return squash(s, 1)


def factored_cosine(votes: Tensor, bias: Tensor, passes: int) -> Tensor:
    """Samples go last, where they fill the vectors, and the votes are measured once."""
    u, bias = votes.movedim(0, 3).contiguous(), bias.unsqueeze(2)  # [I,J,D,B]
    inverse_lengths = torch.rsqrt((u * u).sum(2))
    s = u.sum(0) / votes.shape[2] + bias
    query = torch.zeros_like(s)
    for _ in range(passes - 1):
        query = query + s * torch.rsqrt((s * s).sum(1, keepdim=True))
        coupling = torch.softmax(inverse_lengths * (query * u).sum(2), 1)
        s = (u * coupling.unsqueeze(2)).sum(0) + bias
    return squash(s.movedim(2, 0), 1)


def em(
    library: Library, pose: Tensor, weight: Tensor, gate: Tensor, beta_u: Tensor, beta_a: Tensor, passes: int
) -> Tensor:
    """Hinton et al. 2018. Each output's mean, and then its activation: [B,J,D+1]."""
    votes = library.pose(pose, weight)
    mean = precision = prior = None
    for _ in range(passes):
        found = library.route(votes, mean, prior=prior, gate=gate, precision=precision, variance=True)
        mean, variance = found.sum / found.mass.unsqueeze(2), found.variance + 0.01
        log_volume = 0.5 * torch.log(variance).sum(2)
        logit = (beta_a - (mean.shape[2] * beta_u + log_volume) * found.mass) / 100
        precision, prior = 0.5 / variance, (F.logsigmoid(logit) - log_volume).unsqueeze(1)
    assert mean is not None
    return torch.cat([mean, torch.sigmoid(logit).unsqueeze(2)], 2)


def _normalized(s: Tensor) -> Tensor:
    return F.layer_norm(s, s.shape[2:])


def inverted(library: Library, pose: Tensor, weight: Tensor, passes: int) -> Tensor:
    """Inverted dot-product attention, Tsai et al. 2020."""
    votes = library.pose(pose, weight)
    v = _normalized(library.route(votes).sum)
    for _ in range(passes - 1):
        v = _normalized(library.route(votes, v * v.shape[2] ** -0.5).sum)
    return v


def factored_inverted(pose: Tensor, weight: Tensor, passes: int) -> Tensor:
    """Contractions of three tensors, in the order that einsum finds."""
    v = _normalized(torch.einsum("birm,ijmc->bjrc", pose, weight).flatten(2) / weight.shape[1])
    for _ in range(passes - 1):
        query = (v * v.shape[2] ** -0.5).unflatten(2, (pose.shape[2], -1))
        coupling = torch.einsum("birm,bjrc,ijmc->bij", pose, query, weight).softmax(2)
        v = _normalized(torch.einsum("bij,birm,ijmc->bjrc", coupling, pose, weight).flatten(2))
    return v


def kde(library: Library, p: Tensor, weight: Tensor, passes: int) -> Tensor:
    """Zhao et al. 2019. Logits lose each pass's squared distance, which adds up to one distance from the mean."""
    votes = library.dense(p, weight)
    outputs = [squash(library.route(votes).sum)]
    for count in range(1, passes):
        earlier = torch.stack(outputs)
        centre = earlier.mean(0)
        prior = -(earlier - centre).square().sum((0, 3)).unsqueeze(1)
        found = library.route(votes, centre, prior=prior, key=0.5, precision=torch.full_like(centre, count))
        outputs.append(squash(found.sum))
    return outputs[-1]


def _noise(size: Sizes, axes: str) -> Tensor:
    return torch.randn([size[axis] for axis in axes])


def _gain(size: Sizes) -> float:
    """Gives the sums a length near 1."""
    return float(size["J"] / (size["I"] * size["D"]) ** 0.5)


def _dense_operands(size: Sizes) -> dict[str, Any]:
    return {"p": squash(_noise(size, "BIK")), "weight": _gain(size) * _noise(size, "JIDK")}


def _over_inputs_operands(size: Sizes) -> dict[str, Any]:
    return _dense_operands(size) | {"prior": None, "rule": RoutingRule(softmax_over="inputs")}


def _prior_operands(size: Sizes) -> dict[str, Any]:
    return _dense_operands(size) | {"prior": _noise(size, "IJ"), "rule": RoutingRule()}


def _mind_operands(size: Sizes) -> dict[str, Any]:
    clicked = torch.arange(size["I"]) < torch.randint(max(1, size["I"] // 4), size["I"] + 1, (size["B"], 1))
    return {"x": 0.5 * _noise(size, "BID"), "noise": (64 * _noise(size, "BIJ")).int(), "clicked": clicked}


def _cosine_operands(size: Sizes) -> dict[str, Any]:
    return {"votes": _gain(size) * _noise(size, "BIJD"), "bias": 0.1 * _noise(size, "JD")}


def _pose_operands(size: Sizes) -> dict[str, Any]:
    return {"pose": _noise(size, "BIaa"), "weight": _noise(size, "IJaa") * size["a"] ** -0.5}


def _em_operands(size: Sizes) -> dict[str, Any]:
    costs = {"beta_u": _noise(size, "J"), "beta_a": _noise(size, "J")}
    return _pose_operands(size) | {"gate": torch.rand(size["B"], size["I"])} | costs


@dataclass(frozen=True)
class Algorithm:
    """`products` counts the multiply-adds of forward + backward for each number of the votes, making them apart.

    It is a pair: for the first pass, and for each later one.
    """

    run: Callable[..., Tensor]
    operands: Callable[[Sizes], dict[str, Any]]
    products: tuple[int, int]
    factored: Callable[..., Tensor] | None = None
    extra_results: int = 0  # beyond the D numbers of each output


ALGORITHMS = {
    "over-inputs": Algorithm(classic, _over_inputs_operands, (0, 6), factored_classic),
    "prior": Algorithm(classic, _prior_operands, (0, 6), factored_classic),
    "mind": Algorithm(mind, _mind_operands, (2, 2), factored_mind),
    "cosine": Algorithm(cosine, _cosine_operands, (2, 6), factored_cosine),
    "em": Algorithm(em, _em_operands, (6, 12), extra_results=1),
    "inverted": Algorithm(inverted, _pose_operands, (0, 6), factored_inverted),
    "kde": Algorithm(kde, _dense_operands, (0, 6)),
}
