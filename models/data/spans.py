"""Tools count offsets and mentions in more than one way. A file's own annotations tell which way it does."""

from collections import Counter
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

from ..text.mentions import find_mentions, is_term
from ..text.tokenizer import Span

if TYPE_CHECKING:
    from .records import Annotation, Record, Source

Readings = tuple[Span | None, Span | None]  # The usual way and the other. None where it cannot be meant.

_NOWHERE = (0, 0)  # A span at which no term is


class Spans:
    def __init__(self, source: "Source") -> None:
        self._source = source

    def settled(self, record: "Record") -> "Record":
        """With each span in characters, and a span in place of each ordinal."""
        if all(_counting(record.text, one) is None and one.aspect is not None for one in record.annotations):
            return record
        return record._replace(annotations=[self._settle(record.text, one) for one in record.annotations])

    def _settle(self, text: str, annotation: "Annotation") -> "Annotation":
        span = annotation.span
        if readings := _counting(text, annotation):
            usual, other = readings(text, annotation)
            if other and other != usual and (not usual or self._votes[readings] > 0):
                span = other
                if readings is _offsets:
                    self._source.note("its offsets count UTF-16 units, as a browser does")
            else:
                span = usual or span or _NOWHERE
        if annotation.aspect is None and span:
            if not 0 <= span[0] <= span[1] <= len(text):
                return annotation._replace(aspect="", defect=f"the span {span[0]} to {span[1]} is outside its text")
            return annotation._replace(aspect=text[span[0] : span[1]], span=span)
        return annotation._replace(span=span)

    @cached_property
    def _votes(self) -> Counter[object]:
        """How many more annotations fit only the other way than only the usual way. Asked only where both fit."""
        votes = Counter[object]()
        for record in self._source.read():
            for annotation in record.annotations:
                if readings := _counting(record.text, annotation):
                    usual, other = readings(record.text, annotation)
                    votes[readings] += bool(other) - bool(usual)
        return votes


def _counting(text: str, annotation: "Annotation") -> Callable[[str, "Annotation"], Readings] | None:
    if annotation.span:
        return None if text.isascii() or len(_utf16(text)) == 2 * len(text) else _offsets
    return _ordinal if annotation.ordinal is not None and annotation.aspect else None


def _offsets(text: str, annotation: "Annotation") -> Readings:
    """In characters, and in UTF-16 units, where an emoji counts twice."""
    assert annotation.span
    units = _utf16(text)
    start, end = (len(units[: 2 * offset].decode("utf-16-le", "surrogatepass")) for offset in annotation.span)

    def fits(span: Span) -> bool:
        if annotation.aspect is not None:
            return is_term(text, span, annotation.aspect)
        return span in find_mentions(text, text[span[0] : span[1]])  # Whole words

    in_range = 0 <= annotation.span[0] <= annotation.span[1] <= len(units) // 2
    return annotation.span if fits(annotation.span) else None, (start, end) if in_range and fits((start, end)) else None


def _ordinal(text: str, annotation: "Annotation") -> Readings:
    """SetFit counts every occurrence of the exact string, even inside a word. A person counts mentions."""
    term, ordinal, start = annotation.aspect, annotation.ordinal, -1
    assert term and ordinal is not None
    if ordinal < 0:
        return None, None
    for _ in range(ordinal + 1):
        if (start := text.find(term, start + 1)) < 0:
            break
    mentions = find_mentions(text, term)
    exact, counted = None if start < 0 else (start, start + len(term)), [*mentions[ordinal:], None][0]
    return exact if exact in mentions or not counted else None, counted


@lru_cache(maxsize=1)
def _utf16(text: str) -> bytes:
    return text.encode("utf-16-le", "surrogatepass")
