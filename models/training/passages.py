"""From texts with marked terms to the batches of passages that a model with a tagger learns from."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from ..examples import MarkedText
from ..networks.batches import collate
from ..networks.joint import BEGINS, CONTINUES, OUTSIDE, UNTAGGED, Mentions
from ..text.passages import PassageTokenizer


def encode_passages(
    tokenizer: PassageTokenizer, labels: Sequence[str], texts: Iterable[MarkedText]
) -> list[dict[str, Any]]:
    encoded = []
    for text, marks in texts:
        for passage in tokenizer.passages(text):
            tags, mentions = [OUTSIDE] * len(passage.ids), []
            for mark in sorted(marks, key=lambda mark: mark.end - mark.start):  # Of nested terms, the longer is tagged.
                start, end = passage.touched(mark.start, mark.end)
                if start == end:
                    continue
                if mark.is_term is None:
                    tags[start:end] = [UNTAGGED] * (end - start)
                elif mark.is_term:
                    tags[start:end] = [BEGINS] + [CONTINUES] * (end - start - 1)
                if mark.label is not None:
                    mentions.append((start, end - start, labels.index(mark.label), mark.weight))
            encoded.append({**tokenizer.frame(passage), "tags": tags, "mentions": mentions})
    return encoded


def collate_passages(passages: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    if "tags" not in passages[0]:  # Examples: those for development, or those of a model with no tagger
        return collate(passages)
    rows = [(index, *mention) for index, passage in enumerate(passages) for mention in passage["mentions"]]
    # With no mention, one that weighs nothing: distributed training waits for every weight's gradient.
    passage, start, length, labels, weights = map(torch.tensor, zip(*rows or [(0, 0, 1, 0, 0.0)], strict=True))
    tags = pad_sequence([torch.tensor(one["tags"]) for one in passages], batch_first=True, padding_value=UNTAGGED)
    mentions = Mentions(passage=passage, start=start, length=length)
    return collate(passages) | {"marks": {"tags": tags, "mentions": mentions, "labels": labels, "weights": weights}}
