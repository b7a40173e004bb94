"""Parquet, a few rows at a time."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow
import pyarrow.parquet

from ...errors import InputError
from ..data_file import DataFile
from ..table import Row, Table

_BATCH = 256  # rows


def read_parquet(file: DataFile) -> Table:
    with _opened(file) as parquet:
        names, types = parquet.schema_arrow.names, [*map(_readable_type, parquet.schema_arrow.types)]

    def read() -> Iterator[Row]:
        with _opened(file) as parquet:
            batches = (
                zip(batch.columns, types, strict=True) for batch in parquet.iter_batches(_BATCH, use_threads=False)
            )
            columns = ([column.cast(kind, safe=False).to_pylist() for column, kind in batch] for batch in batches)
            for number, cells in enumerate((row for batch in columns for row in zip(*batch, strict=True)), start=1):
                yield number, [None if type(cell) is float and math.isnan(cell) else cell for cell in cells]

    return Table(path=file.path, format="Parquet", columns=names, read=read, unit="row", arrow_types=types)


def _readable_type(kind: Any) -> Any:
    """Python's times end at microseconds, and pandas writes nanoseconds."""
    if pyarrow.types.is_dictionary(kind):
        return kind.value_type
    if getattr(kind, "unit", None) != "ns":
        return kind
    if pyarrow.types.is_timestamp(kind):
        return pyarrow.timestamp("us", kind.tz)
    return pyarrow.duration("us") if pyarrow.types.is_duration(kind) else pyarrow.time64("us")


@contextmanager
def _opened(file: DataFile) -> Iterator[Any]:
    try:
        with file.seekable() as stream:
            yield pyarrow.parquet.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
    except InputError:
        raise
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(f"{file.path}: the Parquet file is cut short or damaged: {error!s:.100}") from error
