"""Aspect annotations, and how they are set aside for development."""

import random
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from .errors import InputError

DEFAULT_LABELS = ("negative", "neutral", "positive")


@dataclass(frozen=True, kw_only=True)
class Example:
    """One aspect of one text, as `read_examples` returns it.

    Args:
        text: The review or sentence.
        aspect: A term of the text, or a category.
        start, end: `text[start:end]` is the term's mention. None for a category.
        label: Such as "positive". None if the file gives none.

    >>> example = Example(text="Good soup", aspect="soup", start=5, end=9, label="positive")
    >>> example.text[example.start : example.end]
    'soup'
    """

    text: str
    aspect: str
    start: int | None = None
    end: int | None = None
    label: str | None = None


class Examples(list[Example]):
    """A file's usable examples, in order. `skipped` counts its other annotations by reason."""

    def __init__(self, examples: Iterable[Example] = ()) -> None:
        super().__init__(examples)
        self.skipped: Counter[str] = Counter()
        self.first_skipped: dict[str, str] = {}  # By reason, a place such as "line 12"


def describe(examples: Examples) -> str:
    """Such as "3602 examples (skipped: 91 conflict)"."""
    skipped = ", ".join(f"{count} {reason}" for reason, count in examples.skipped.most_common())
    return f"{len(examples)} examples" + (f" (skipped: {skipped})" if skipped else "")


def missing_labels(examples: Iterable[Example], labels: Sequence[str]) -> str | None:
    """A warning, if labelled examples lack a class."""
    found = {example.label for example in examples} - {None}
    if missing := [label for label in labels if found and label not in found]:
        kind = "only one class" if len(found) == 1 else f"only {len(found)} classes"
        return f"{kind}: no example is {' or '.join(missing)}; macro-F1 still averages over all {len(labels)}"
    return None


def split_by_sentence(examples: Sequence[Example], fraction: float, seed: int) -> tuple[Examples, Examples]:
    """Returns a training and a development set that share no text; the second has `fraction` of the sentences."""
    texts = sorted({example.text for example in examples})
    if len(texts) < 2:
        raise InputError("one sentence cannot be split into a training and a development set; add more or give --dev")
    count = min(max(1, round(fraction * len(texts))), len(texts) - 1)
    held_out = set(random.Random(seed).sample(texts, count))
    return (
        Examples(example for example in examples if example.text not in held_out),
        Examples(example for example in examples if example.text in held_out),
    )
