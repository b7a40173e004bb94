"""CapsNet's guide matrix, started from model-written lists of words that are typical of each sentiment."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..text.tokenizer import Tokenizer
from .encoders import Transformer, WordVectors

_TYPICAL = {
    "negative": "bad awful terrible horrible poor worst disappointing rude slow bland dirty broken useless annoying "
    "overpriced unpleasant disgusting faulty hate dreadful",
    "neutral": "average ordinary okay usual typical standard normal moderate regular plain common middling routine "
    "neutral general basic medium adequate everyday customary",
    "not discussed": "the of and to in that it with as at by from this which there then when about into other",
    "positive": "good great excellent wonderful best amazing delicious friendly quick fresh lovely perfect reliable "
    "pleasant superb fantastic helpful beautiful love enjoyable",
}
GUIDE_WORDS = {label: words.split() for label, words in _TYPICAL.items()}


def initial_guide(
    encoder: Transformer | WordVectors, tokenizer: Tokenizer, labels: Sequence[str], width: int
) -> Tensor:
    """[classes, width]: the mean vector of each class's words, standardised to Xavier's deviation."""
    rows = []
    for label in labels:
        words = GUIDE_WORDS.get(label.lower(), [])
        vectors = [encoder.look_up(torch.tensor(ids)).mean(0) for ids in map(tokenizer.word_ids, words) if ids]
        if not vectors:  # Such as with vectors of another language, or labels of the user's own
            return torch.nn.init.xavier_normal_(torch.empty(len(labels), width))
        rows.append(torch.stack(vectors).mean(0))
    guide = torch.stack(rows)
    if guide.shape[1] != width:
        guide = guide @ torch.randn(guide.shape[1], width)
    standardised: Tensor = (guide - guide.mean()) / guide.std() * (2 / (len(labels) + width)) ** 0.5
    return standardised
