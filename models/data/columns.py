"""Finding a table's header, and which of its columns hold the text, the aspect, the span and the label."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from ..errors import InputError
from .table import Layout, Reading, as_text, filled

HEADER_SEARCH = 50  # rows

# Each role's usual names, in ranks. Two columns of one rank are ambiguous.
_TERMS, _CATEGORIES = ("aspectterm", "term"), ("category", "aspectcategory")
_USUAL: dict[str, list[tuple[str, ...]]] = {
    "text": [
        ("text", "sentence", "review", "comment"),
        ("reviewtext", "sentences", "reviews", "comments", "tweet"),
        # As app stores, shops and their scrapers export them
        ("reviewbody", "reviewcontent", "reviews.text", "commentcontent", "commenttext", "reviewcommentmessage"),
        ("rawtext", "fulltext", "sentencetext", "reviewdescription"),
        ("content", "body"),
        ("feedback", "message"),
    ],
    "label": [("label", "polarity", "sentiment")],
    "from": [("from",)],
    "to": [("to",)],
    "start": [("start",)],
    "begin": [("begin",)],
    "end": [("end",)],
    "ordinal": [("ordinal",)],
}
_ASPECTS: dict[str, list[tuple[str, ...]]] = {
    "atsa": [_TERMS, ("aspect",), ("target",), ("span", "mention"), _CATEGORIES],
    "acsa": [_CATEGORIES, ("aspect",), _TERMS, ("target",)],
}
_LISTED = {
    "text": "text, sentence, review, comment, content or body",
    "aspect": "aspect, term, aspect term, target or category",
    "label": "label, polarity or sentiment",
}


class Header(NamedTuple):
    rank: tuple[int, ...]  # The higher, the likelier
    row: int


def find_header(rows: Sequence[Sequence[Any]], reading: Reading, surely_a_table: bool) -> Header | None:
    """The likeliest of a file's first rows that names a text column."""
    found: list[Header] = []
    counts = [filled(row) for row in rows]
    # pandas leaves its first column unnamed.
    widths = [count + (not filled(row[:1]) and filled(row[1:2])) for row, count in zip(rows, counts, strict=True)]
    for index, row in enumerate(rows):
        names = [as_text(cell) for cell in row]
        if not _matches(names, "text", reading):
            continue
        roles = sum(bool(_matches(names, role, reading)) for role in _LISTED)
        # A row of data is no wider than its header, whatever its cells say.
        if any(widths[index] <= widths[header.row] > 1 for header in found):
            continue
        # With one usual name, a later row may well be data: a review that reads "Nice, comment", or a cell "review".
        if roles == 1 and any(counts[:index]):
            below = next((other for other in rows[index + 1 :] if filled(other)), row)
            under_a_title = counts[index - 1] < max(2, counts[index])
            if not (under_a_title and len(below) == len(row) and (surely_a_table or counts[index] > 1)):
                continue
        found.append(Header((roles, counts[index] > 1, -index, counts[index]), index))
    return max(found, default=None)


def names_a_role(cells: Sequence[str], reading: Reading) -> bool:
    return any(_matches(cells, role, reading) for role in _LISTED)


def find_column(table: Layout, role: str, reading: Reading) -> int | None:
    """Raises if two columns fit, or if a flag names one that is not there."""
    if not table.has_header:
        reading = Reading(task=reading.task)
    found = _matches(table.columns, role, reading)
    if len(found) > 1:
        names = " and ".join(repr(table.columns[index]) for index in found[:4])
        same = len({table.columns[index] for index in found}) == 1
        remedy = f"choose one with --{role}-column" if role in _LISTED and not same else "rename one"
        raise InputError(f"{table.path}: the columns {names} could each be the {role}; {remedy}")
    if not found and (role == "text" or getattr(reading, f"{role}_column", None) is not None):
        raise missing_column(table.path, table.columns, role, reading)
    return found[0] if found else None


def find_named(table: Layout, name: str) -> int:
    column = find_column(table, "aspect", Reading(aspect_column=name))
    assert column is not None
    return column


def find_span(table: Layout, reading: Reading) -> tuple[int, int] | None:
    """The columns of a term's offsets. Those named from and to come first: `predict` adds a start and an end."""
    for roles in (("from", "to"), ("start", "end"), ("begin", "end")) if reading.task == "atsa" else ():
        first, last = (find_column(table, role, reading) for role in roles)
        if first is not None and last is not None:
            return first, last
    return None


def missing_column(path: object, columns: Sequence[Any], role: str, reading: Reading, more: str = "") -> InputError:
    has = ", ".join(f"{as_text(name)!r:.30}" for name in columns[:20]) + ", ..." * (len(columns) > 20)
    if (wanted := getattr(reading, f"{role}_column")) is not None:
        return InputError(f"{path}: no column is named {wanted!r}; its columns are {has}")
    return InputError(
        f"{path}: no {role} column ({_LISTED[role]}) among {has}; name it with --{role}-column{more and ', or '}{more}"
    )


def _matches(names: Sequence[str], role: str, reading: Reading) -> list[int]:
    wanted = getattr(reading, f"{role}_column", None)
    if wanted in names:
        return [index for index, name in enumerate(names) if name == wanted]
    usual = _ASPECTS[reading.task] if role == "aspect" else _USUAL[role]
    ranks = usual if wanted is None else [(name_key(wanted),)]
    # A column that a flag gave one role does not get another by its name.
    taken = [name_key(name) for name in (reading.text_column, reading.aspect_column, reading.label_column) if name]
    keys = [name_key(name[:200]) for name in names]
    for rank in ranks:
        if found := [index for index, key in enumerate(keys) if key in rank and (wanted or key not in taken)]:
            return found
    return []


@lru_cache(maxsize=1 << 15)
def name_key(name: str) -> str:
    return re.sub(r"[\s_\-\ufeff\u200b]", "", unicodedata.normalize("NFKC", name).casefold())
