"""Checks one case, then measures every contender on it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec

import torch
from torch import Tensor

from .. import gpu, memory
from ..timing import seconds_per_call, wait_to_be_alone
from . import accuracy, ceiling
from .cases import Case
from .contenders import OURS, OURS_COMPILED, Contender, Settings, build, contender_names, estimate_bytes, training_step
from .inputs import Arguments, as_leaves, make_arguments, make_upstream
from .peaks import peak_bytes


@dataclass
class Row:
    """One contender on one case: a line of the CSV. A step is forward + backward."""

    case: str
    op: str
    sizes: str
    device: str
    dtype: str
    contender: str
    status: str = "ok"  # or "skipped" or "failed", with a note
    note: str = ""
    error: float | None = None
    forward_ms: float | None = None
    step_ms: float | None = None
    peak_mb: float | None = None
    ceiling_share: float | None = None
    bound_by: str = ""
    graph_step_ms: float | None = None
    forward_launches: int | None = None
    backward_launches: int | None = None


def measure(name: str, case: Case, settings: Settings) -> list[Row]:
    """Ours comes first. If it fails its check, or its back end cannot serve the case, nothing is timed."""
    if settings.compile:
        torch.compiler.reset()  # or a function's earlier shapes would use up its recompilations
    sizes = " ".join(f"{axis}={size}" for axis, size in case.sizes.items())
    new_row = partial(Row, name, case.op, sizes, settings.device, str(settings.dtype).removeprefix("torch."))
    rows = {contender: new_row(contender) for contender in contender_names(case, settings)}
    arguments = make_arguments(case, settings.device, settings.dtype)
    upstream = make_upstream(case, settings.device, settings.dtype)

    for row in filter(None, map(rows.get, (OURS, OURS_COMPILED))):
        _check_ours(row, case, settings, arguments, upstream)
        if row.status != "ok":
            return [row]
    _skip_oversized(rows, case, settings)
    contenders = {key: build(key, case, settings) for key, row in rows.items() if row.status == "ok"}

    forwards: dict[str, Callable[[], object]] = {
        key: partial(contender, **arguments) for key, contender in contenders.items()
    }
    steps = {key: training_step(contender, arguments, upstream) for key, contender in contenders.items()}
    if _races_jax(case, settings) and rows["textbook"].status == "ok":
        from . import jax_peer

        for key, (forward, step) in jax_peer.calls(arguments, upstream).items():
            rows[key], forwards[key], steps[key] = new_row(key), forward, step
    for step in steps.values():
        step()  # compiles
    wait_to_be_alone()
    for key, seconds in seconds_per_call(steps, settings.rounds).items():
        rows[key].step_ms = 1e3 * seconds
    for key, seconds in seconds_per_call(forwards, settings.rounds).items():
        rows[key].forward_ms = 1e3 * seconds
    if settings.device == "cuda":
        _measure_on_gpu(rows, contenders, settings, arguments, upstream)

    floor, bound_by = ceiling.least_seconds(case, arguments, upstream)
    for row in rows.values():
        if milliseconds := row.graph_step_ms or row.step_ms:
            row.ceiling_share, row.bound_by = 1e3 * floor / milliseconds, bound_by
    if settings.memory:
        for (_, key), peak in peak_bytes([(case, key) for key in contenders if key != OURS_COMPILED], settings).items():
            rows[key].peak_mb = peak / 1e6
    return list(rows.values())


def _races_jax(case: Case, settings: Settings) -> bool:
    is_plain = case.routes and not case.masked and "textbook" in case.rivals
    on_cpu = settings.device == "cpu" and settings.dtype == torch.float32 and not settings.autocast
    return is_plain and on_cpu and settings.compile and find_spec("jax") is not None


def _check_ours(row: Row, case: Case, settings: Settings, arguments: Arguments, upstream: Tensor) -> None:
    try:
        row.error, allowed = accuracy.check(build(row.contender, case, settings), case, arguments, upstream)
    except RuntimeError as error:
        if not str(error).startswith(f"backend={settings.backend!r} cannot serve"):
            raise
        row.status, row.note = "skipped", str(error)
        return
    if row.error > allowed:
        row.status, row.note = "failed", f"error {row.error:.1e} against float64; allowed {allowed:.1e}"


def _skip_oversized(rows: dict[str, Row], case: Case, settings: Settings) -> None:
    budget = memory.free_bytes(settings.device) // 2
    for key, row in rows.items():
        needed = estimate_bytes(key, case, settings.dtype)
        if needed > budget:
            row.status, row.note = "skipped", f"may need {needed / 1e9:.1f} GB, over half of the free memory"


def _measure_on_gpu(
    rows: dict[str, Row], contenders: dict[str, Contender], settings: Settings, arguments: Arguments, upstream: Tensor
) -> None:
    # New leaves, since autograd would make the capture wait for the stream that first used the old ones.
    steps = {
        key: training_step(call, as_leaves(arguments, settings.dtype), upstream) for key, call in contenders.items()
    }
    replays = {key: gpu.as_graph(step) for key, step in steps.items()}
    for key, seconds in seconds_per_call(replays, settings.rounds).items():
        rows[key].graph_step_ms = 1e3 * seconds
    for key, contender in contenders.items():  # last, since the profiler may slow later launches
        if forward := gpu.count_launches(partial(contender, **arguments)):
            both = gpu.count_launches(training_step(contender, arguments, upstream))
            rows[key].forward_launches, rows[key].backward_launches = forward, both - forward
