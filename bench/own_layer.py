"""Times a step of your own capsule layer, and measures its peak memory, before and after `fuse`.

Each BUILDER, written module:function, returns a layer or a model and then its example inputs, on the CPU.
"""

import argparse
import copy
import multiprocessing
import pkgutil
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch
from absacap_models.allocator import keep_freed_memory
from torch import Tensor, nn

from absacap_kernels import CapsuleRouting, fuse

from . import allocator, memory
from .figures import markdown
from .timing import seconds_per_call

_SPEED = ("Before, ms", "After, ms", "Speed-up", "`fuse`, s")
_MEMORY = ("Peak before, MB", "Peak after, MB")


def _build(builder: str) -> tuple[nn.Module, Sequence[Any]]:
    torch.manual_seed(0)
    layer, *inputs = pkgutil.resolve_name(builder)()
    return layer, inputs


def _step(layer: nn.Module, inputs: Sequence[Any]) -> Callable[[], object]:
    """Forward, and backward from the first result to the parameters and the float inputs."""
    inputs = [x.detach().requires_grad_(x.is_floating_point()) if isinstance(x, Tensor) else x for x in inputs]
    leaves = [x for x in (*inputs, *layer.parameters()) if isinstance(x, Tensor) and x.requires_grad]

    def step() -> object:
        result = layer(*inputs)
        result = result if isinstance(result, Tensor) else result[0]
        return torch.autograd.grad(result.square().sum(), leaves, allow_unused=True)

    return step


def _speed(old: nn.Module, new: nn.Module, inputs: Sequence[Any]) -> list[str]:
    before, after = seconds_per_call({"old": _step(old, inputs), "new": _step(new, inputs)}, rounds=5).values()
    return [f"{1e3 * before:.1f}", f"{1e3 * after:.1f}", f"{before / after:.1f}×"]


def _peak(builder: str, saved: Path | None) -> int:
    """Runs in a new process, so that scratch which the kernels keep between calls counts too."""
    layer, inputs = _build(builder)
    _step(CapsuleRouting(2, 2, 2, 2, transform="dense", bias=True), [torch.ones(2, 2, 2)])()  # imports and threads
    return memory.resident_peak(_step(torch.load(saved, weights_only=False) if saved else layer, inputs))


def _peaks(builder: str, new: nn.Module) -> list[str]:
    spawn = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder:
        torch.save(new, saved := Path(folder, "fused.pt"))
        peaks = []
        for path in (None, saved):
            with ProcessPoolExecutor(1, spawn, allocator.return_freed_memory) as pool:
                peaks.append(f"{pool.submit(_peak, builder, path).result() / 1e6:.1f}")
    return peaks


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.own_layer", description=__doc__)
    parser.add_argument("builders", nargs="+", metavar="BUILDER")
    parser.add_argument("--only", choices=("speed", "memory"))
    arguments = parser.parse_args(argv)
    with_speed = arguments.only != "memory"
    with_memory = arguments.only != "speed" and memory.can_measure_resident_peak()

    keep_freed_memory()  # or page faults would slow the old layer's large temporaries
    rows = []
    for builder in arguments.builders:
        old, inputs = _build(builder)
        start = time.perf_counter()
        new = fuse(copy.deepcopy(old), *inputs)
        seconds = time.perf_counter() - start
        speed = [*_speed(old, new, inputs), f"{seconds:.1f}"] if with_speed else []
        rows.append([builder, *speed, *(_peaks(builder, new) if with_memory else [])])
    print(markdown(["Layer", *_SPEED * with_speed, *_MEMORY * with_memory], rows))


if __name__ == "__main__":
    main()
