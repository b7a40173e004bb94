"""CSV, TSV, and plain text with a review per line."""

import csv
import re
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from statistics import mean
from typing import NamedTuple

from ...errors import InputError
from ..columns import HEADER_SEARCH, Header, find_header, missing_column, names_a_role
from ..data_file import DataFile
from ..limits import MAX_CELL
from ..table import MalformedCells, Reading, Row, Table, filled

_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\udcff"  # Never in a line of a DataFile
_TABLE_SUFFIXES = (".csv", ".tsv", ".tab")
_QUOTED = re.compile(r'\s*"((?:[^"]|"")*)"\s*')


class _Parsed(NamedTuple):
    number: int  # Of its first line
    cells: list[str]
    lines: list[str]  # Those that the parser read for it
    error: csv.Error | None = None  # If so, the cells are those of its first line, with stray quotes as text.


def read_delimited(file: DataFile, reading: Reading) -> Table:
    heads = {separator: list(islice(_parse(file, separator, True), HEADER_SEARCH)) for separator in _SEPARATORS}
    samples = {separator: [record.cells for record in head] for separator, head in heads.items()}
    surely_a_table = file.suffix in _TABLE_SUFFIXES or reading.text_column is not None
    headers = {separator: find_header(rows, reading, surely_a_table) for separator, rows in samples.items()}
    found = [(header, separator) for separator, header in headers.items() if header]
    if found:
        header, separator = max(found, key=lambda pair: _likelihood(pair[0], heads[pair[1]]))
        return _with_header(file, separator, heads[separator], header.row)

    rows = max(([row for row in sample if filled(row)] for sample in samples.values()), key=_most_common_width)
    columns = next((row for row in rows if len(row) == _most_common_width(rows)), [])
    if surely_a_table or _looks_like_a_table(rows, reading):
        more = "name the file .txt if each line is a review" if surely_a_table else ""
        raise missing_column(file.path, columns, "text", reading, more)
    return Table(
        path=file.path,
        format="plain text",
        columns=["text"],
        read=lambda: ((n, [text]) for n, line in enumerate(file.lines(), 1) if (text := line.rstrip("\r\n"))),
        has_header=False,
        typed=False,
    )


def starts_with_header(file: DataFile, reading: Reading) -> bool:
    """Whether the first record names a text column, and is as wide as the next. Cells may then hold anything."""
    for separator in _SEPARATORS:
        rows = list(islice(filter(filled, (record.cells for record in _parse(file, separator, True))), 2))
        if find_header(rows[:1], reading, True) and len(rows[0]) == len(rows[-1]):
            return True
    return False


def _likelihood(header: Header, head: list[_Parsed]) -> tuple[object, ...]:
    """Where several separators give a header, the one that gives valid rows of its width, and leaves no tab in it."""
    names = head[header.row].cells
    fitting = [record.error is None and len(record.cells) == len(names) for record in head[header.row :]]
    return header.rank[:-1], mean(fitting), "\t" not in "".join(names), header.rank[-1]


def _parse(file: DataFile, separator: str, spaced: bool, skip: int = 0) -> Iterator[_Parsed]:
    """After a record that is not valid CSV, it goes on from that record's second line."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL))  # The whole process's, so it is only ever raised.
    lines, number = islice(file.lines(), skip, None), skip + 1
    again: deque[str] = deque()
    taken: list[str] = []
    spanning_error = ""

    def feed() -> Iterator[str]:
        while line := again.popleft() if (is_repeated := bool(again)) else next(lines, ""):
            taken.append(line)
            # These lines were just read from inside a quote, and failed. Trying each time would take quadratic time.
            if is_repeated and len(taken) > 1:
                raise csv.Error(spanning_error)
            yield line

    while True:
        try:
            # Unless strict, a quote that is never closed swallows the rows after it.
            for cells in csv.reader(feed(), delimiter=separator, skipinitialspace=spaced, strict=True):
                yield _Parsed(number, cells, taken)
                number, taken = number + len(taken), []
            return
        except csv.Error as error:
            yield _Parsed(number, _split(taken[0], separator), taken, error)
            spanning_error = str(error) if len(taken) > 1 else spanning_error
            again.extendleft(reversed(taken[1:]))
            number, taken = number + 1, []


def _split(line: str, separator: str) -> list[str]:
    cells = line.rstrip("\r\n").split(separator)
    return [match[1].replace('""', '"') if (match := _QUOTED.fullmatch(cell)) else cell for cell in cells]


def _most_common_width(rows: list[list[str]]) -> int:
    widths = [len(row) for row in rows]
    return max(widths, key=widths.count, default=0)


def _looks_like_a_table(rows: list[list[str]], reading: Reading) -> bool:
    """Whether every line has the same few cells, under what could be their names."""
    if len(rows) < 2 or len(rows[0]) < 2 or any(len(row) != len(rows[0]) for row in rows):
        return False
    return names_a_role(rows[0], reading) or all(re.fullmatch(r"\w*", name) for name in rows[0])


@dataclass
class _Body:
    """What lies below the header."""

    file: DataFile
    skip: int  # lines
    width: int  # Of the header as written
    separator: str
    spaced: bool  # Whether a space follows each separator
    note: Callable[[str], None]

    def rows(self, width: int) -> Iterator[Row]:
        for number, cells in self._cells():
            # In a file of one column, a blank cell is a row whose text is blank.
            if not cells or (self.separator != _NO_SEPARATOR and not "".join(cells).strip()):
                continue
            if len(cells) > width and filled(cells[width:]):
                remedy = f"put quotes around text that holds {self.separator!r}"
                cause = getattr(cells, "cause", f"{len(cells)} cells, but the header has {width}; {remedy}")
                yield number, MalformedCells([*cells[: width - 1], self.separator.join(cells[width - 1 :])], cause)
            else:
                if len(cells) != width:
                    cells[:] = (cells + [""] * width)[:width]
                yield number, cells

    def _cells(self) -> Iterator[Row]:
        for record in _parse(self.file, self.separator, self.spaced, self.skip):
            if record.error:
                yield record.number, self._with_bad_quote(record, record.error)
            elif len(record.lines) > 1 and self._may_be_rows(record.lines) and self._first_bad_quote:
                if self.width == 1:
                    raise InputError(
                        f"{self.file.path}, line {self._first_bad_quote}: a stray quote leaves it unclear whether "
                        f"the quotes at line {record.number} enclose one text; "
                        'put each text in quotes, and write a " inside it as ""'
                    )
                yield from enumerate((_split(line, self.separator) for line in record.lines), record.number)
            else:
                yield record.number, record.cells

    @property
    def _quotes_are_rare(self) -> bool:
        """Most programs write these without quoting, and a review may start with a quotation."""
        return self.separator in ("\t", _NO_SEPARATOR)

    def _may_be_rows(self, lines: list[str]) -> bool:
        """Whether one cell's opening quote and another's closing one may have joined whole rows by chance."""
        return self._quotes_are_rare and all(
            line.count(self.separator) == self.width - 1 for line in lines if line.strip()
        )

    @cached_property
    def _first_bad_quote(self) -> int | None:
        return next(
            (one.number for one in _parse(self.file, self.separator, self.spaced, self.skip) if one.error), None
        )

    def _with_bad_quote(self, record: _Parsed, error: csv.Error) -> list[str]:
        """A bad quote that ends with its line spoils only that. Otherwise, where the next row starts is a guess."""
        ends_with_line = len(record.lines) == 1 and record.lines[0].count('"') % 2 == 0
        if len(record.cells) == self.width and (ends_with_line or self._quotes_are_rare):
            self.note("some of its quotes do not enclose cells, so those are read as text")
            return record.cells
        if ends_with_line:
            return MalformedCells(record.cells, _explain(error))
        raise InputError(f"{self.file.path}, line {record.number}: {_explain(error)}")


def _explain(error: csv.Error) -> str:
    if "field limit" in str(error):
        return f"a cell is over the limit of {MAX_CELL:,} characters, or a quote is never closed"
    if "end of data" in str(error):
        return "a quote is never closed"
    return f'not valid CSV ({error}); close each quoted cell, and write a " inside it as ""'


def _with_header(file: DataFile, separator: str, head: list[_Parsed], index: int) -> Table:
    header = head[index]
    lines = header.lines[:1] if header.error else header.lines
    columns, outside_quotes = list(header.cells), re.sub(r'"[^"]*"', "x", "".join(lines))
    table = Table(
        path=file.path,
        format="TSV" if separator == "\t" and len(columns) > 1 else "CSV",
        columns=columns,
        read=lambda: body.rows(len(columns)),
        typed=False,
    )
    spaced = outside_quotes.count(separator + " ") >= max(1, filled(columns) - 1)
    separator = separator if len(columns) > 1 else _NO_SEPARATOR
    body = _Body(file, header.number + len(lines) - 1, len(columns), separator, spaced, table.note)
    if above := sum(bool(filled(record.cells)) for record in head[:index]):
        table.note(f"the header is on line {header.number}; left out {above} line{'s' * (above > 1)} above it")
    # A separator at the end of every line makes no column.
    if not columns[-1].strip():
        used = max(index for index, name in enumerate(columns) if name.strip()) + 1
        for _, cells in table.read():
            while used < len(columns) and filled(cells[used:]) and not isinstance(cells, MalformedCells):
                used += 1
            if used == len(columns):
                break
        del columns[used:]
    return table
