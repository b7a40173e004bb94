"""Measures the peak memory that one forward + backward adds to its inputs."""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

from .. import allocator
from ..memory import can_measure_resident_peak, cuda_peak, resident_peak
from .cases import Case
from .contenders import COMPILED, Settings, build, training_step
from .inputs import make_arguments, make_upstream

Entry = tuple[Case, str]  # a case and a contender's name


def peak_bytes(entries: list[Entry], settings: Settings) -> dict[Entry, int]:
    """Each entry's peak. Empty where the system cannot tell."""
    if settings.device == "cuda":
        return _measure_entries(entries, settings)
    if not can_measure_resident_peak():
        return {}
    allocator.trim()  # leaves room for the other process
    # The kernels' scratch bypasses torch's allocator, so only the resident size of a fresh process shows it.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), allocator.return_freed_memory) as pool:
        return pool.submit(_measure_entries, entries, settings).result()


def _measure_entries(entries: list[Entry], settings: Settings) -> dict[Entry, int]:
    def step_of(name: str, case: Case) -> Callable[[], object]:
        place = case, settings.device, settings.dtype
        return training_step(build(name, case, settings), make_arguments(*place), make_upstream(*place))

    peaks = {}
    for case, name in entries:
        step = step_of(name, case)
        # A warm-up pays for imports and threads. It is tiny, so that scratch kept between calls still counts.
        needs_full_size = name.endswith(COMPILED) or settings.device == "cuda"
        (step if needs_full_size else step_of(name, case.resized(**dict.fromkeys(case.sizes, 2))))()
        peaks[case, name] = cuda_peak(step) if settings.device == "cuda" else resident_peak(step)
    return peaks
