"""The trials that a formula must pass, on other inputs than those that it was found from."""

import math
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from .calls import Call
from .curves import EXACT
from .formula import Formula
from .layouts import Shape
from .sandbox import AnyDevice, held_tensors, same_random_state, without_hooks
from .search import telling_length
from .steps import same_steps, steps_at
from .trials import DoesNotRun, LayerCopy, Trial, distance

TOLERANCE = 1e-6  # in float64
_FAR_LARGER = 4099  # a size past any that a layer might treat in its own way
_MOST_VOTES = 2**22  # numbers in a trial at a large size


@dataclass(frozen=True, order=True)
class Gap:
    distance: float
    where: str


class Mismatch(Exception):
    def __init__(self, formula: Formula, gap: Gap) -> None:
        self.formula, self.gap = formula, gap


@dataclass(frozen=True)
class Proof:
    formula: Formula
    shape: tuple[int | None, ...]  # of the inputs that it holds for. None is any size
    takes_one_sample: bool
    gap: Gap


def prove(layer: LayerCopy, formula: Formula, shape: Shape) -> Proof:
    """Settles what only gradients and other sizes show. Raises `Mismatch` at the first trial that fails."""
    batch, worst = formula.input.batch, Gap(0, "")

    def require(gap: Gap, when: str) -> None:
        nonlocal worst
        worst = max(worst, gap)
        if gap.distance > TOLERANCE:
            raise Mismatch(formula, Gap(gap.distance, f"{gap.where} {when}".strip()))

    first = _Observation(layer, _draw(layer, formula, shape, 0.5))  # a saturated softmax would hide a detach
    formula = _with_look_of(formula, first.results)
    gap = first.gap(formula)
    if gap.distance > EXACT and (detached := first.gap(replace(formula, detach=True))) < gap:
        formula, gap = replace(formula, detach=True), detached
    require(gap, "")
    del first

    free, fixed, takes_one_sample = set(), set(), True
    for axis, trial, want in _on_other_sizes(layer, formula, shape, _near_sizes(formula, shape)):
        formula = _with_single_batch_of(formula, trial, want)
        got = _run(formula, trial, want)
        if axis not in batch.axes and (
            all(result is None for result in got) or not _has_capsules(formula, shape, want)
        ):
            fixed.add(axis)  # it skipped the other capsules, or a `view(-1, ...)` made samples of them
            continue
        if trial.x.shape[axis] == 1 and not _has_capsules(formula, trial.x.shape, want):
            takes_one_sample = False  # a bare `squeeze()` sent it along the wrong axes
            continue
        require(_output_gap(got, want), f"on an input of shape {list(trial.x.shape)}")
        free.add(axis)
    free -= fixed

    for when, trial in _hard_trials(layer, formula, shape, batch.resized(shape, 3) if free >= {*batch.axes} else shape):
        require(_Observation(layer, trial).gap(formula, may_overflow=when != "in training"), when)
    own = Trial(layer.widened(layer.call.x)[tuple(map(slice, shape))], layer.own_tensors())
    want = layer.run(own)
    require(_output_gap(_run(formula, own, want), want), "with its own weights")
    for _, trial, want in _on_other_sizes(layer, formula, shape, _far_sizes(layer, formula, shape, free)):
        require(_output_gap(_run(formula, trial, want), want), f"on an input of shape {list(trial.x.shape)}")

    proven = tuple(None if axis in free else size for axis, size in enumerate(layer.call.x.shape))
    return Proof(formula, proven, takes_one_sample, worst)


def _draw(layer: LayerCopy, formula: Formula, shape: Shape, scale: float = 1.0) -> Trial:
    return layer.trial(formula, shape, scale * telling_length(formula), list(layer.shapes))


def _hard_trials(layer: LayerCopy, formula: Formula, shape: Shape, larger: Shape) -> Iterator[tuple[str, Trial]]:
    """A clamp, a mask or an epsilon shows only on some values."""

    def scaled(shape: Shape, inputs: float, weights: float, training: bool, mean: float = 0) -> Trial:
        trial = _draw(layer, formula, shape)
        tensors = {name: tensor.flip(0).add_(mean).mul_(weights) for name, tensor in trial.tensors.items()}
        return Trial((trial.x + mean * trial.x.std()) * inputs, tensors, training)

    yield "in training", scaled(larger, 2, 1, True)
    yield "on large weights", scaled(shape, 1, 100, True)
    yield "on large inputs", scaled(shape, 1e6, 0.1, False)
    yield "on tiny weights", scaled(shape, 1, 1e-4, True)
    padded = scaled(shape, 1, 1, False, mean=0.2)
    capsules = formula.input.read(padded.x, formula.sizes).clone()
    capsules[:, 0] = capsules[:1, 2:][:, -2:] = 0
    yield "where some capsules are 0", replace(padded, x=formula.input.write(capsules, formula.sizes, shape))


def _near_sizes(formula: Formula, shape: Shape) -> Iterator[tuple[int, int]]:
    batch = formula.input.batch
    for axis, size in enumerate(shape):
        if axis in batch.axes:
            yield from ((axis, other) for other in (size + batch.rows, batch.rows) if other != size)
        else:
            yield from ((axis, other) for other in (2 * size, size // 2) if min(size, other) > 1)


def _far_sizes(layer: LayerCopy, formula: Formula, shape: Shape, free: set[int]) -> Iterator[tuple[int, int]]:
    """For the free axes whose steps say nothing, as when the layer loops over its samples. The rest need no trial."""
    steps, batch = steps_at(layer, shape), formula.input.batch
    votes = math.prod(batch.leading(shape)) * math.prod(formula.sizes[axis] for axis in "IJD")
    named = [size for name, size in vars(layer.module).items() if "batch" in name.lower() and type(size) is int]
    for axis in sorted(free):
        size = shape[axis]
        same: list[bool | None] = [None]
        if same_steps(layer, steps, shape, axis, 2 * size):
            sizes = [size * math.ceil(_FAR_LARGER / size), layer.call.x.shape[axis], *named]
            same = [other <= size or same_steps(layer, steps, shape, axis, other) for other in sizes]
            if False in same:
                other = sizes[same.index(False)]
                layer.objections["sizes"] = f"it takes other steps when axis {axis} of its input has size {other}"
        if not all(same):
            yield axis, size * max(2, min(_MOST_VOTES // votes, 130 // size))


def _on_other_sizes(
    layer: LayerCopy, formula: Formula, shape: Shape, sizes: Iterator[tuple[int, int]]
) -> Iterator[tuple[int, Trial, list[Any]]]:
    """The layer's results with each axis at each size, where it takes that."""
    for axis, size in sizes:
        trial = _draw(layer, formula, (*shape[:axis], size, *shape[axis + 1 :]))
        with suppress(DoesNotRun):
            yield axis, trial, layer.run(trial)


def _has_capsules(formula: Formula, shape: Sequence[int], results: list[Any]) -> bool:
    """Whether the layer returned J capsules for each sample of an input of this shape."""
    numbers = math.prod(formula.input.batch.leading(shape)) * formula.sizes["J"] * formula.sizes["D"]
    pairs = zip(formula.results, results, strict=False)
    return any(ours and ours.kind == "capsules" and theirs.numel() == numbers for ours, theirs in pairs)


def _with_look_of(formula: Formula, results: list[Any]) -> Formula:
    """The layer's strides, and which of its results take a gradient."""

    def adapted(ours: Any, theirs: Tensor) -> Any:
        order = tuple(sorted(range(theirs.dim()), key=lambda axis: -theirs.stride()[axis]))
        order = tuple(range(theirs.dim())) if theirs.is_contiguous() else order
        return replace(ours, memory_order=order, has_gradient=theirs.requires_grad)

    pairs = zip(formula.results, results, strict=True)
    return replace(formula, results=tuple(ours and adapted(ours, theirs) for ours, theirs in pairs))


def _with_single_batch_of(formula: Formula, trial: Trial, results: list[Any]) -> Formula:
    leading = formula.input.batch.leading(trial.x.shape)
    if 1 not in leading or len(results) != len(formula.results):
        return formula

    def adapted(ours: Any, theirs: Tensor) -> Any:
        is_squeezed = theirs.dim() < len(ours.before + leading + ours.after)
        return replace(ours, loses_single_batch=True) if is_squeezed else ours

    pairs = zip(formula.results, results, strict=True)
    return replace(formula, results=tuple(ours and adapted(ours, theirs) for ours, theirs in pairs))


def _run(formula: Formula, trial: Trial, want: list[Any]) -> list[Any]:
    try:
        return formula(trial.x, trial.tensors, "reference")
    except (ValueError, RuntimeError):  # the formula has no meaning at this size
        return [None] * len(want)


def _output_gap(got: list[Any], want: list[Any]) -> Gap:
    """The layer's NaN, which 0/0 gives it, is not compared."""
    if len(got) != len(want):
        return Gap(math.inf, "in the number of its results")
    gaps = []
    for index, (ours, theirs) in enumerate(zip(got, want, strict=True)):
        if isinstance(theirs, Tensor) and isinstance(ours, Tensor) and ours.shape == theirs.shape:
            theirs = theirs.to(ours.device).where(theirs.isfinite().to(ours.device), ours)
        gaps.append(Gap(distance(ours, theirs), "in its output" if len(want) == 1 else f"in its result {index + 1}"))
    return max(gaps)


class _Observation:
    """The layer's results on a trial, and its gradients under a random loss."""

    def __init__(self, layer: LayerCopy, trial: Trial) -> None:
        self.trial = trial
        self.results, leaves = layer.run_with_leaves(trial)
        self.upstream = [layer.noise(r.shape) if getattr(r, "requires_grad", False) else None for r in self.results]
        try:
            self.gradients = self._gradients(self.results, leaves)
        except RuntimeError as error:
            raise DoesNotRun(f"in backward, RuntimeError: {error}") from error

    def _gradients(self, results: list[Any], leaves: dict[str, Tensor]) -> dict[str, Tensor]:
        pairs = zip(results, self.upstream, strict=True)
        losses = [(result * upstream).sum() for result, upstream in pairs if upstream is not None]
        losses = [loss for loss in losses if loss.requires_grad]
        if not losses:
            return {name: torch.zeros_like(leaf) for name, leaf in leaves.items()}
        grads = torch.autograd.grad(losses, list(leaves.values()), materialize_grads=True)
        return dict(zip(leaves, grads, strict=True))

    def gap(self, formula: Formula, *, may_overflow: bool = False) -> Gap:
        """On extreme values, a layer's 0/0 or overflow need not be kept."""
        x = self.trial.x.detach().requires_grad_()
        tensors = {name: tensor.detach().requires_grad_() for name, tensor in self.trial.tensors.items()}
        results = formula(x, tensors, "reference")
        gap = _output_gap(results, self.results)
        theirs = [t.detach() for t in (*self.results, *self.gradients.values()) if isinstance(t, Tensor)]
        if not all(tensor.sum().isfinite() for tensor in theirs):
            return gap if may_overflow else Gap(math.inf, "in its output or gradients, which hold NaN")
        if gap.distance > TOLERANCE:
            return gap
        leaves = {"the input": x} | {f"`{name}`": tensor for name, tensor in tensors.items()}
        ours = self._gradients(results, leaves)
        # A saturated gradient is mere rounding. It is measured against one that would move the loss by 1e-4.
        size = 1e-4 * max(result.detach().norm().item() for result in results if result is not None)
        for name in self.gradients.keys() & ours.keys():
            floor = size / (leaves[name].detach().norm().item() / leaves[name].numel() ** 0.5)
            gap = max(gap, Gap(distance(ours[name], self.gradients[name], floor), f"in the gradient of {name}"))
        return gap


def check_on_example(layer: nn.Module, formula: Formula, call: Call) -> Formula:
    """Runs the layer and the fused kernels as the user will: at the example's size, dtype and device."""
    tensors, old, device = held_tensors(layer), without_hooks(layer).train(call.training), call.x.device
    step = max(torch.finfo(call.autocast or call.x.dtype).eps, torch.finfo(call.x.dtype).eps)
    examples = {"on the example itself": call.x}
    if step < 1e-6:  # an epsilon may depend on the dtype
        examples["on the example times 0.001"] = call.x * 0.001
    step = max(step, 1e-3 * call.x.is_cuda)  # for TF32
    signs = torch.arange(call.x.numel(), device=device).remainder(7).lt(3).view(call.x.shape)
    for when, x in examples.items():
        with torch.no_grad(), torch.autocast(device.type, call.autocast) if call.autocast else nullcontext():
            with same_random_state(), AnyDevice():
                want = call.run(old, x.clone())
            got = formula(x, tensors)
            nudged = formula(torch.where(signs, x * (1 + step), x * (1 - step)), tensors)
        # Routing can magnify rounding, so the bound follows what a change in the input's last digit does.
        gap = _output_gap(got, want)
        if gap.distance > max(1e-4, 10 * step, 30 * _output_gap(nudged, got).distance):
            raise Mismatch(formula, Gap(gap.distance, f"{gap.where} {when}"))
    results = [
        replace(result, least_dtype=theirs.dtype) if result and theirs.dtype != call.x.dtype else result
        for result, theirs in zip(formula.results, want, strict=True)
    ]
    return replace(formula, results=tuple(results))
