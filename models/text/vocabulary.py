"""From words to rows of a table of word vectors."""

import unicodedata
from collections.abc import Iterable
from functools import cached_property

from .scripts import OPTIONAL
from .segmentation import runs_on

UNKNOWN = 0  # The table's row of zeros, for padding too.


class Vocabulary:
    """Word i has row i + 1."""

    def __init__(self, words: Iterable[str]) -> None:
        self.words = list(words)
        self._rows = {word: row for row, word in enumerate(self.words, start=1)}

    def row(self, word: str) -> int:
        """As typed, then in lower case."""
        return self._rows.get(word) or self._rows.get(word.lower(), UNKNOWN)

    def nearest_row(self, word: str) -> int:
        """Failing those, whatever its form of accents and its optional marks."""
        if (row := self.row(word)) or word.isascii():
            return row
        return self._rows.get(bare := _bare(word)) or self._bare_rows.get(bare, UNKNOWN)

    @cached_property
    def _bare_rows(self) -> dict[str, int]:
        return {_bare(word): row for word, row in reversed(self._rows.items()) if not word.isascii()}


class Wanted:
    """Holds every entry of a file of vectors that these words could be read as, and few others."""

    def __init__(self, words: Iterable[str]) -> None:
        distinct = set(words)
        self._words = distinct | {word.lower() for word in distinct} | set(map(_bare, distinct))
        # Text without spaces is cut by the file's own words, so any stretch of it may be one.
        runs = filter(runs_on, self._words)
        self._stretches = {run[at : at + size] for run in runs for size in (1, 2, 3) for at in range(len(run))}
        self._words |= {part for run in filter(runs_on, distinct) for part in _ascii_parts(run)}

    def __contains__(self, word: object) -> bool:
        if word in self._words or not isinstance(word, str) or word.isascii():
            return word in self._words
        word = _bare(word)
        stretches = (word[at : at + 3] for at in range(max(1, len(word) - 2)))
        return word in self._words or all(stretch in self._stretches for stretch in stretches)


def _bare(word: str) -> str:
    return str(OPTIONAL.sub("", unicodedata.normalize("NFC", word).lower().replace("i\u0307", "i"))) or word


def _ascii_parts(run: str) -> list[str]:
    """Such as iPhone and iphone, of iPhone很好."""
    parts = "".join(character if character.isascii() else " " for character in run)
    return [*parts.split(), *parts.lower().split()]
