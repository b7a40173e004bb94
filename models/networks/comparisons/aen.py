"""Song et al. 2019, "Attentional Encoder Network for Targeted Sentiment Classification"."""

import torch
from torch import Tensor, nn

from ..layers import Linear
from .base import Classifier, Inputs, softmax

_HEADS = 8


class _Heads(nn.Module):
    """Multi-head attention with the score tanh([k_i; q_j] · w), and the keys as values."""

    def __init__(self, d: int, width: int) -> None:
        super().__init__()
        head = max(1, width // _HEADS)
        self.key, self.query = Linear(d, _HEADS * head), Linear(d, _HEADS * head)
        self.score = nn.Parameter(torch.randn(2, head, 1) * head**-0.5)
        self.output = Linear(_HEADS * head, width)

    def forward(self, keys: Tensor, mask: Tensor, queries: Tensor) -> Tensor:
        k, q = (x.unflatten(2, (_HEADS, -1)).transpose(1, 2) for x in (self.key(keys), self.query(queries)))
        weights = softmax(((k @ self.score[0]).transpose(2, 3) + q @ self.score[1]).tanh(), mask[:, None, None], 3)
        return self.output((weights @ k).transpose(1, 2).flatten(2))


class Aen(Classifier):
    label_smoothing = 0.2

    def build_features(self, d: int, width: int) -> int:
        self.intra, self.inter, self.specific = _Heads(d, width), _Heads(d, width), _Heads(width, width)
        self.sentence_pointwise, self.aspect_pointwise = (
            nn.Sequential(Linear(width, width), nn.ELU(), Linear(width, width)) for _ in range(2)
        )
        return 3 * width

    def features(self, x: Inputs) -> Tensor:
        words, mask = x.sentence.vectors, x.sentence.mask
        c = self.sentence_pointwise(self.intra(words, mask, words))
        t = self.aspect_pointwise(self.inter(words, mask, x.aspect.vectors))
        return torch.cat([x.sentence.mean(c), x.aspect.mean(t), x.aspect.mean(self.specific(c, mask, t))], dim=1)
