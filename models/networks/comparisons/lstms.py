"""An LSTM over the sentence, and four ways to tell it the aspect."""

import torch
from torch import Tensor, nn

from ..layers import Lstm, append_aspect
from .base import Attention, Classifier, Inputs, rows_at


class PlainLstm(Classifier):
    """The last state. It never sees the aspect."""

    def build_features(self, d: int, width: int) -> int:
        self.lstm = Lstm(d, width)
        return width

    def features(self, x: Inputs) -> Tensor:
        return rows_at(self.lstm(x.sentence.vectors, x.sentence.lengths), x.sentence.lengths - 1)


class TdLstm(Classifier):
    """Tang et al. 2016, "Effective LSTMs for Target-Dependent Sentiment Classification".

    One LSTM reads from the sentence's start through the term, and another from its end back through the term.
    """

    def build_features(self, d: int, width: int) -> int:
        self.lstm = Lstm(d, width, bidirectional=True)
        return 2 * width

    def features(self, x: Inputs) -> Tensor:
        forwards, backwards = self.lstm(x.sentence.vectors, x.sentence.lengths).chunk(2, dim=2)
        return torch.cat([rows_at(forwards, x.start + x.aspect.lengths - 1), rows_at(backwards, x.start)], dim=1)


class AtLstm(Classifier):
    """Wang et al. 2016, "Attention-based LSTM for Aspect-level Sentiment Classification"."""

    reads_aspect = False

    def build_features(self, d: int, width: int) -> int:
        self.lstm = Lstm(2 * d if self.reads_aspect else d, width)
        self.attention = Attention(width, d, width)
        self.mix = nn.Linear(2 * width, width, bias=False)
        return width

    def features(self, x: Inputs) -> Tensor:
        words, lengths, aspect = x.sentence.vectors, x.sentence.lengths, x.aspect.mean()
        h = self.lstm(append_aspect(words, aspect) if self.reads_aspect else words, lengths)
        return self.mix(torch.cat([self.attention(h, x.sentence.mask, aspect), rows_at(h, lengths - 1)], dim=1)).tanh()


class AtaeLstm(AtLstm):
    """From the same paper: the LSTM also reads the aspect beside each word."""

    reads_aspect = True


class BiLstmAttention(Classifier):
    """The aspect attends to a bidirectional LSTM's states."""

    def build_features(self, d: int, width: int) -> int:
        self.lstm = Lstm(d, width, bidirectional=True)
        self.attention = Attention(2 * width, d, width)
        return 2 * width

    def features(self, x: Inputs) -> Tensor:
        return self.attention(self.lstm(x.sentence.vectors, x.sentence.lengths), x.sentence.mask, x.aspect.mean())
