"""Lists the layouts that a layer's sizes allow, the likeliest first. Only running the layer tells them apart."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, permutations, product
from operator import mul

from .formula import Formula
from .layouts import RESULT_AXES, Batch, Input, Result, Shape, Sizes, Stored

_MOST_STACKS = 6  # a module with more parameters than this is a model, not a layer

Stacks = dict[tuple[str, ...], Shape]


def stacks(shapes: Mapping[str, Shape]) -> Stacks:
    """Joins tensors of one shape whose names differ only in a number, as a list of nn.Linear has. Largest first."""
    groups = defaultdict(list)
    for name, shape in shapes.items():
        groups[re.sub(r"\d+", "0", name), shape].append(name)
    found = {tuple(names): (len(names), *shape) for (_, shape), names in groups.items()}
    return dict(sorted(found.items(), key=lambda item: -math.prod(item[1])))


def batches(x: Shape, results: Sequence[Shape | None]) -> Iterator[Batch]:
    yield from (Batch(*axes) for axes in ((0, 1), (1, 2), (0, 2), (0, 3), (2, 3), (0, 0)) if axes[1] < len(x))
    for samples in {result[0] for result in results if result and len(x) > 1}:
        if 1 < samples < x[0] and x[0] % samples == 0:
            yield Batch(0, 1, x[0] // samples)


def formulas(x: Shape, batch: Batch, results: Sequence[Shape | None], held: Stacks) -> Iterator[Formula]:
    """With the classic rule. Of the results, only the capsules are placed."""
    leading, sample = batch.leading(x), batch.sample(x)
    if len(held) > _MOST_STACKS or 0 in x:
        return
    for index, result in enumerate(results):
        if result is None or 0 in result or math.prod(result) % math.prod(leading):
            continue
        numbers = math.prod(result) // math.prod(leading)
        for width in (width for width in range(2, numbers + 1) if numbers % width == 0):
            outputs = {"J": numbers // width, "D": width}
            for placed in placements("capsules", result, leading, outputs):
                chosen = tuple(placed if other == index else None for other in range(len(results)))
                for source, sizes, weight in _votes(sample, batch, outputs, held):
                    yield Formula(source, sizes, chosen, weight)


def placements(kind: str, shape: Shape, leading: Shape, sizes: Sizes) -> Iterator[Result]:
    samples = math.prod(leading)
    for axes in orders(RESULT_AXES[kind], {**sizes, "N": samples}, shape):
        earlier = math.prod(sizes[axis] for axis in axes[: axes.index("N")])
        starts = [start for start in range(len(shape) + 1) if math.prod(shape[:start]) == earlier]
        cuts = [(start, start + len(leading)) for start in starts if shape[start : start + len(leading)] == leading]
        for start, stop in cuts[:1] or [(0, 0)] * (samples == 1):  # a batch of 1 may have been squeezed out
            ends = shape[:start], shape[stop:]
            before, after = _with_free_inputs(shape, start, stop, axes, sizes) if kind == "couplings" else ends
            yield Result(kind, axes, before, after, loses_single_batch=not cuts)


def _with_free_inputs(shape: Shape, start: int, stop: int, axes: str, sizes: Sizes) -> tuple[Shape, Shape]:
    matches = [axis for axis, size in enumerate(shape) if size == sizes["I"] and not start <= axis < stop]
    free = matches[:1] if axes.index("I") < axes.index("J") else matches[-1:]
    shape = tuple(-1 if axis in free else size for axis, size in enumerate(shape))
    return shape[:start], shape[stop:]


def orders(axes: str, sizes: Sizes, shape: Shape) -> Iterator[str]:
    """The orders of `axes` that give `shape` if neighbours are merged, or if axes are split."""
    if math.prod(sizes[axis] for axis in axes) != math.prod(shape):
        return
    edges, seen = {1, *accumulate(shape, mul)}, set()
    for order in permutations(axes):
        cuts = {1, *accumulate((sizes[axis] for axis in order), mul)}
        long_axes = tuple(axis for axis in order if sizes[axis] > 1)
        if (cuts <= edges or edges <= cuts) and long_axes not in seen:
            seen.add(long_axes)
            yield "".join(order)


def _votes(sample: Shape, batch: Batch, outputs: Sizes, held: Stacks) -> Iterator[tuple[Input, Sizes, Stored | None]]:
    numbers, vote = math.prod(sample), outputs["J"] * outputs["D"]
    for names, shape in held.items():
        for width in sorted({*sample, *shape, math.prod(shape) // vote}):
            if 0 < width < numbers and numbers % width == 0:
                sizes = {**outputs, "I": numbers // width, "K": width}
                weights = [*orders("JIDK", sizes, shape), *orders("JDK", sizes, shape)]
                for source, axes in product(_inputs(sample, batch, width), weights):
                    yield source, sizes, Stored(names, axes)
    if numbers % vote == 0 and numbers > vote and {outputs["J"], outputs["D"]} <= {1, *sample}:
        sizes = {**outputs, "I": numbers // vote}
        for axes in orders("IJD", sizes, sample):
            yield Input(batch, axes, "IJD"), sizes, None


def _inputs(sample: Shape, batch: Batch, width: int) -> Iterator[Input]:
    yield from (Input(batch, axes, "IK") for axes in ("IK", "KI"))
    for start in range(1, len(sample)):
        channels = math.prod(sample[:start])
        if channels > width and channels % width == 0 and math.prod(sample[start:]) > 1 and len(sample) > 2:
            yield from (Input(batch, "IKP", wanted, start) for wanted in ("IPK", "PIK"))


def oddness(formula: Formula, x: Shape, numbers: set[int]) -> tuple[int, ...]:
    """A sort key. `numbers` are the layer's integer attributes, which often hold its sizes."""
    sizes, result = formula.sizes, next(filter(None, formula.results))
    width = sizes.get("K", sizes["D"])
    unheard_of = sum(size not in {1, *numbers, *x, *result.before, *result.after} for size in sizes.values())
    return unheard_of, width == 1, width not in x, width > sizes["I"], result.axes[-1] != "D", sizes["J"] == 1
