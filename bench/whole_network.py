"""Times a whole training step of examples/fashion_mnist.py, and measures its peak memory, beside plain PyTorch's.

The baselines have the same weights, and a plain squash and routing. All share the margin loss, which takes 0.1 ms.
"""

import argparse
import multiprocessing
import runpy
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import torch
from absacap_models.allocator import keep_freed_memory
from absacap_models.hardware import describe_hardware

from absacap_kernels import RoutingRule

from . import allocator, memory
from .figures import markdown
from .ops import baselines
from .timing import seconds_per_call

_EXAMPLE = Path(__file__).parents[1] / "examples" / "fashion_mnist.py"
_FORMS = {"textbook": baselines.dense_routing, "factored": baselines.factored_dense_routing}


def _step(name: str, batch: int, channels: int) -> Callable[[], float]:
    """Forward, backward and Adam. It returns the loss."""
    torch.manual_seed(0)
    model = runpy.run_path(str(_EXAMPLE))["CapsNet"](channels)
    images, labels, loss = torch.rand(batch, 1, 28, 28), torch.randint(10, (batch,)), model.loss
    if form := _FORMS.get(name.removesuffix("+compile")):
        weight = model.classes.weight
        del model.classes
        model.weight, model.primary.activation = weight, partial(baselines.squash, c=1.0)
        model.classes = lambda p: form(p, weight, 3, RoutingRule(), None)
        loss = torch.compile(loss, dynamic=False) if name.endswith("+compile") else loss
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-6)

    def step() -> float:
        optimizer.zero_grad()
        (found := loss(images, labels)).backward()
        optimizer.step()
        return float(found.detach())

    return step


def _peak(name: str, batch: int, channels: int) -> int:
    step = _step(name, batch, channels)
    step()  # compiles, and makes Adam's state
    return memory.resident_peak(step)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.whole_network", description=__doc__)
    parser.add_argument("--batch", type=int, default=128)
    parser.add_argument("--channels", type=int, default=256)
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile: quick, but flattering")
    parser.add_argument("--no-memory", action="store_true", help="leave out peak memory")
    args = parser.parse_args(argv)

    keep_freed_memory()
    names = ["fused", *_FORMS, *(f"{form}+compile" for form in _FORMS if not args.no_compile)]
    steps = {name: _step(name, args.batch, args.channels) for name in names}
    losses = torch.tensor([step() for step in steps.values()])
    torch.testing.assert_close(losses, losses[:1].expand_as(losses), rtol=1e-4, atol=0)
    rows = [[name, f"{1e3 * seconds:.0f}", "–"] for name, seconds in seconds_per_call(steps, rounds=7).items()]
    for row in rows if memory.can_measure_resident_peak() and not args.no_memory else ():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), allocator.return_freed_memory) as pool:
            row[2] = f"{pool.submit(_peak, row[0], args.batch, args.channels).result() / 1e6:.0f}"
    print(describe_hardware("cpu"), markdown(["Routing", "Step, ms", "Peak, MB"], rows), sep="\n\n")


if __name__ == "__main__":
    main()
