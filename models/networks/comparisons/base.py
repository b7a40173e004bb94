"""What the comparison models share: their inputs, attention, and a softmax over one vector per example."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...settings import ComparisonSettings
from ..base import Network, Output
from ..batches import Tokens
from ..layers import Linear
from ..sequences import length_mask, take


@dataclass(frozen=True)
class Text:
    vectors: Tensor  # [B, positions, d], padded with zeros
    lengths: Tensor

    @property
    def mask(self) -> Tensor:
        return length_mask(self.vectors, self.lengths)

    def mean(self, states: Tensor | None = None) -> Tensor:
        """Of its vectors, or of other `states` of its positions."""
        states = self.vectors if states is None else states
        return (states * self.mask[..., None]).sum(1) / self.lengths[:, None]


@dataclass(frozen=True)
class Inputs:
    sentence: Text
    aspect: Text  # The term's rows of the sentence, or the category's words
    start: Tensor  # [B]: where the term is
    offsets: Tensor  # [B, n]: the signed distance to the term. 0 inside it, and everywhere for a category.


class Classifier(Network):
    """A subclass adds its layers in `build_features`, which returns the width of what `features` gives."""

    settings: ComparisonSettings
    label_smoothing = 0.0

    def build(self) -> None:
        self.classes = nn.Linear(self.build_features(self.encoder.width, self.settings.width), len(self.task.labels))

    def build_features(self, d: int, width: int) -> int:
        raise NotImplementedError

    def features(self, x: Inputs) -> Tensor:
        raise NotImplementedError

    def forward(self, tokens: Tokens, labels: Tensor | None = None) -> Output:
        states, target = self.dropout(self.encoder(tokens)), tokens[self.task.aspect_part]
        sentence, aspect = (Text(take(states, part), part["length"]) for part in (tokens["sentence"], target))
        after = torch.arange(sentence.vectors.shape[1], device=states.device) - target["start"][:, None]
        offsets = after.clamp(max=0) + (after - target["length"][:, None] + 1).clamp(min=0)
        return self.classify(
            self.features(Inputs(sentence, aspect, target["start"], offsets * int(self.reads_mention))), labels
        )

    def classify(self, features: Tensor, labels: Tensor | None) -> Output:
        logits = self.classes(self.dropout(features)).to(self.dtype)
        loss = None if labels is None else F.cross_entropy(logits, labels, label_smoothing=self.label_smoothing)
        return Output(loss=loss, scores=logits.softmax(1))


class Attention(nn.Module):
    """The mean of the memory, weighted by softmax(wᵀ tanh(W m_i + V query)).

    AT-LSTM's and RAM's papers add a term for the query to a term for m_i. The softmax would cancel it.
    """

    def __init__(self, memory_width: int, query_width: int, width: int) -> None:
        super().__init__()
        self.memory, self.query = Linear(memory_width, width), nn.Linear(query_width, width, bias=False)
        self.score = nn.Linear(width, 1, bias=False)

    def forward(self, memory: Tensor, mask: Tensor, query: Tensor) -> Tensor:
        return attend(self.score((self.memory(memory, mask) + self.query(query)[:, None]).tanh())[..., 0], memory, mask)


def softmax(logits: Tensor, mask: Tensor, dim: int) -> Tensor:
    return logits.masked_fill(~mask, -torch.inf).softmax(dim)


def attend(logits: Tensor, memory: Tensor, mask: Tensor) -> Tensor:
    """[B, n] and [B, n, d] -> [B, d]"""
    return (softmax(logits, mask, 1)[:, None] @ memory)[:, 0]


def rows_at(states: Tensor, positions: Tensor) -> Tensor:
    """[B, n, d] and [B] -> [B, d]"""
    return states[torch.arange(states.shape[0], device=states.device), positions]
