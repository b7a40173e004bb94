"""Decides about one layer: its replacement, or the reasons why it has none."""

import math
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import islice

import torch
from torch import nn

from . import shapes
from .calls import Call
from .formula import Formula
from .layer import FusedRouting, ProvenCalls
from .proof import Gap, Mismatch, Proof, check_on_example, prove
from .sandbox import HOOKS, held_tensors
from .search import candidates
from .signature import is_plain
from .trials import DoesNotRun, LayerCopy

_MOST_PROOFS = 4
_OVERRIDES = ("__call__", "state_dict", "get_extra_state", "_save_to_state_dict", "_load_from_state_dict")


@dataclass(frozen=True)
class NotFusable:
    reasons: tuple[str, ...] = ()
    nearest: Formula | None = None
    gap: Gap | None = None

    @property
    def distance(self) -> float:
        return self.gap.distance if self.gap else math.inf

    def __str__(self) -> str:
        text = "; ".join(self.reasons) or "no rule computes the same"
        if self.nearest is None or self.gap is None:
            return text
        off = f"is off by {self.distance:.2g} (relative error)" if math.isfinite(self.distance) else "differs wholly"
        return f"{text}. The nearest candidate is {self.nearest}, which {off} {self.gap.where}".rstrip()


def examine(module: nn.Module, calls: list[Call]) -> FusedRouting | NotFusable:
    call, objections = calls[0], _objections(module, calls)
    x, held = tuple(call.x.shape), shapes.stacks({name: tuple(t.shape) for name, t in held_tensors(module).items()})
    if not any(any(shapes.formulas(x, batch, call.results, held)) for batch in shapes.batches(x, call.results)):
        return NotFusable(("its sizes fit no routing with dense, shared or given votes",))
    layer = LayerCopy(module, call)
    layer.objections |= {objection: objection for objection in objections}
    try:
        with torch.autocast(call.x.device.type, enabled=False) if call.autocast else nullcontext():
            proof = _first_proof(layer)
        if proof is None:
            return NotFusable(tuple(layer.objections.values()))
        formula = proof.formula
        proven = ProvenCalls(call.signature, proof.shape, proof.takes_one_sample, call.others)
        for other in calls:
            if not proven.has_shape(other.x.shape):
                layer.objections["shape"] = f"it is also called on an input of shape {list(other.x.shape)}"
        if layer.objections:
            raise Mismatch(formula, Gap(proof.gap.distance, "on the calls that were tried"))
        for other in {other.x.shape: other for other in reversed(calls)}.values():
            formula = check_on_example(module, formula, other)
    except Mismatch as mismatch:
        return NotFusable(tuple(layer.objections.values()), mismatch.formula, mismatch.gap)
    except DoesNotRun as error:
        return NotFusable((*layer.objections.values(), f"its copy did not run in float64 on other values ({error})"))
    return FusedRouting(module, formula, proven)


def _first_proof(layer: LayerCopy) -> Proof | None:
    nearest: Mismatch | None = None
    for formula, shape in islice(candidates(layer), _MOST_PROOFS):
        try:
            return prove(layer, formula, shape)
        except Mismatch as mismatch:
            nearest = nearest or mismatch.with_traceback(None)
        if formula.passes > 1:  # with one pass, several formulas can agree on a call
            break
    if nearest:
        raise nearest
    return None


def _objections(module: nn.Module, calls: list[Call]) -> list[str]:
    """Those that take no experiment."""
    extras = sorted({name for call in calls for name, value in call.others.items() if not is_plain(value)})
    found = [f"it also takes `{name}`, and only constant arguments can be kept" for name in extras]
    if not extras and (other := next((call.others for call in calls if call.others != calls[0].others), None)):
        found.append(f"it is called with {calls[0].others} and also with {other}")
    for path, part in module.named_modules():
        if path and any(getattr(part, hooks) for hooks in HOOKS):
            found.append(f"the hooks on its part `{path}` would no longer be called")
    found += [f"it holds `{name}`, which is no float and could change" for name in held_tensors(module, floats=False)]
    overridden = [name for name in _OVERRIDES if getattr(type(module), name) is not getattr(nn.Module, name)]
    return found + [f"its class defines its own `{name}`" for name in overridden]
