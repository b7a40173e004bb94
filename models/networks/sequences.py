"""Padded sequences: [B, n, d] with a length per example."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .batches import Part


def length_mask(padded: Tensor, lengths: Tensor) -> Tensor:
    """[B, n]: True at the positions of `padded` that are not padding."""
    return torch.arange(padded.shape[1], device=lengths.device) < lengths[:, None]


def take(states: Tensor, part: Part) -> Tensor:
    """The part's rows of the encoder's output, padded with zeros."""
    rows = F.embedding(part["rows"], states.flatten(0, 1))
    return rows.mul_(length_mask(rows, part["length"]).to(rows.dtype)[..., None])


def mean_of(states: Tensor, part: Part) -> Tensor:
    """[B, d]; zeros for an empty part."""
    return take(states, part).sum(1) / part["length"].clamp(min=1)[:, None]
