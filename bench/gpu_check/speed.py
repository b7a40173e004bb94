"""The benchmarks' figures, beside the targets for an H100."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from ..figures import markdown, speed_up

Rows = Sequence[dict[str, str]]  # one case's lines of bench's CSV, ours first


@dataclass(frozen=True)
class Target:
    """Speed-ups are of forward + backward, over the fastest baseline."""

    speed_up: float | None = None
    in_graphs: float | None = None
    launches: tuple[int, int] | None = None  # at most, forward and backward
    copy_share: float | None = None
    megabytes: float | None = None  # at most


TARGETS = {
    "dual-abascap": Target(speed_up=5, in_graphs=2, launches=(2, 3)),
    "dual-vision": Target(speed_up=3),
    "dense-mnist": Target(speed_up=3),
    "guided-mams": Target(speed_up=3),
    "attention": Target(speed_up=3),
    "dual-wide": Target(speed_up=3),
    "votes-mnist": Target(speed_up=3),
    **dict.fromkeys(("inputs-mnist", "prior-mnist", "mind", "cosine", "em", "inverted"), Target(speed_up=3)),
    "squash-stream": Target(copy_share=0.8),
    "lcm-stream": Target(copy_share=0.8),
    "dual-memory": Target(megabytes=300),
    "em-memory": Target(megabytes=600),
}
_COLUMNS = "Case|dtype|Step, ms|Speed-up|In graphs|Launches|Share of ceiling|Peak, MB|Targets"


def read(paths: Sequence[Path]) -> list[dict[str, str]]:
    """The lines of bench's CSV files."""
    return [row for path in paths for row in csv.DictReader(path.read_text(encoding="utf-8").splitlines())]


def table(lines: Rows, judged: bool) -> str:
    """In Markdown. The targets mean nothing on a CPU, so a rehearsal is not `judged`."""
    starts = [place for place, line in enumerate(lines) if line["contender"] == "ours"]
    cases = (lines[start:end] for start, end in pairwise([*starts, len(lines)]))
    return markdown(_COLUMNS.split("|"), (_cells(rows, judged) for rows in cases))


def _cells(rows: Rows, judged: bool) -> list[str]:
    ours = rows[0]
    step, share, peak = (_number(ours, column) for column in ("step_ms", "ceiling_share", "peak_mb"))
    eager, in_graphs = _speed_up(rows, "step_ms"), _speed_up(rows, "graph_step_ms")
    forward, backward = _number(ours, "forward_launches"), _number(ours, "backward_launches")

    target = TARGETS[ours["case"]] if judged else Target()
    most_forward, most_backward = target.launches or (None, None)
    verdicts = [
        _verdict("{:g}×", target.speed_up, eager),
        _verdict("{:g}× in graphs", target.in_graphs, in_graphs),
        _verdict("{} launches forward", most_forward, forward, at_most=True),
        _verdict("{} backward", most_backward, backward, at_most=True),
        _verdict("{:.0%} of a copy", target.copy_share, share),
        _verdict("{:g} MB", target.megabytes, peak, at_most=True),
    ]
    return [
        ours["case"],
        ours["dtype"],
        _shown("{:.3g}", step),
        _shown("{:.2f}×", eager),
        _shown("{:.2f}×", in_graphs),
        _shown("{:.0f} + {:.0f}", forward, backward),
        _shown("{:.0%}", share),
        _shown("{:.1f}", peak),
        ours["note"] or "; ".join(filter(None, verdicts)) or "–",
    ]


def _number(row: dict[str, str], column: str) -> float | None:
    return float(row[column]) if row[column] else None


def _speed_up(rows: Rows, column: str) -> float | None:
    return speed_up(*(_number(row, column) for row in rows))


def _shown(form: str, *values: float | None) -> str:
    return "–" if None in values else form.format(*values)


def _verdict(form: str, target: float | None, found: float | None, at_most: bool = False) -> str:
    if target is None:
        return ""
    if found is None:
        return f"{form.format(target)} not measured"
    return f"{form.format(target)} {'met' if (found <= target if at_most else found >= target) else 'MISSED'}"
