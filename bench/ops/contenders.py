"""The implementations that compete on a case."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

import absacap_kernels

from . import baselines
from .cases import Case
from .inputs import Arguments

OURS = "ours"
COMPILED = "+compile"
Contender = Callable[..., Tensor]


@dataclass(frozen=True)
class Settings:
    device: str = "cpu"
    dtype: torch.dtype = torch.float32
    backend: str = "auto"
    compile: bool = True
    memory: bool = True
    rounds: int = 7


def contender_names(case: Case, settings: Settings) -> list[str]:
    rivals = [name for name in case.rivals if name != "factored" or case.op in baselines.FACTORED]
    compiled = [name + COMPILED for name in rivals if settings.compile and name != "reference"]
    return [OURS, *rivals, *compiled]


def build(name: str, case: Case, settings: Settings) -> Contender:
    if name.endswith(COMPILED):
        return torch.compile(build(name.removesuffix(COMPILED), case, settings), dynamic=False, fullgraph=True)
    if name in (OURS, "reference"):
        return partial(getattr(absacap_kernels, case.op), backend=settings.backend if name == OURS else name)
    return (baselines.TEXTBOOK if name == "textbook" else baselines.FACTORED)[case.op]


def estimate_bytes(name: str, case: Case, dtype: torch.dtype) -> int:
    """A generous guess at a routing baseline's peak memory, from its largest intermediate."""
    if name == OURS or not case.routes:
        return 0
    size = case.sizes
    width = size["D"]
    if name.startswith("factored"):
        width = size["K"] if case.op == "dense_routing" else 1
    itemsize = 4 if name == "reference" else dtype.itemsize
    return size["B"] * size["I"] * size["J"] * (width + 2) * itemsize * (case.iterations + 3)


def leaves_of(arguments: Arguments) -> dict[str, Tensor]:
    return {name: x for name, x in arguments.items() if isinstance(x, Tensor) and x.requires_grad}


def training_step(contender: Contender, arguments: Arguments, upstream: Tensor) -> Callable[[], tuple[Tensor, ...]]:
    """Forward + backward. The call returns the result, then one gradient per leaf."""
    leaves = tuple(leaves_of(arguments).values())

    def step() -> tuple[Tensor, ...]:
        result = contender(**arguments)
        return result.detach(), *torch.autograd.grad(result, leaves, upstream)

    return step
