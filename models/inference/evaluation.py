"""`absacap evaluate`: a saved model's scores on labelled examples."""

from pathlib import Path
from typing import Any

from ..errors import InputError
from ..examples import Examples, describe
from ..output.messages import say
from ..storage.model_folder import restore
from ..text.coverage import few_known_words, sampling_step


def evaluate(
    folder: Path, examples: Examples, backend: str, device: str = "cpu", precision: str = "float32"
) -> dict[str, Any]:
    network, tokenizer = restore(folder, backend, device)
    task = network.task
    if not (examples := task.encodable(tokenizer, examples)):
        raise InputError(f"nothing is left to score: {describe(examples)}")
    say(f"Test data: {describe(examples)}")
    sample = (example.text for example in examples[:: sampling_step(len(examples))])
    if warning := few_known_words(tokenizer, sample, network.config.known_words, least=10):
        say(f"warning: {warning}")

    from ..networks.runtime import set_precision
    from .scoring import score

    if warning := set_precision(network, precision):
        say(f"warning: {warning}")
    encoded = [task.encode_nearby(tokenizer, example) for example in examples]
    return task.measure(map(task.target, examples), score(network.eval(), encoded, progress=True).tolist())
