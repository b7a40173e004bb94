"""Tang et al. 2016, "Aspect Level Sentiment Classification with Deep Memory Network"."""

from torch import Tensor, nn

from ..layers import append_aspect
from .base import Classifier, Inputs, attend


class MemNet(Classifier):
    """Hops with shared weights over the words around the term, each scaled by its nearness."""

    def build_features(self, d: int, width: int) -> int:
        self.score, self.carry = nn.Linear(2 * d, 1), nn.Linear(d, d)
        return d

    def features(self, x: Inputs) -> Tensor:
        memory = x.sentence.vectors * (1 - x.offsets.abs() / x.sentence.lengths[:, None])[..., None]
        context = x.sentence.mask & (x.offsets != 0)
        mask = context | (x.sentence.mask & ~context.any(1, keepdim=True))  # A category, or a term that stands alone
        state = x.aspect.mean()
        for _ in range(self.settings.hops):
            state = attend(self.score(append_aspect(memory, state))[..., 0].tanh(), memory, mask) + self.carry(state)
        return state
