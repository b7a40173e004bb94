"""The error that a user's mistake raises."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

PathLike = str | os.PathLike[str]


class InputError(ValueError):
    """A file, folder or argument cannot be used. The message is one line that names it and the cause.

    >>> import absacap_models
    >>> try:
    ...     absacap_models.read_examples("missing.csv")
    ... except absacap_models.InputError as error:
    ...     print(error)
    missing.csv: No such file or directory
    """


class AspectTooLongError(InputError):
    """The encoder cannot read the whole of an aspect."""


@contextmanager
def as_input_error(path: PathLike) -> Iterator[None]:
    """Turns a failure to read, decode or write `path` into an `InputError` that names it."""
    try:
        yield
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: the encoding is not valid {error.encoding.upper()}; save it as UTF-8") from error
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from error
