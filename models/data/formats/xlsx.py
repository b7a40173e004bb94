"""An XLSX sheet's rows as its user sees them.

calamine is faster, but gives 7 for an id that is shown as 007, and nothing for "#N/A" or for a review that
starts with "=".
"""

import re
from collections.abc import Iterator
from typing import IO, Any

import openpyxl
from openpyxl.cell.read_only import EmptyCell
from openpyxl.utils.escape import unescape


def open_xlsx(file: IO[bytes], computed: bool = False) -> Any:
    return openpyxl.load_workbook(file, read_only=True, keep_links=False, data_only=computed)


def xlsx_rows(file: IO[bytes], sheet: Any, width: int) -> Iterator[list[Any]]:
    """`width` leaves out the empty cells that a style may put as far as the last column."""
    sheet.reset_dimensions()  # Some programs declare a sheet smaller than it is.
    computed = _computed_rows(file, sheet.title, width)
    for number, row in enumerate(sheet.iter_rows(max_col=width), start=1):
        if set(map(type, row)) == {EmptyCell}:
            yield []
            continue
        values = [None if cell.value is None else _value(cell) for cell in row]
        if formulas := [index for index, cell in enumerate(row) if cell.data_type == "f"]:
            results = next(results for other, results in computed if other == number)
            for index in formulas:
                # A formula that was never computed is text that a program took for one, such as "=) great".
                if results[index].value is not None or results[index].data_type == "str":
                    values[index] = _value(results[index])
        yield values


def _computed_rows(file: IO[bytes], title: str, width: int) -> Iterator[tuple[int, Any]]:
    """The same rows with each formula's last result. Nothing is read until one is asked for."""
    sheet = open_xlsx(file, computed=True)[title]
    sheet.reset_dimensions()
    yield from enumerate(sheet.iter_rows(max_col=width), start=1)


def _value(cell: Any) -> Any:
    if type(cell.value) is str:
        return unescape(cell.value)  # Excel writes a carriage return as _x000D_.
    if type(cell.value) is int and re.fullmatch("00+", cell.number_format or ""):
        return str(cell.value).zfill(len(cell.number_format))  # An id that is shown as 007
    return cell.value
