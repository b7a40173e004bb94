"""`--by COLUMN`: which group each row is in. Dates are grouped by month."""

import re
from collections import Counter
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from typing import Any

from ..data.table import as_text, whole_number
from ..errors import InputError

BLANK, OTHERS = "(blank)", "(all others)"
_SHOWN, _MOST_VALUES = 60, 200_000
_TIME = re.compile(r"(?:T|,?\s+)\d\d?:\d\d.*")
_NUMBER = re.compile(r"-?\d+([.,]\d+)?")
_DATES = [
    form.replace("YEAR", year).replace("MONTH", month)
    for form in (
        *("%Y-%m-%d", "%Y/%m/%d", "%d.%m.YEAR", "%d/%m/YEAR", "%m/%d/YEAR", "%d-%m-%Y", "%m-%d-%Y"),
        *("MONTH %d, %Y", "%d MONTH %Y", "%d-MONTH-YEAR", "%Y-%m", "%m/%Y", "MONTH %Y"),
    )
    for year in (("%Y", "%y") if "YEAR" in form else ("",))
    for month in (("%B", "%b") if "MONTH" in form else ("",))
]


class Grouping:
    """Shown every cell of the column with `see`, and then `settle`d, it gives each cell's group."""

    def __init__(self, name: str) -> None:
        self.name, self._values = name, Counter[str]()
        self.groups: list[str] = []  # In the order to show them
        self._group_of: dict[str, str] = {}

    def see(self, cell: Any) -> None:
        self._values[_value(cell)] += 1
        if len(self._values) > _MOST_VALUES:
            raise InputError(f"--by: {self.name!r:.40} has over {_MOST_VALUES:,} values; choose a column with fewer")

    def settle(self) -> None:
        months = self._months()
        sizes = Counter[str]()
        for value, count in self._values.items():
            sizes[months.get(value, value)] += count
        self.groups = [name for name, _ in sizes.most_common() if name != BLANK][:_SHOWN]
        if months:
            self.groups.sort()
        elif all(map(_NUMBER.fullmatch, self.groups)):
            self.groups.sort(key=lambda name: float(name.replace(",", ".")))
        shown = {*self.groups, BLANK}
        self.groups += [OTHERS] * bool(sizes.keys() - shown) + [BLANK] * (BLANK in sizes)
        self._group_of = {value: name for value in self._values if (name := months.get(value, value)) in shown}

    def of(self, cell: Any) -> str:
        return self._group_of.get(_value(cell), OTHERS)

    def _months(self) -> dict[str, str]:
        """By value, if most are dates. The whole column tells whether 03/04/2025 is in March or April."""
        dated = [value for value in self._values if len(value) >= 6 and value[-1].isdecimal()]
        forms = [form for form in _DATES if any(_month(value, form) for value in dated[:50])]
        readings = [{value: month for value in dated if (month := _month(value, form))} for form in forms]
        best = max(readings, key=len, default={})
        if 2 * sum(self._values[value] for value in best) <= self._values.total() - self._values[BLANK]:
            return {}
        if any(other.keys() == best.keys() and other != best for other in readings):
            raise InputError(
                f"--by: the dates in {self.name!r:.40}, such as {min(best)}, could have the day or the month first; "
                "write them as 2025-03-31"
            )
        return best


def _value(cell: Any) -> str:
    """Without a time of day, and with 5.0 stars as 5."""
    text = " ".join(as_text(cell)[:80].split())
    number = whole_number(text) if re.fullmatch(r"\d+[.,]0", text) else None
    return str(number) if number is not None else _without_time(text) or BLANK


@lru_cache(maxsize=4096)
def _without_time(text: str) -> str:
    day = _TIME.sub("", text)
    return day if day != text and any(_month(day, form) for form in _DATES) else text


def _month(value: str, form: str) -> str | None:
    if form == "%d.%m.%y" and len(value) < len("31.03.25"):  # More likely an app's version
        return None
    with suppress(ValueError):
        return datetime.strptime(value, form).strftime("%Y-%m")
    return None
