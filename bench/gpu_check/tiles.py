"""Times a benchmark on Triton with other tiles than the launchers choose, one change at a time, inside CUDA graphs.

A change that is wrong or does not compile gets its reason in place of a time. On Triton's interpreter the case is
shrunk, and its times mean nothing.
"""

import argparse
import importlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any
from unittest import mock

import torch

from absacap_kernels.backends import triton as backend
from absacap_kernels.backends.op import plans

from ..figures import markdown
from ..gpu import as_graph
from ..ops.accuracy import check
from ..ops.cases import CASES, Case
from ..ops.contenders import OURS, Settings, build, training_step
from ..ops.inputs import make_arguments, make_upstream
from ..timing import seconds_per_call, wait_to_be_alone

Change = Callable[[], AbstractContextManager[Any]]
_INTERPRETED_SIZES = {"B": 2, "I": 9, "J": 3, "N": 1, "m": 9, "n": 9}


@contextmanager
def _replaced(module_name: str, name: str, replace: Callable[[Any], Any]) -> Iterator[None]:
    module = importlib.import_module(f"{backend.__name__}.{module_name}")
    caches = [value for value in vars(module).values() if hasattr(value, "cache_clear")]

    def forget() -> None:
        for cached in caches:
            cached.cache_clear()

    forget()
    try:
        with mock.patch.object(module, name, replace(getattr(module, name))):
            yield
    finally:
        forget()


def _constants(module: str, name: str, *values: int) -> dict[str, Change]:
    def changed(value: int, old: int) -> int:
        return value

    return {f"{name} = {value}": partial(_replaced, module, name, partial(changed, value)) for value in values}


def _tiles(module: str, planner: str, field: str, *values: int) -> dict[str, Change]:
    def changed(value: int, plan_of: Any) -> Any:
        return lambda *sizes: plan_of(*sizes)._replace(**{field: value})

    return {f"{field} = {value}": partial(_replaced, module, planner, partial(changed, value)) for value in values}


def _registers(most: int) -> AbstractContextManager[Any]:
    from triton.runtime.jit import JITFunction

    run: Any = JITFunction.run
    return mock.patch.object(JITFunction, "run", lambda *given, **options: run(*given, **options | {"maxnreg": most}))


_DUAL = _tiles("dual_routing", "_plan_of", "BI", 16, 128) | _tiles("dual_routing", "_plan_of", "warps", 2, 8)
_VOTES = _constants("dynamic_routing", "_PER_WARP", 256, 1024)
_PASS = _constants("routing_pass.plan", "_WARPS_PER_PROCESSOR", 8, 32)
CHANGES: dict[str, dict[str, Change]] = {
    "dual-vision": _DUAL,
    "dual-wide": _DUAL,
    "dense-mnist": _tiles("dense_routing", "_plan_of", "BB", 16, 32)
    | _constants("dense_routing", "_SIDE", 16, 64)
    | _constants("dense_routing", "_PROGRAMS_PER_PROCESSOR", 4),
    "votes-mnist": _VOTES | _constants("dynamic_routing", "_WARPS_PER_PROCESSOR", 8, 32),
    "cosine": _VOTES,
    "mind": _VOTES,
    "em": _PASS | _constants("routing_pass.plan", "_SQUARE_THREADS", 64, 256),
    "inverted": _PASS | _constants("routing_pass.plan", "_SQUARE_THREADS", 64, 256),
    "guided-mams": _constants("guided_routing", "_FORWARD_TILE", 4096)
    | _constants("guided_routing", "_BACKWARD_TILE", 2048, 8192),
    "attention": _tiles("pooled_attention", "_plan", "BM", 32, 128) | _tiles("pooled_attention", "_plan", "BN", 16, 64),
}


def _checked_step(case: Case, device: str) -> Callable[[], object]:
    plans.clear()  # a plan repeats the launches that it has recorded
    arguments, upstream = make_arguments(case, device, torch.float32), make_upstream(case, device, torch.float32)
    ours = build(OURS, case, Settings(device, backend="triton"))
    error, allowed = check(ours, case, arguments, upstream)
    if not error <= allowed:
        raise ArithmeticError(f"it is off by {error:.1e}")
    return training_step(ours, arguments, upstream)


def sweep(name: str) -> list[list[str]]:
    """A row for the launchers' own choice, and one for each change."""
    case, device = CASES[name], "cpu" if backend.is_interpreted() else "cuda"
    if device == "cpu":
        case = case.resized(**{axis: size for axis, size in _INTERPRETED_SIZES.items() if axis in case.sizes})
    changes: dict[str, Change] = {"none": nullcontext, **CHANGES[name], "128 registers": partial(_registers, 128)}
    steps, graphs, faults = [], {}, {}
    for label, change in changes.items():
        try:
            with change():
                steps.append(step := _checked_step(case, device))  # a graph does not keep its tensors alive
                graphs[label] = as_graph(step) if device == "cuda" else step
        except Exception as error:  # a compiler may raise anything
            if label == "none":
                raise
            faults[label] = f"{type(error).__name__}: {' '.join(str(error).split())[:80]}"
    wait_to_be_alone()
    seconds = seconds_per_call(graphs, rounds=7 if device == "cuda" else 1)
    found = {label: [f"{1e6 * time:.1f}", f"{seconds['none'] / time:.2f}×"] for label, time in seconds.items()}
    return [[name, label, *found.get(label, ["–", faults.get(label, "–")])] for label in changes]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu_check.tiles", description=__doc__)
    parser.add_argument("case", choices=CHANGES)
    args = parser.parse_args()
    print(markdown(["Case", "Change", "Step, µs", "Speed-up"], sweep(args.case)))


if __name__ == "__main__":
    main()
