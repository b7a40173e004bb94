"""What each row of a table says: its text, its aspect, and that aspect's span."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..text.tokenizer import Span
from .columns import find_column, find_span
from .table import Reading, Table, as_text

_WHOLE_NUMBER = re.compile(r"\s*(-?[0-9]{1,15})(?:[.,]0+)?\s*")


class Record(NamedTuple):
    number: int  # Where it is in the file
    cells: list[Any]
    text: str
    aspect: str  # Empty without one
    span: Span | None


class Records:
    def __init__(self, table: Table, reading: Reading) -> None:
        self.table = table
        self.text_column = find_column(table, "text", reading) or 0  # A table without one is refused.
        self.aspect_column = None if reading.texts_only else find_column(table, "aspect", reading)
        self._span_columns = None if self.aspect_column is None else find_span(table, reading)

    def __iter__(self) -> Iterator[Record]:
        for number, cells in self.table:
            text, aspect, span = self._text(number, cells, self.text_column), "", None
            if self.aspect_column is not None:
                aspect = self._text(number, cells, self.aspect_column)
                aspect = "" if aspect.strip() in ("", "NULL") else aspect
            if aspect and self._span_columns:
                span = self._span(number, *(cells[column] for column in self._span_columns))
            yield Record(number, cells, text, aspect, span)

    def _text(self, number: int, cells: list[Any], column: int) -> str:
        if isinstance(cells[column], dict | list):
            name = self.table.columns[column]
            raise self.table.error(number, f"{name!r} holds a list or an object; expected one text, and a row for each")
        return as_text(cells[column])

    def _span(self, number: int, first: Any, last: Any) -> Span | None:
        """None where the cells hold no numbers: they may be blank, or dates or places that share the names."""
        start, end = (_WHOLE_NUMBER.fullmatch(as_text(cell)) for cell in (first, last))
        if start and end:
            return int(start[1]), int(end[1])
        if start or end:
            raise self.table.error(number, f"a span needs two whole numbers, not {first!r:.20} and {last!r:.20}")
        return None
