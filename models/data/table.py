"""The one shape that every format is read into."""

import datetime
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..errors import InputError, as_input_error
from .limits import MAX_CELL, MAX_COLUMNS

Row = tuple[int, list[Any]]  # Where it is in the file, counted from 1, and a cell per column

# The columns of the formats that have no header of their own
ANNOTATION_COLUMNS = ["text", "aspect", "from", "to", "label"]


@dataclass(frozen=True, kw_only=True)
class Reading:
    """What a user may say about a file. Whatever is None is worked out from the file."""

    task: str = "atsa"
    text_column: str | None = None
    aspect_column: str | None = None
    label_column: str | None = None
    label_map: Mapping[str, str] | None = None
    sheet: str | None = None
    encoding: str | None = None
    texts_only: bool = False  # The aspects come from elsewhere, so a row of XML is a sentence, not an annotation.


@dataclass(kw_only=True)
class Table:
    """Iterating gives the rows that are not empty, and can be done again."""

    path: Path
    format: str
    columns: list[str]
    read: Callable[[], Iterable[Row]]
    unit: str = "line"  # What a row's number counts
    has_header: bool = True  # Whether the file chose the columns' names
    typed: bool = True  # Whether it tells the number 7 from the text "7"
    notes: list[str] = field(default_factory=list)  # What was left out or assumed

    def __post_init__(self) -> None:
        if len(self.columns) > MAX_COLUMNS:
            raise InputError(f"{self.path}: it has more than the limit of {MAX_COLUMNS:,} columns")

    def __iter__(self) -> Iterator[Row]:
        with as_input_error(self.path):
            for row in self.read():
                for cell in row[1]:
                    if type(cell) is str and len(cell) > MAX_CELL:
                        raise self.error(row[0], f"a cell is over the limit of {MAX_CELL:,} characters")
                yield row

    def error(self, number: int, cause: object) -> InputError:
        return InputError(f"{self.path}, {self.unit} {number}: {cause}")


def as_text(cell: Any) -> str:
    if type(cell) is str:
        return cell
    if cell is None:
        return ""
    if isinstance(cell, datetime.datetime) and cell.time() == datetime.time():
        return str(cell.date())  # A workbook keeps a date as its midnight.
    return str(cell)


def filled(cells: Iterable[Any]) -> int:
    """How many of the cells are not blank."""
    return sum(bool(as_text(cell).strip()) for cell in cells)
