"""Huang et al. 2018, "Aspect Level Sentiment Classification with Attention-over-Attention Neural Networks"."""

from torch import Tensor

from ..layers import Lstm
from .base import Classifier, Inputs, softmax


class Aoa(Classifier):
    def build_features(self, d: int, width: int) -> int:
        self.sentence_lstm, self.aspect_lstm = (Lstm(d, width, bidirectional=True) for _ in range(2))
        return 2 * width

    def features(self, x: Inputs) -> Tensor:
        h = self.sentence_lstm(x.sentence.vectors, x.sentence.lengths)
        interaction = h @ self.aspect_lstm(x.aspect.vectors, x.aspect.lengths).transpose(1, 2)  # [B, n, m]
        over_words = softmax(interaction, x.sentence.mask[..., None], 1)
        over_aspect = x.sentence.mean(softmax(interaction, x.aspect.mask[:, None], 2))  # [B, m]
        return ((over_words @ over_aspect[..., None]).transpose(1, 2) @ h)[:, 0]
