"""`absacap evaluate`: a saved model's scores on labelled examples."""

from pathlib import Path
from typing import Any

from ..examples import Examples, describe
from ..output.messages import say
from ..storage.model_folder import restore


def evaluate(folder: Path, examples: Examples, backend: str, device: str = "cpu") -> dict[str, Any]:
    network, tokenizer = restore(folder, backend, device)
    say(f"Test data: {describe(examples)}")

    from .scoring import encode_nearby, score

    task = network.task
    encoded = [encode_nearby(task, tokenizer, example) for example in examples]
    return task.measure(map(task.target, examples), score(network.eval(), encoded, progress=True).tolist())
