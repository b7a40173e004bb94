"""Devlin et al. 2019: a transformer reads the sentence and the aspect as a pair, and its first token is classified."""

from torch import Tensor

from ..base import Output
from ..batches import Tokens
from .base import Classifier


class Bert(Classifier):
    def build_features(self, d: int, width: int) -> int:
        return d

    def forward(self, tokens: Tokens, labels: Tensor | None = None) -> Output:
        return self.classify(self.encoder(tokens)[:, 0], labels)
