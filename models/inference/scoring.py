"""Running a trained network over examples."""

from collections.abc import Sequence

import torch
from accelerate.utils import send_to_device
from tqdm import tqdm

from ..errors import InputError
from ..networks.base import Network
from ..networks.batches import by_length, collate
from ..networks.runtime import true_float32
from ..settings import BATCH_SIZE
from ..text.tokenizer import Encoded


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
    check_finite(scores)
    return scores


def check_finite(scores: torch.Tensor) -> None:
    if not scores.isfinite().all():
        raise InputError("the model gave a score that is not finite: its weights are damaged; copy or train it again")
