"""From a label as typed to its name."""

import re
import unicodedata
from collections.abc import Mapping
from typing import Any

from ..errors import InputError
from ..examples import DEFAULT_LABELS
from .table import as_text

CONFLICT = "conflict"

_WORDS = {name: name for name in (*DEFAULT_LABELS, CONFLICT)} | {name[:3]: name for name in DEFAULT_LABELS}
_NUMBERS = dict(zip(("-1", "0", "1"), DEFAULT_LABELS, strict=True))


class Labels:
    """One file's labels. A `label_map` takes the place of the usual numbers, so that none is read by two codings."""

    def __init__(self, label_map: Mapping[str, str] | None) -> None:
        self._mapped = bool(label_map)
        self._names = _WORDS | ({} if label_map else _NUMBERS)
        self._seen: dict[str, str | None] = {}
        for code, name in (label_map or {}).items():
            if _key(name) not in _WORDS:
                raise InputError(f"--label-map: {name!r:.40} is not {', '.join(DEFAULT_LABELS)} or {CONFLICT}")
            self._names[_key(code)] = _WORDS[_key(name)]

    def name(self, cell: Any) -> str | None:
        """None for a blank cell."""
        typed = as_text(cell)
        if typed not in self._seen:
            key = _key(typed)
            if key and key not in self._names:
                remedy = "add it to --label-map" if self._mapped else f"or map each label, as in {_example(key)}"
                known = "" if self._mapped else f"expected {', '.join(DEFAULT_LABELS)} or -1, 0, 1, "
                raise InputError(f"unknown label {typed!r:.40}; {known}{remedy}")
            self._seen[typed] = self._names.get(key)
        return self._seen[typed]

    def check_coding(self) -> None:
        """Once every label is read. Without a -1, a 0 is as likely to mean negative as neutral."""
        keys = set(map(_key, self._seen))
        if not self._mapped and "0" in keys and "-1" not in keys:
            raise InputError(
                "the labels have a 0 but no -1, which is ambiguous; say what they mean with "
                "--label-map 0=negative,1=positive or --label-map 0=neutral,1=positive"
            )


def _example(key: str) -> str:
    if key in ("3", "4", "5"):
        return "--label-map 1=negative,2=negative,3=neutral,4=positive,5=positive"
    return "--label-map " + ("0=negative,1=neutral,2=positive" if key == "2" else "bad=negative,good=positive")


def _key(label: object) -> str:
    """Such as "-1" for " −1.0"."""
    key = unicodedata.normalize("NFKC", str(label)).strip().casefold()
    number = re.fullmatch(r"(?:\+|([-−–]))?(\d+)(?:[.,]0+)?", key)
    return "-" * bool(number[1]) + number[2] if number else key
