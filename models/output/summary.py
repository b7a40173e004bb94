"""Sentiment per aspect, gathered as the predictions stream past."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..predictor import Prediction
from ..text.mentions import fold

_QUOTATIONS = 3  # per aspect and sentiment
_CONTEXT = 110  # characters on each side of a mention
_PRINTED_ASPECTS = 20


class Quotation(NamedTuple):
    score: float
    row: int
    before: str
    mention: str
    after: str


@dataclass
class AspectSummary:
    name: str  # As first typed
    counts: Counter[str] = field(default_factory=Counter)  # By sentiment
    quotations: dict[str, list[Quotation]] = field(default_factory=dict)  # By sentiment, the strongest first

    @property
    def mentions(self) -> int:
        return self.counts.total()


class Summary:
    def __init__(self, labels: Sequence[str], quoting: bool) -> None:
        self.labels, self.rows = labels, 0
        self.warning: str | None = None  # That the model knows few of the words
        self.statuses: Counter[str] = Counter()
        self._aspects: dict[str, AspectSummary] = {}
        self._quoting = quoting

    def add(self, prediction: Prediction, text: str) -> None:
        self.rows = prediction.row + 1
        self.statuses[prediction.status] += 1
        name = prediction.aspect[:80]
        if key := fold(name):
            aspect = self._aspects.get(key) or self._aspects.setdefault(key, AspectSummary(name.strip()))
            if prediction.sentiment:
                aspect.counts[prediction.sentiment] += 1
            if self._quoting and prediction.sentiment:
                _offer(aspect.quotations.setdefault(prediction.sentiment, []), prediction, text)

    def ranked(self) -> list[AspectSummary]:
        return sorted(self._aspects.values(), key=lambda aspect: -aspect.mentions)

    def totals(self) -> str:
        others = "".join(f", {count:,} {status}" for status, count in self.statuses.most_common() if status != "ok")
        return f"{self.rows:,} rows: {self.statuses['ok']:,} mentions scored{others}"

    def __str__(self) -> str:
        ranked = self.ranked()
        # A cell may hold line breaks or a terminal's codes.
        names = ["".join(c if c.isprintable() else " " for c in one.name[:30]) for one in ranked[:_PRINTED_ASPECTS]]
        width = max(map(len, ["aspect", *names]))
        room = max(15, *(len(label) + 2 for label in self.labels))
        heading = f"{'aspect':{width}}  mentions" + "".join(label.rjust(room) for label in self.labels)
        lines = [self.totals(), "", heading]
        for name, aspect in zip(names, ranked, strict=False):
            counts = [aspect.counts[label] for label in self.labels]
            shares = "".join(f"{count:{room - 5},} {count / max(1, aspect.mentions):4.0%}" for count in counts)
            lines.append(f"{name:{width}}{aspect.mentions:10,}{shares}")
        if len(ranked) > len(names):
            lines.append(f"and {len(ranked) - len(names):,} more aspects")
        return "\n".join(lines)


def _offer(best: list[Quotation], prediction: Prediction, text: str) -> None:
    score = max(prediction.scores.values())
    if len(best) == _QUOTATIONS and score <= best[-1].score:
        return
    start, end = prediction.start or 0, prediction.end or 0
    first, last = max(0, start - _CONTEXT), end + _CONTEXT * (1 if end else 2)
    before, after = text[first:start], text[end:last]
    if first:
        before = "…" + before.split(" ", 1)[-1]
    if last < len(text):
        after = after.rsplit(" ", 1)[0] + "…"
    quotation = Quotation(score, prediction.row, before, text[start:end], after)
    if not any(other.row == quotation.row or other[2:] == quotation[2:] for other in best):
        best[:] = sorted([*best, quotation], key=lambda other: -other.score)[:_QUOTATIONS]
