"""Running a trained network over examples."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from accelerate.utils import send_to_device
from tqdm import tqdm

from ..examples import Example
from ..networks.base import Network
from ..networks.batches import by_length, collate
from ..networks.runtime import true_float32
from ..settings import BATCH_SIZE
from ..tasks import Task
from ..text.tokenizer import Encoded, Tokenizer

_REACH = 64  # Characters per token. No ordinary text comes near it.


def encode_nearby(task: Task, tokenizer: Tokenizer, example: Example) -> Encoded:
    """Encodes only the text within reach of the mention, so that a long review costs no more than a short one."""
    reach = tokenizer.max_tokens * _REACH
    if len(example.text) <= reach:
        return task.encode(tokenizer, example)
    if example.start is None or example.end is None:
        return task.encode(tokenizer, replace(example, text=example.text.lstrip()[:reach]))
    first = max(0, example.start - reach)
    text = example.text[first : example.end + reach]
    return task.encode(tokenizer, replace(example, text=text, start=example.start - first, end=example.end - first))


@torch.inference_mode()
def score(
    network: Network, encoded: Sequence[Encoded], batch_size: int = BATCH_SIZE, progress: bool = False
) -> torch.Tensor:
    """The class capsules' lengths, [examples, classes], computed in batches of similar length."""
    order = by_length(encoded, side_by_side=network.shares_sentences)
    scores, device = torch.empty(len(encoded), len(network.task.labels)), network.device
    firsts = range(0, len(order), batch_size)
    with true_float32(device):
        for first in tqdm(firsts, "Scoring", leave=False, disable=None) if progress else firsts:
            chosen = order[first : first + batch_size]
            batch = collate([encoded[index] for index in chosen], find_repeats=network.shares_sentences)
            output = network(**(batch if device.type == "cpu" else send_to_device(batch, device)))
            scores[chosen] = output.scores.to(scores)
    return scores
