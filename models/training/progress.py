"""Training progress: a line per epoch and a bar on standard error, and for a long run a log in its folder."""

import math
import sys
import time
from pathlib import Path
from typing import Any

from tqdm import tqdm
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from ..errors import InputError

_DEV_SCORES = ("examples", "loss", "accuracy", "macro_f1", "majority", "extraction_f1")
_DEV_LINE = (
    "; development loss {dev_loss:.4f}, accuracy {dev_accuracy:.1%} (majority class {dev_majority:.1%}), "
    "macro-F1 {dev_macro_f1:.1%}"
)
_SECONDS_BETWEEN_LINES = 30  # A run that is shorter leaves no log.


class EpochReport(TrainerCallback):
    """Shows each epoch's scores, keeps them in `epochs`, and stops a run whose loss is no longer a number."""

    def __init__(self, run: dict[str, Any], epochs: list[dict[str, float]], log: Path | None = None) -> None:
        self._run, self.epochs, self._log = run, epochs, log
        self._unlogged: list[str] = []

    def history(self) -> dict[str, Any]:
        """What training.json holds. Of equally good epochs, the first is kept. With no scores, the last."""

        def merit(epoch: dict[str, float]) -> float:
            if self._run.get("keeps_last") or "dev_accuracy" not in epoch:
                return epoch["epoch"]
            return epoch["dev_accuracy"] + epoch.get("dev_extraction_f1", 0)

        return {**self._run, "best_epoch": max(self.epochs, key=merit)["epoch"], "epochs": self.epochs}

    def on_train_begin(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        hidden = None if state.is_world_process_zero else True
        self._bar = tqdm(desc="Training", initial=state.global_step, total=state.max_steps, leave=False, disable=hidden)
        self._began = self._said = time.monotonic()
        self._first_step = state.global_step

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self._bar.update()
        if (now := time.monotonic()) - self._said >= _SECONDS_BETWEEN_LINES and state.is_world_process_zero:
            pace, self._said = (now - self._began) / (state.global_step - self._first_step), now
            left = tqdm.format_interval(pace * (state.max_steps - state.global_step))
            self._tell(f"Step {state.global_step:,}/{state.max_steps:,}, about {left} left", shown=self._bar.disable)

    def on_log(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **given: Any) -> None:
        """An epoch ends with a log of its loss, and then one of any development scores."""
        logs, epoch = given["logs"], len(self.epochs) + 1
        if ("eval_loss" if args.eval_strategy == "epoch" else "loss") not in logs:
            return
        loss = state.log_history[-2 if "eval_loss" in logs else -1]["loss"]
        # The weights too, since no training loss sees the last step.
        finite = math.isfinite(loss + logs.get("eval_loss", 0)) and all(
            w.isfinite().all() for w in given["model"].parameters()
        )
        if not finite:
            raise InputError(f"training diverged in epoch {epoch}; lower learning_rate with --set")
        scores = {f"dev_{name}": logs[f"eval_{name}"] for name in _DEV_SCORES if f"eval_{name}" in logs}
        self.epochs.append({"epoch": epoch, "train_loss": loss, **scores})
        line = f"Epoch {epoch}/{state.num_train_epochs}: loss {loss:.4f}"
        if scores:
            line += _DEV_LINE.format(**scores)
        if "dev_extraction_f1" in scores:
            line += f", extraction F1 {scores['dev_extraction_f1']:.1%}"
        if state.is_world_process_zero:
            self._tell(line)

    def on_train_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self._bar.close()

    def _tell(self, line: str, shown: bool = True) -> None:
        if shown:
            tqdm.write(line, file=sys.stderr)
        self._unlogged.append(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {line}\n")
        if self._log and (time.monotonic() - self._began >= _SECONDS_BETWEEN_LINES or self._log.exists()):
            with self._log.open("a", encoding="utf-8") as file:
                file.writelines(self._unlogged)
            self._unlogged.clear()
