"""The aspect categories of a model, matched whatever their letter case. A model of terms has none."""

from collections.abc import Sequence

from ..errors import InputError


class Categories:
    def __init__(self, names: Sequence[str]) -> None:
        distinct = {_key(name): name for name in reversed(names)}
        self.names = [distinct[key] for key in sorted(distinct)]
        self._indices = {_key(name): index for index, name in enumerate(self.names)}

    def index(self, name: str) -> int:
        if _key(name) not in self._indices:
            raise InputError(f"unknown category {name!r:.60}; the model's categories are {', '.join(self.names)}")
        return self._indices[_key(name)]


def _key(name: str) -> str:
    return name.strip().casefold()
