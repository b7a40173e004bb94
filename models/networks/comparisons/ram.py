"""Chen et al. 2017, "Recurrent Attention Network on Memory for Aspect Sentiment Analysis"."""

import torch
from torch import Tensor, nn

from ..layers import Lstm
from .base import Attention, Classifier, Inputs


class Ram(Classifier):
    """A GRU gathers several readings of a two-layer BiLSTM's states, each scaled by its nearness to the term."""

    def build_features(self, d: int, width: int) -> int:
        self.lstms = nn.ModuleList(Lstm(inputs, width, bidirectional=True) for inputs in (d, 2 * width))
        self.attentions = nn.ModuleList(Attention(2 * width + 1, width + d, width) for _ in range(self.settings.hops))
        self.gru = nn.GRUCell(2 * width + 1, width)
        return width

    def features(self, x: Inputs) -> Tensor:
        h, aspect = x.sentence.vectors, x.aspect.mean()
        for lstm in self.lstms:
            h = lstm(h, x.sentence.lengths)
        position = (x.offsets / x.sentence.lengths[:, None])[..., None]
        memory = torch.cat([h * (1 - position.abs()), position], dim=2)
        episode = aspect.new_zeros(aspect.shape[0], self.gru.hidden_size)
        for attention in self.attentions:
            episode = self.step(attention(memory, x.sentence.mask, torch.cat([episode, aspect], dim=1)), episode)
        return episode

    def step(self, read: Tensor, episode: Tensor) -> Tensor:
        if not torch.jit.is_tracing():
            return self.gru(read, episode)
        # The ONNX exporter lacks the cell, but has the layer, which this runs for one token.
        return torch.gru(read[None], episode[None], [*self.gru.parameters()], True, 1, 0.0, False, False, False)[1][0]
