"""One label for a text and an aspect. The aspect is a term that the text mentions, or a category."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from ..examples import DEFAULT_LABELS, Example
from ..text.mentions import MAX_ASPECT, MAX_MENTIONS, find_mentions, is_term, readable
from ..text.tokenizer import Encoded, Span, Tokenizer
from .base import Question, Task
from .metrics import compute_metrics


class _Sentiment(Task):
    def locate(self, question: Question) -> list[Example] | str:
        text, aspect = readable(question.text), readable(question.aspect)
        if not text.strip():
            return "empty_text"
        if not aspect.strip():
            return "empty_aspect"
        if len(aspect) > MAX_ASPECT:
            return "aspect_too_long"
        return self._examples(text, aspect, question.span)

    @abstractmethod
    def _examples(self, text: str, aspect: str, span: Span | None) -> list[Example] | str: ...

    def target(self, example: Example) -> int:
        return self.labels.index(example.label)

    def decode(self, scores: Sequence[float]) -> str:
        return self.labels[scores.index(max(scores))]

    def measure(self, targets: Iterable[int], scores: Iterable[Sequence[float]]) -> dict[str, Any]:
        return compute_metrics(self.labels, (self.labels[target] for target in targets), map(self.decode, scores))


class TermSentiment(_Sentiment):
    name = "atsa"
    aspect_part = "mention"

    def check_aspect(self, aspect: str) -> None:
        """Any term may be looked for."""

    def _examples(self, text: str, aspect: str, span: Span | None) -> list[Example] | str:
        if span and is_term(text, span, aspect):
            spans = [span]
        elif not (spans := find_mentions(text, aspect)):
            return "not_mentioned"
        elif span:
            return "wrong_span"
        elif len(spans) > MAX_MENTIONS:
            return "too_many_mentions"
        return [Example(text=text, aspect=aspect, start=start, end=end) for start, end in spans]

    def encode(self, tokenizer: Tokenizer, example: Example) -> Encoded:
        return tokenizer.encode(example)


class CategorySentiment(_Sentiment):
    name = "acsa"
    aspect_part = "aspect"

    @classmethod
    def for_training(cls, examples: Iterable[Example], labels: Sequence[str] = DEFAULT_LABELS) -> Task:
        return cls(labels, [example.aspect for example in examples])

    def check_aspect(self, aspect: str) -> None:
        self.categories.index(aspect)

    def _examples(self, text: str, aspect: str, span: Span | None) -> list[Example]:
        return [Example(text=text, aspect=aspect)]

    def encode(self, tokenizer: Tokenizer, example: Example) -> Encoded:
        index = self.categories.index(example.aspect)
        encoded = tokenizer.encode(replace(example, aspect=self.categories.names[index]))
        encoded["category"] = index
        return encoded
