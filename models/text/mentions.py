"""Finding a term in a text, however either was typed."""

import re
import unicodedata
from functools import lru_cache

from .tokenizer import Span
from .word_tokenizer import STRAIGHT_QUOTES

MAX_ASPECT = 1_000  # characters
MAX_MENTIONS = 1_000  # of one aspect in one text. Each repeats the text in the output.

_ANY_QUOTE = {"'": "['‘’]", '"': '["“”]'}
_HALF_CHARACTER = re.compile("[\ud800-\udfff]")
# Thai, Lao, kana and Chinese characters, between whose words there are no spaces
_UNSPACED = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]")


def find_mentions(text: str, term: str, whole_words: bool = True) -> list[Span]:
    """The spans of `term` in `text`, whatever their letter case, spacing, style of quotes and form of accents."""
    spans, position = [], 0
    if not term.strip():
        return []
    search = _pattern(term).search
    while match := search(text, position):
        start, end = match.span()
        if whole_words and (_inside_a_word(text, start) or _inside_a_word(text, end)):
            position = start + 1
        else:
            spans.append((start, end))
            position = end
    return spans


def fold(text: str) -> str:
    """Without the differences that `find_mentions` ignores."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).translate(STRAIGHT_QUOTES)
    return " ".join(text.casefold().split())


def readable(text: str) -> str:
    """Of the same length. A tweet that was cut through an emoji holds half of one, which no tokenizer takes."""
    return text if text.isascii() else _HALF_CHARACTER.sub("\ufffd", text)


@lru_cache(maxsize=4096)
def _pattern(term: str) -> re.Pattern[str]:
    def either_form(character: str) -> str:
        apart = unicodedata.normalize("NFD", character)
        return _ANY_QUOTE.get(character) or (re.escape(character) if apart == character else f"(?:{character}|{apart})")

    words = unicodedata.normalize("NFC", term).translate(STRAIGHT_QUOTES).split()
    return re.compile(r"\s+".join("".join(map(either_form, word)) for word in words), re.IGNORECASE)


def _inside_a_word(text: str, position: int) -> bool:
    if not 0 < position < len(text):
        return False
    before, after = text[position - 1], text[position]
    return _in_word(before) and _in_word(after) and not _UNSPACED.search(before + after)


def _in_word(character: str) -> bool:
    """Letters, digits, and the accents and vowel signs that follow letters; not the mark that follows an emoji."""
    return character.isalnum() or (unicodedata.category(character) in ("Mn", "Mc") and character != "\ufe0f")
