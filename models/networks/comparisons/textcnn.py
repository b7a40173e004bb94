"""Kim 2014, "Convolutional Neural Networks for Sentence Classification". It never sees the aspect."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..layers import Convolution
from ..sequences import length_mask
from .base import Classifier, Inputs

_TAPS = (3, 4, 5)


class TextCnn(Classifier):
    def build_features(self, d: int, width: int) -> int:
        self.convolutions = nn.ModuleList(Convolution(d, width, taps) for taps in _TAPS)
        return len(_TAPS) * width

    def features(self, x: Inputs) -> Tensor:
        words, pooled = F.pad(x.sentence.vectors, (0, 0, 0, max(_TAPS) - 1)), []
        for taps, convolution in zip(_TAPS, self.convolutions, strict=True):
            mask = length_mask(words, (x.sentence.lengths - taps + 1).clamp(min=1))
            pooled.append((convolution(words, mask).relu() * mask[..., None]).amax(1))
        return torch.cat(pooled, dim=1)
