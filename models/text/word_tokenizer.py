"""From text to words, and from words to rows of a table of word vectors."""

import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from ..examples import Example
from ..storage.json_files import write_json_object
from .tokenizer import MARKERS, Encoded, Span, Tokenizer, category_words, nearest_tokens

UNKNOWN = 0  # The table's row of zeros, for padding too.
VOCABULARY = "vocabulary.json"

# Splits as GloVe's corpus does: "wasn't" is "was", "n't". An accent typed after its letter stays in the word.
_LETTERS = r"[\w\u0300-\u036f]+"
_WORD = re.compile(rf"{_LETTERS}(?=n't\b)|n't\b|'(?:s|m|d|re|ve|ll)\b|{_LETTERS}|[^\w\s]", re.IGNORECASE)
STRAIGHT_QUOTES = str.maketrans("‘’“”", "''\"\"")


def split_words(text: str, first: int = 0) -> list[tuple[str, Span]]:
    """Each word and its span, with characters counted from `first`."""
    if text.isascii():
        return [(match[0], (first + match.start(), first + match.end())) for match in _WORD.finditer(text)]
    return [
        (unicodedata.normalize("NFC", match[0]), (first + match.start(), first + match.end()))
        for match in _WORD.finditer(text.translate(STRAIGHT_QUOTES))
    ]


def split_sentence(example: Example) -> tuple[list[tuple[str, Span]], Span]:
    """The text's words, and the span of them that is the mention. A span that cuts a word splits it there."""
    text, start, end = example.text, example.start or 0, example.end or 0
    before, mention, after = (
        split_words(text[:start]),
        split_words(text[start:end], start),
        split_words(text[end:], end),
    )
    return before + mention + after, (len(before), len(before) + len(mention))


def words_of(examples: Iterable[Example]) -> list[str]:
    """Every word that a network would read of these examples, with repeats."""
    words = []
    for example in examples:
        words += split_sentence(example)[0]
        if example.start is None:
            words += split_words(category_words(example.aspect))
    return [word for word, _ in words]


class Vocabulary:
    """Word i has row i + 1. A word is looked up as typed, then in lower case."""

    def __init__(self, words: Iterable[str]) -> None:
        self.words = list(words)
        self._rows = {word: row for row, word in enumerate(self.words, start=1)}

    def row(self, word: str) -> int:
        return self._rows.get(word) or self._rows.get(word.lower(), UNKNOWN)


class WordTokenizer(Tokenizer):
    """Gives the sentence's words, followed for a category by its own. A marker takes its neighbour's offsets."""

    def __init__(self, vocabulary: Vocabulary, max_tokens: int, markers: bool = False) -> None:
        super().__init__(max_tokens)
        self.vocabulary, self._markers = vocabulary, markers

    def encode(self, example: Example) -> Encoded:
        words, (start, end) = split_sentence(example)
        if self._markers and start < end:
            opening, closing = (MARKERS[0], words[start][1]), (MARKERS[1], words[end - 1][1])
            words = [*words[:start], opening, *words[start:end], closing, *words[end:]]
            start, end = start + 1, end + 1
        first, last = nearest_tokens((start, end), len(words), self.max_tokens)
        sentence = words = words[first:last]
        aspect = mention = (start - first, end - first)
        if example.start is None:
            words = sentence + split_words(category_words(example.aspect))
            aspect = (len(sentence), len(words))
        return Encoded(
            input_ids=[self.vocabulary.row(word) for word, _ in words],
            segments=[0] * len(words),
            sentence=(0, len(sentence)),
            mention=mention,
            aspect=aspect,
            category=0,
            offsets=[span for _, span in sentence],
        )

    def word_ids(self, word: str) -> list[int]:
        row = self.vocabulary.row(word)
        return [] if row == UNKNOWN else [row]

    def contents(self) -> list[str]:
        return self.vocabulary.words

    def save(self, folder: Path) -> None:
        write_json_object(folder / VOCABULARY, {"words": self.vocabulary.words})
