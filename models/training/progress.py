"""Training progress on standard error: a line per epoch, and a bar on a terminal."""

import math
import sys
from typing import Any

from tqdm import tqdm
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from ..errors import InputError

_DEV_SCORES = ("examples", "loss", "accuracy", "macro_f1")
_DEV_LINE = "; development loss {dev_loss:.4f}, accuracy {dev_accuracy:.1%}, macro-F1 {dev_macro_f1:.1%}"


class EpochReport(TrainerCallback):
    """Shows each epoch's scores, keeps them in `epochs`, and stops a run whose loss is no longer a number."""

    def __init__(self, run: dict[str, Any], epochs: list[dict[str, float]]) -> None:
        self._run, self.epochs = run, epochs

    def history(self) -> dict[str, Any]:
        """What training.json holds. Of equally good epochs, the first is kept. With no scores, the last."""
        best = max(self.epochs, key=lambda epoch: epoch.get("dev_accuracy", epoch["epoch"]))
        return {**self._run, "best_epoch": best["epoch"], "epochs": self.epochs}

    def on_train_begin(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        hidden = None if state.is_world_process_zero else True
        self._bar = tqdm(desc="Training", initial=state.global_step, total=state.max_steps, leave=False, disable=hidden)

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self._bar.update()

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
        if state.is_world_process_zero:
            tqdm.write(line, file=sys.stderr)

    def on_train_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self._bar.close()
