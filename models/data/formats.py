"""Telling a data file's format by its content."""

import re
import stat
from pathlib import Path

from ..errors import InputError, PathLike, as_input_error
from ..tasks import TASKS
from .delimited import read_delimited
from .json_records import read_json
from .limits import MAX_STREAMED_MIB, check_size
from .semeval import read_semeval
from .table import Reading, Table
from .text_file import TextFile
from .three_lines import MARK, read_three_lines

_HEAD_BYTES = 1 << 16
# A review may start with "<3", "<b>" or "[1]".
_XML = re.compile(r"<(\?xml|!DOCTYPE|!--|(sentences?|Reviews?)[\s>])")
_JSON = re.compile(r'\{\s*["}]|\[\s*[{\[]|\[\s*\]\s*$')
_COMMENTED_JSON = re.compile(r'(?:(?:#|//).*\n\s*)+(?:\[\s*)?\{\s*"')
_NOT_READ = {
    b"\xd0\xcf\x11\xe0": "this is an old or password-protected workbook; save it as XLSX or CSV",
    b"\x1f\x8b": "this is a gzip archive; unpack it",
    b"%PDF-": "this is a PDF; give a spreadsheet or text",
    b"PAR1": "this is Parquet; save it as CSV or JSON Lines",
}


def open_table(path: PathLike, reading: Reading) -> Table:
    path = Path(path)
    _check(reading)
    with as_input_error(path):
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise InputError(f"{path}: expected a file, not a folder or a pipe")
        check_size(path, status.st_size, MAX_STREAMED_MIB, "a file")
        with path.open("rb") as stream:
            start = stream.read(_HEAD_BYTES)
        for magic, cause in _NOT_READ.items():
            if start.startswith(magic):
                raise InputError(f"{path}: {cause}")
        if start.startswith(b"PK\x03\x04"):
            from .workbook import read_workbook  # openpyxl is slow to import.

            return read_workbook(path, reading)

        file = TextFile.of(path, start, reading.encoding)
        head = start.decode(file.encoding, errors="replace").lstrip("\ufeff").lstrip()
        if not head and len(start) < _HEAD_BYTES:
            raise InputError(f"{path}: the file is empty")
        if head.startswith("```"):
            raise InputError(f"{path}: it starts with a Markdown fence; remove the lines of ```")
        if _COMMENTED_JSON.match(head):
            raise InputError(f"{path}: it starts with a comment, which JSON does not allow; remove it")
        if _XML.match(head):
            return read_semeval(path, reading)
        if _JSON.match(head):
            return read_json(file, head)
        if MARK in re.split(r"[\r\n]", head, maxsplit=1)[0]:
            return read_three_lines(file, reading)
        if path.suffix.lower() == ".xml" and head.startswith("<"):
            return read_semeval(path, reading)
        if path.suffix.lower() in (".json", ".jsonl", ".ndjson") and head.startswith(("{", "[")):
            return read_json(file, head)
        return read_delimited(file, reading)


def _check(reading: Reading) -> None:
    if reading.task not in TASKS:
        raise InputError(f"task must be {' or '.join(TASKS)}, not {reading.task!r:.40}")
    try:
        "".encode(reading.encoding or "utf-8")
    except (LookupError, ValueError) as error:
        raise InputError(f"unknown encoding {reading.encoding!r:.40}; try utf-8, cp1252 or utf-16") from error
