"""Finding a term in a text, however either was typed."""

import re
import unicodedata
from array import array
from collections.abc import Iterator, Sequence
from functools import lru_cache

import regex

from .scripts import ARABIC_PRONOUNS, OPTIONAL, ends_a_word, starts_a_word
from .tokenizer import Span

MAX_ASPECT = 1_000  # characters
MAX_MENTIONS = 1_000  # of one aspect in one text. Each repeats the text in the output.

_HALF_CHARACTER = re.compile("[\ud800-\udfff]")
_CHARACTER = regex.compile(r"\X")  # A letter with its marks, as a reader counts them
_OTHER_SHAPES = re.compile("[\ufb50-\ufdff\ufe70-\ufeff\uff00-\uffef]")  # Arabic's joined forms, and other widths
# Quotes, Turkish's dotless i, and Arabic letters that are typed for each other
_ALIKE = str.maketrans("‘’“”ıأإآٱىیک", "''\"\"iااااييك")
_BEFORE_PRONOUN = regex.compile(ARABIC_PRONOUNS, regex.V1)
_INSIDE = -1


def find_mentions(text: str, term: str, whole_words: bool = True) -> list[Span]:
    """The spans of `term` in `text`, whatever their letter case, spacing, style of quotes and optional marks."""
    folded, places = _fold_with_places(text)
    spans, reached = [], 0
    for start, end in sorted(_occurrences(folded, fold(term))):
        if start < reached or _INSIDE in (places[start], places[end]):
            continue
        if not whole_words or (starts_a_word(folded, start) and ends_a_word(folded, start, end)):
            spans.append((places[start], places[end]))
            reached = end
    return spans


def is_term(text: str, span: Span, term: str) -> bool:
    """Whether `term` is at `span`, be it a whole word there or not."""
    if not 0 <= span[0] <= span[1] <= len(text):
        return False
    found = text[span[0] : span[1]]
    return found == term or fold(found) in _spellings(fold(term))


def fold(text: str) -> str:
    """Without the differences that `find_mentions` ignores."""
    return " ".join((text.lower() if text.isascii() else _fold_with_places(text)[0]).split())


def readable(text: str) -> str:
    """Of the same length. A tweet that was cut through an emoji holds half of one, which no tokenizer takes."""
    return text if text.isascii() else _HALF_CHARACTER.sub("\ufffd", text)


def _spellings(term: str) -> list[str]:
    """Arabic's article loses its first letter after ل, and a final ة becomes ت before a pronoun."""
    return [term, *([term[1:]] if term.startswith("ال") else []), *([term[:-1] + "ت"] if term.endswith("ة") else [])]


def _occurrences(folded: str, term: str) -> Iterator[Span]:
    for spelling in _spellings(term) if term else ():
        start = -1
        while (start := folded.find(spelling, start + 1)) >= 0:
            end = start + len(spelling)
            if len(spelling) < len(term):
                fits = folded[max(0, start - 1) : start] == "ل"
            else:
                fits = spelling == term or bool(_BEFORE_PRONOUN.match(folded, end))
            if fits:
                yield start, end


@lru_cache(maxsize=8)  # A text is asked about several terms in a row.
def _fold_with_places(text: str) -> tuple[str, Sequence[int]]:
    """Also where each position of the result, its end included, is in `text`: `_INSIDE` if within a character."""
    if text.isascii() and text.isprintable() and "  " not in text:
        return text.lower(), range(len(text) + 1)
    parts, places, position = [""], array("i"), 0
    for character in _CHARACTER.findall(text.replace("\u200c", " ")):  # Persian's half space
        part = _fold_character(character)
        if part and not part == parts[-1] == " ":
            parts.append(part)
            places.append(position)
            places.extend([_INSIDE] * (len(part) - 1))
        position += len(character)
    places.append(position)
    return "".join(parts), places


@lru_cache(maxsize=1 << 14)
def _fold_character(character: str) -> str:
    if character.isspace():
        return " "
    composed = unicodedata.normalize("NFKC" if _OTHER_SHAPES.match(character) else "NFC", character)
    return str(OPTIONAL.sub("", composed.casefold().replace("i\u0307", "i").translate(_ALIKE)))
