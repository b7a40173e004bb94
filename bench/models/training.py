"""`absacap train`'s own loop, Trainer and all, beside bare loops that get its batches ready-made."""

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from absacap_models.examples import Example
from absacap_models.networks.base import Network
from absacap_models.networks.batches import collate
from absacap_models.tasks import TermSentiment
from absacap_models.text.tokenizer import Tokenizer
from absacap_models.training.trainer import fit, new_optimiser, training_arguments
from accelerate.utils import send_to_device
from transformers import TrainerCallback

from ..memory import cuda_peak, resident_peak
from ..timing import clock
from .race import Race

_TURN_SECONDS = 0.5

Batch = Mapping[str, Any]


class Loop:
    """The least that trains a model as Trainer does."""

    def __init__(self, model: Any, forward: Callable[..., Any] | None = None) -> None:
        self._forward, self._optimiser = model if forward is None else forward, new_optimiser(model.train())
        self._weights, self._settings = [w for w in model.parameters() if w.requires_grad], model.settings

    def __call__(self, batches: Sequence[Batch]) -> None:
        for batch in batches:
            with autocast(self._weights[0].device, self._settings.precision):
                loss = self._forward(**batch)["loss"]
            loss.backward()
            if self._settings.max_gradient_norm:
                torch.nn.utils.clip_grad_norm_(self._weights, self._settings.max_gradient_norm, foreach=True)
            self._optimiser.step()
            self._optimiser.zero_grad()


def autocast(device: torch.device, precision: str) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=precision == "bfloat16")


class _Turns(TrainerCallback):
    """Stops Trainer's clock now and then, while the rivals train on the batches that it has just had."""

    def __init__(self, rivals: Mapping[str, Loop]) -> None:
        self.race, self._rivals, self._start = Race(), rivals, clock()
        self._batches: list[Batch] = []

    def note(self, network: torch.nn.Module, _: Any, batch: Batch) -> None:
        if network.training:
            self._batches.append(batch)

    def on_epoch_begin(self, *_: Any, **__: Any) -> None:
        self._start = clock()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        if clock() - self._start > _TURN_SECONDS or not self.race.examples:
            self.on_epoch_end()

    def on_epoch_end(self, *_: Any, **__: Any) -> None:
        timed, examples = {"absacap": clock() - self._start}, sum(len(batch["labels"]) for batch in self._batches)
        if examples:
            self.race.turn(examples, {name: partial(loop, self._batches) for name, loop in self._rivals.items()}, timed)
        self._batches, self._start = [], clock()


def training_rates(
    network: Network, tokenizer: Tokenizer, examples: Sequence[Example], rivals: Mapping[str, Loop], steps: int
) -> dict[str, float]:
    turns = _Turns(rivals)
    with TemporaryDirectory() as scratch, network.register_forward_pre_hook(turns.note, with_kwargs=True):
        arguments = training_arguments(network.settings, 0, network.backend, Path(scratch))
        arguments.max_steps = steps
        fit(network, tokenizer, examples, examples[:1], arguments, callbacks=[turns])
    return turns.race.rates()


def peak_bytes(model: Any, tokenizer: Tokenizer, examples: Sequence[Example]) -> int:
    """What two steps on the longest examples add to the weights: activations, gradients and Adam's state."""
    longest = sorted(TermSentiment().encode_labelled(tokenizer, examples), key=lambda one: -len(one["input_ids"]))
    device, size = next(model.parameters()).device, model.settings.batch_size
    Loop(copy.deepcopy(model))([send_to_device(collate(longest[-1:]), device)])  # Pays for imports and threads
    steps = partial(Loop(copy.deepcopy(model)), [send_to_device(collate(longest[:size]), device)] * 2)
    return cuda_peak(steps) if device.type == "cuda" else resident_peak(steps)
