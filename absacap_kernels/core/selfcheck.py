"""Checks a fused back end against the reference on small inputs, forward and backward."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from .. import (
    dense_routing,
    dual_routing,
    dynamic_routing,
    guided_routing,
    local_context_mask,
    margin_loss,
    pooled_attention,
    prediction_vectors,
    squash,
)
from ..rules import RULES
from .comparison import TOLERANCES, worst_error

Call = tuple[Callable[..., Tensor], dict[str, Any]]


@dataclass
class Findings:
    """Each op is in exactly one of these, the last two with the reason."""

    passed: set[str] = field(default_factory=set)
    refused: dict[str, str] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)


def check_backend(backend: str, device: str) -> Findings:
    findings = Findings()
    for dtype, tolerance in TOLERANCES.items():
        for op, arguments in _calls():
            try:
                error = worst_error(op, arguments, backend, device, dtype)
            except Exception as exception:  # a broken kernel may raise anything, and the other checks must still run
                refusal = f"backend={backend!r} cannot serve {op.__name__}: "
                if str(exception).startswith(refusal):
                    findings.refused.setdefault(op.__name__, str(exception).removeprefix(refusal))
                else:
                    findings.failed.setdefault(op.__name__, f"{type(exception).__name__} in {dtype}: {exception}")
            else:
                if error <= tolerance:
                    findings.passed.add(op.__name__)
                else:
                    findings.failed.setdefault(op.__name__, f"error {error:.1e} in {dtype}; allowed {tolerance:.0e}")
    findings.passed -= findings.failed.keys()
    for name in (*findings.passed, *findings.failed):
        findings.refused.pop(name, None)
    return findings


def _calls() -> Iterator[Call]:
    """Every op, at sizes that fill one vector register and leave a remainder."""
    generator = torch.Generator().manual_seed(0)

    def noise(*shape: int) -> Tensor:
        return 0.3 * torch.randn(shape, generator=generator)

    p, w_in, w_out = noise(3, 19, 6), noise(19, 6, 9), noise(4, 9, 17)
    lengths, start, length = torch.tensor([[19, 11, 2], [16, 7, 0], [3, 2, 1]])
    mask = torch.arange(19) < lengths[:, None]
    yield squash, {"x": p}
    yield prediction_vectors, {"p": p, "w_in": w_in, "w_out": w_out}
    for rule in RULES:
        routing = {"rule": rule, "mask": None if rule == "abascap" else mask}
        yield dynamic_routing, {"u_hat": noise(3, 19, 4, 17), **routing}
        yield dual_routing, {"p": p, "w_in": w_in, "w_out": w_out, **routing}
        yield dense_routing, {"p": p, "weight": noise(4, 19, 17, 6), **routing}
    yield dual_routing, {"p": p, "w_in": None, "w_out": noise(4, 6, 17)}
    yield local_context_mask, {"x": p, "start": start, "length": length, "window": 2}
    yield margin_loss, {"v": noise(3, 4, 5), "target": torch.tensor([2, 0, 3])}
    keys = {"aspect": noise(3, 17), "guide": noise(4, 17), "w_aspect": 9 * noise(17, 17), "w_guide": 9 * noise(17, 17)}
    yield (
        guided_routing,
        {"x": noise(3, 19, 17), **keys, "scale": torch.tensor(9.0), "mask": mask, "keep": 1 + noise(3, 4, 17)},
    )

    # Each query has its own key, and each channel one large value, so that rounding cannot change a winner.
    k, v = 15 * torch.eye(19, 17) + noise(3, 2, 19, 17), 3 * torch.eye(19, 17) + noise(3, 2, 19, 17)
    attention = {"q": k / 10, "k": k, "v": v, "q_lengths": lengths, "k_lengths": lengths}
    yield pooled_attention, attention
    yield pooled_attention, attention | {"context": (start, length, 2)}
