"""A copy of a user's layer, to be run in float64 on inputs and weights of our choice."""

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from .calls import Call
from .formula import Formula
from .layouts import Shape
from .sandbox import InFloat64, attributes, float64_by_default, held_tensors, same_random_state, without_hooks
from .shapes import stacks


class DoesNotRun(Exception):
    """The layer raised, as it may on another size."""


@dataclass(frozen=True)
class Trial:
    x: Tensor
    tensors: dict[str, Tensor]
    training: bool = False


class LayerCopy:
    """`objections` collects the reasons, other than its numbers, why the layer cannot be replaced."""

    def __init__(self, layer: nn.Module, call: Call) -> None:
        self.original, self.call = layer, call
        self.device = torch.device("cpu") if call.x.device.type == "mps" else call.x.device  # MPS lacks float64
        self.objections: dict[str, str] = {}  # one of each kind
        self.shapes = {name: tuple(tensor.shape) for name, tensor in held_tensors(layer).items()}
        self.stacks = stacks(self.shapes)
        self.module = without_hooks(layer)
        for part in self.module.modules():
            for tensor in (*part._parameters.values(), *part._buffers.values(), *vars(part).values()):
                if isinstance(tensor, Tensor) and tensor.is_floating_point():
                    tensor.data = self.widened(tensor)
        self.module.requires_grad_()
        self._generator = torch.Generator().manual_seed(0)
        self._weights = {name: self.noise(shape) for name, shape in self.shapes.items()}  # once: they may be large

    def widened(self, tensor: Tensor) -> Tensor:
        return tensor.detach().to(self.device).to(torch.float64, copy=True)  # the layer may write to it

    def noise(self, shape: Sequence[int]) -> Tensor:
        return self.widened(torch.randn(tuple(shape), generator=self._generator, dtype=torch.float32, device="cpu"))

    def own_tensors(self) -> dict[str, Tensor]:
        return {name: self.widened(tensor) for name, tensor in held_tensors(self.original).items()}

    def tensors(self, noisy: Sequence[str]) -> dict[str, Tensor]:
        """Noise in the named tensors, and zeros in the rest. A lone number may be a divisor, so it is 1."""
        blank = {name: self.noise(()).fill_(math.prod(shape) == 1).expand(shape) for name, shape in self.shapes.items()}
        return blank | {name: self._weights[name] for name in noisy}

    def trial(self, formula: Formula, shape: Shape, length: float, noisy: Sequence[str] = ()) -> Trial:
        """Random votes of about this length."""
        numbers = formula.sizes["D"] * formula.sizes.get("K", 1)
        return Trial(self.noise(shape) * (length / numbers**0.5), self.tensors([*formula.names, *noisy]))

    def run(self, trial: Trial) -> list[Any]:
        with torch.no_grad():
            return self.run_with_leaves(trial)[0]

    def run_with_leaves(self, trial: Trial) -> tuple[list[Any], dict[str, Tensor]]:
        """The results, and the input and the parameters that they came from."""
        self.module.train(trial.training)
        held = held_tensors(self.module)
        for name in held.keys() & trial.tensors.keys():
            held[name].data = trial.tensors[name].contiguous()
        leaf = trial.x.detach().requires_grad_()
        x = leaf.clone()
        before = _checksums({"input": x} | held)
        with self._watching(" in training" * trial.training):
            results = self.call.run(self.module, x)
        for name, checksum in _checksums({"input": x} | held).items():
            if checksum != before[name]:
                self.objections.setdefault("state", f"it changes its {name} in place")
        return results, {"the input": leaf} | {f"`{name}`": t for name, t in held.items() if t.requires_grad}

    @contextmanager
    def _watching(self, when: str) -> Iterator[None]:
        before, mode = attributes(self.module), InFloat64()
        with same_random_state() as drew, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the example's own run has shown them
            try:
                with mode, float64_by_default():
                    yield
            except Exception as error:
                raise DoesNotRun(f"{type(error).__name__}: {error}") from error
            if drew() or mode.has_generator:
                self.objections.setdefault("random", f"it draws random numbers{when}")
        if mode.reads_values:
            self.objections["values"] = "it reads a tensor's values in Python, so other inputs may take another path"
        if mode.hooks_gradients:
            self.objections["hooks"] = "it puts a hook on a gradient"
        after = attributes(self.module)
        if changed := sorted(name for name in before | after if before.get(name) != after.get(name)):
            self.objections.setdefault("state", f"it keeps state, as a call changes `{'`, `'.join(changed)}`")


def _checksums(tensors: Mapping[str, Tensor]) -> dict[str, str]:
    """A copy to compare with could take gigabytes. As text, NaN equals NaN."""
    return {name: repr([t.detach().sum().item(), t.detach().norm().item()]) for name, t in tensors.items()}


def distance(got: Any, want: Any, floor: float = 0.0) -> float:
    """‖got − want‖ / ‖want‖. It is infinite unless both are None, or finite tensors of one shape."""
    if not (isinstance(got, Tensor) and isinstance(want, Tensor) and got.shape == want.shape):
        return 0.0 if got is None and want is None else math.inf
    if want.dtype != torch.float64:  # whose squares could underflow
        got, want = got.cpu(), want.cpu()
    got, want = got.detach().double(), want.detach().double()
    error, size = torch.dist(got, want).item(), max(want.norm().item(), floor)
    return 0.0 if error == 0 else error / size if math.isfinite(error) and size > 0 else math.inf
