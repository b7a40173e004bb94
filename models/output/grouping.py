"""`--by COLUMN`: which group each row is in. Dates are grouped by month."""

import re
import unicodedata
from collections import Counter
from contextlib import suppress
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any

from ..data.table import as_text, whole_number
from ..errors import InputError

BLANK, OTHERS = "(blank)", "(all others)"
_SHOWN, _MOST_VALUES = 60, 200_000
_TIME = re.compile(r"(?:T|,?\s+)\d\d?:\d\d.*")
_NUMBER = re.compile(r"-?\d+([.,]\d+)?")
_WHOLE = re.compile(r"\d+(?:[.,]00?|(?:[.,]\d+)?[eE]\+\d\d)")  # Not 007, nor 1,000
_DATE_NAME, _TIME_NAME = re.compile("(?<!up)date", re.IGNORECASE), re.compile("date|time|created", re.IGNORECASE)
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
        self._values[self._value(cell)] += 1
        if len(self._values) > _MOST_VALUES:
            raise InputError(f"--by: {self.name!r:.40} has over {_MOST_VALUES:,} values; choose a column with fewer")

    def settle(self) -> None:
        months, sizes = self._months(), Counter[str]()
        names: dict[str, str] = {}  # By value
        spellings: dict[str, str] = {}  # Of values that differ only in case or a full stop, the commonest
        for value, count in self._values.most_common():
            names[value] = months.get(value) or spellings.setdefault(value.casefold().rstrip("."), value)
            sizes[names[value]] += count
        self.groups = [name for name, _ in sizes.most_common() if name != BLANK][:_SHOWN]
        numbers = {name: float(name.replace(",", ".")) for name in self.groups if _NUMBER.fullmatch(name)}
        if months:
            self.groups.sort()
        elif 2 * len(numbers) > len(self.groups):
            self.groups.sort(key=lambda name: numbers.get(name, float("inf")))
        shown = {*self.groups, BLANK}
        self.groups += [OTHERS] * bool(sizes.keys() - shown) + [BLANK] * (BLANK in sizes)
        self._group_of = {value: name for value, name in names.items() if name in shown}

    def of(self, cell: Any) -> str:
        return self._group_of.get(self._value(cell), OTHERS)

    def _value(self, cell: Any) -> str:
        """Without a time of day, and with 5.0 stars as 5."""
        text = " ".join(unicodedata.normalize("NFKC", as_text(cell)[:80]).split())
        if _WHOLE.fullmatch(text) and (number := whole_number(text)) is not None:
            text = str(number)
        return self._numbered_day(text) or _without_time(text) or BLANK

    def _numbered_day(self, text: str) -> str | None:
        """Only the column's name tells a spreadsheet's count of days, or Unix time, from any other number."""
        if not (_NUMBER.fullmatch(text) and _TIME_NAME.search(self.name)):
            return None
        number = float(text.replace(",", "."))
        if 30_000 < number < 60_000 and _DATE_NAME.search(self.name):
            return str((datetime(1899, 12, 30) + timedelta(days=number)).date())
        seconds = number / 1000 if number > 1e11 else number
        return str((datetime(1970, 1, 1) + timedelta(seconds=seconds)).date()) if 5e8 < seconds < 3e9 else None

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
