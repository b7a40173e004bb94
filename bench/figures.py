"""How every benchmark states its figures. It imports no torch, so the GPU check can use it before its build."""

from collections.abc import Iterable


def speed_up(ours: float | None, *baselines: float | None) -> float | None:
    """Over the fastest baseline that was timed."""
    fastest = min(filter(None, baselines), default=None)
    return fastest / ours if fastest and ours else None


def markdown(headings: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    header = list(headings)
    first, *others = (f"| {' | '.join(map(str, cells))} |" for cells in (header, *rows))
    return "\n".join([first, "|---" * len(header) + "|", *others])
