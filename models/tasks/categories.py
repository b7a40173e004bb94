"""The aspect categories of a model, matched whatever their letter case. A model of terms has none."""

from collections.abc import Sequence

from ..errors import InputError


class Categories:
    def __init__(self, names: Sequence[str]) -> None:
        distinct = {_key(name): name for name in reversed(names)}
        self.names = [distinct[key] for key in sorted(distinct)]
        self._indices = {_key(name): index for index, name in enumerate(self.names)}

    def has(self, name: str) -> bool:
        return _key(name) in self._indices

    def index(self, name: str) -> int:
        if not self.has(name):
            raise InputError(f"unknown category {name!r:.60}; the model's categories are {', '.join(self.names)}")
        return self._indices[_key(name)]


def _key(name: str) -> str:
    return name.strip().casefold()
