"""One sheet of an XLSX, XLS or ODS workbook."""

import warnings
import zipfile
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import IO, Any

from python_calamine import PasswordError, SheetTypeEnum, SheetVisibleEnum, load_workbook

from ...errors import InputError
from ..columns import HEADER_SEARCH, find_header, missing_column
from ..data_file import DataFile
from ..limits import MAX_SHEET_CELLS, MAX_SHEET_ROWS, MAX_UNPACKED_MIB, check_size
from ..table import Layout, Reading, Row, Table, as_text, filled
from .xlsx import open_xlsx, xlsx_rows

_TOO_LARGE = f"a sheet is over the limit of {MAX_SHEET_ROWS:,} rows or {MAX_SHEET_CELLS:,} cells"


def read_workbook(file: DataFile, reading: Reading) -> Table:
    # Given a path, the libraries go by its suffix. openpyxl's warnings are about styles and extensions.
    with file.seekable() as stream, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return _read(file, stream, reading)
        except InputError:
            raise
        except PasswordError as error:
            raise InputError(f"{file.path}: the workbook has a password; save it without one") from error
        except Exception as error:  # Zip, XML and each part of a workbook raise kinds of their own.
            cause = str(error.__cause__ or error).partition("\n")[0]
            if "overflow" in cause or "limit exceeded" in cause:
                raise InputError(f"{file.path}: {_TOO_LARGE}") from error
            raise InputError(
                f"{file.path}: not a workbook, or one that is damaged, has a password or is over the limit of "
                f"{MAX_SHEET_CELLS:,} cells ({cause:.100}); save it as XLSX or CSV"
            ) from error


def _kind(file: DataFile, stream: IO[bytes]) -> str:
    if not file.head.startswith(b"PK"):
        return "XLS"
    members = {member.filename: member.file_size for member in zipfile.ZipFile(stream).infolist()}
    check_size(file.path, sum(members.values()), MAX_UNPACKED_MIB, "a workbook once unpacked")
    return "ODS" if "content.xml" in members else "XLSB" if "xl/workbook.bin" in members else "XLSX"


def _read(file: DataFile, stream: IO[bytes], reading: Reading) -> Table:
    path, kind = file.path, _kind(file, stream)
    stream.seek(0)
    book = load_workbook(stream)
    sheets = {sheet.name: sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet}
    if reading.sheet is None:
        names = [name for name, sheet in sheets.items() if sheet.visible == SheetVisibleEnum.Visible]
    elif not (names := [name for name in sheets if name.casefold() == reading.sheet.casefold()]):
        raise InputError(f"{path}: no sheet is named {reading.sheet!r}; its sheets are {', '.join(map(repr, sheets))}")
    widths = {name: _checked_width(file, book.get_sheet_by_name(name)) for name in names}
    xlsx = open_xlsx(stream) if kind == "XLSX" else None

    def rows_of(name: str) -> Iterator[list[Any]]:
        if xlsx:
            return _trimmed(xlsx_rows(stream, xlsx[name], widths[name]))
        return _trimmed([*map(_value, row)] for row in book.get_sheet_by_name(name).to_python(skip_empty_area=False))

    heads = {name: _padded(list(islice(rows_of(name), HEADER_SEARCH))) for name in names}
    headers = {name: header for name, head in heads.items() if (header := find_header(head, reading, True))}
    if not headers:
        columns = max((row for head in heads.values() for row in head), key=filled, default=[])
        if not filled(columns):
            raise InputError(f"{path}: the workbook is empty")
        raise missing_column(path, columns, "text", reading)
    if len(headers) > 1:
        raise InputError(f"{path}: the sheets {', '.join(map(repr, headers))} each hold texts; choose one with --sheet")
    [(name, header)] = headers.items()

    notes = [f"read the sheet {name!r}, one of {len(sheets)}"] if len(sheets) > 1 and reading.sheet is None else []
    if above := sum(bool(filled(row)) for row in heads[name][: header.row]):
        notes.append(f"the header is in row {header.row + 1}; left out {above} row{'s' * (above > 1)} above it")
    (_, titles), *rows = (
        (number, cells) for number, cells in enumerate(rows_of(name), 1) if number > header.row and cells
    )
    # A table may start anywhere in its sheet.
    everything = [titles, *(cells for _, cells in rows)]
    first = min(next(index for index, cell in enumerate(cells) if cell is not None) for cells in everything)
    width = max(map(len, everything))

    def fit(cells: list[Any]) -> list[Any]:
        return (cells + [None] * (width - len(cells)))[first:]

    def read() -> Iterator[Row]:
        return ((number, fit(cells)) for number, cells in rows)

    return Table(
        path=path, format=kind, for_excel=True, columns=[*map(as_text, fit(titles))], read=read, unit="row", notes=notes
    )


def _checked_width(file: DataFile, sheet: Any) -> int:
    """calamine is quick, so a sheet past a limit is refused before the slower reader starts."""
    height, width = (last + 1 for last in sheet.end or (0, 0))
    if height > MAX_SHEET_ROWS or height * width > MAX_SHEET_CELLS:
        raise InputError(f"{file.path}: {_TOO_LARGE}")
    layout = Layout(path=file.path, format="workbook", columns=[], unit="row")
    for number, row in enumerate(sheet.iter_rows() if sheet.end else (), start=1):
        layout.check_cells(number, filter(None, row))
    return int(width)


def _padded(rows: list[list[Any]]) -> list[list[Any]]:
    width = max(map(len, rows), default=0)
    return [row + [None] * (width - len(row)) for row in rows]


def _trimmed(rows: Iterable[list[Any]]) -> Iterator[list[Any]]:
    """Without the empty cells at each row's end."""
    for values in rows:
        while values and values[-1] in (None, ""):
            values.pop()
        yield values if len(values) == 1 or filled(values) else []


def _value(cell: Any) -> Any:
    """calamine gives a blank as text, and a whole number as a float."""
    return None if cell == "" else int(cell) if type(cell) is float and cell.is_integer() and abs(cell) < 1e15 else cell
