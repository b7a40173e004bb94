"""Writing a file so that it is either whole, or as it was before."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ..errors import InputError, as_input_error


@contextmanager
def replacing(path: Path, scratch: Path | None = None) -> Iterator[Path]:
    """Yields a new file to write, beside `path` or in `scratch`. On success it takes the place of `path`."""
    target = Path(os.path.realpath(path))  # A link stays a link.
    partial = (scratch or target.parent) / f".{target.name[:50]}.{secrets.token_hex(4)}.partial"
    with as_input_error(path):
        if target.exists() and not target.is_file():
            raise InputError(f"{path}: expected a file to write, not a folder or a device")
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.touch(exist_ok=False)
            if target.exists():
                shutil.copymode(target, partial)
            yield partial
            flush_to_disk(partial)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)


def flush_to_disk(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def check_not_among(path: Path, flag: str, others: Iterable[Path], what: str) -> None:
    """Refuses to write over a file that the command needs, under whichever name."""
    with as_input_error(path):
        for other in others:
            if os.path.realpath(path) == os.path.realpath(other) or (
                path.exists() and other.exists() and path.samefile(other)
            ):
                raise InputError(f"{path}: {flag} is {what}, which would be lost; choose another name")
