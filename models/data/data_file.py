"""A file's bytes or lines, whether or not it is gzipped."""

import gzip
import json
import re
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO, TextIOWrapper
from pathlib import Path
from typing import IO, Any

from ..errors import InputError, as_input_error
from .limits import MAX_LINE, MAX_STREAMED_MIB, MAX_WHOLE_MIB, check_size

GZIP_MAGIC = b"\x1f\x8b"
HEAD_BYTES = 1 << 16
UNDECODED = re.compile("[\udc80-\udcff]")  # What "surrogateescape" makes of a bad byte


class DataFile:
    def __init__(self, path: Path, encoding: str | None) -> None:
        """UTF-8, unless `encoding` or a byte-order mark says otherwise."""
        with as_input_error(path):
            status = path.stat()
            if not stat.S_ISREG(status.st_mode):
                raise InputError(f"{path}: expected a file, not a folder or a pipe")
            check_size(path, status.st_size, MAX_STREAMED_MIB, "a file")
            with path.open("rb") as file:
                self.path, self._size, self._gzipped = path, status.st_size, file.read(2) == GZIP_MAGIC
        with self._opened() as file:
            self.head = file.read(HEAD_BYTES)
        self.encoding = encoding or json.detect_encoding(self.head)
        self.suffix = Path(path.name.lower().removesuffix(".gz")).suffix

    def whole(self, what: str) -> bytes:
        check_size(self.path, self._size, MAX_WHOLE_MIB, what)
        with self._opened() as file:
            content = file.read((MAX_WHOLE_MIB << 20) + 1) if self._gzipped else file.read()
        if len(content) > MAX_WHOLE_MIB << 20:
            raise InputError(f"{self.path}: unpacked, it is over the limit of {MAX_WHOLE_MIB} MiB for {what}; split it")
        return content

    def seekable(self) -> IO[bytes]:
        """For a format whose index is at its end."""
        return BytesIO(self.whole("a gzipped workbook or Parquet file")) if self._gzipped else self.path.open("rb")

    def lines(self, limit: int = MAX_LINE) -> Iterator[str]:
        """With their line ends, as typed."""
        total = 0
        # Bad bytes are let through and then looked for, which gives their line.
        with self._opened() as raw, TextIOWrapper(raw, self.encoding, "surrogateescape", newline="") as file:
            for number, line in enumerate(iter(lambda: file.readline(limit + 1), ""), start=1):
                if len(line) > limit:
                    raise InputError(f"{self.path}, line {number}: the line is over the limit of {limit:,} characters")
                if (total := total + len(line)) > MAX_STREAMED_MIB << 20:
                    check_size(self.path, total, MAX_STREAMED_MIB, "a file once unpacked")
                if not line.isascii() and UNDECODED.search(line):
                    expected = self.encoding.removesuffix("-sig").upper()
                    raise InputError(
                        f"{self.path}, line {number}: the encoding is not {expected}; "
                        "save it as UTF-8, or name its encoding, such as --encoding cp1252"
                    )
                yield line if number > 1 else line.removeprefix("\ufeff")

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        with as_input_error(self.path), (gzip.open if self._gzipped else open)(self.path, "rb") as file:
            try:
                yield file
            except (EOFError, zlib.error, gzip.BadGzipFile) as error:
                raise InputError(f"{self.path}: the gzip archive is cut short or damaged") from error
