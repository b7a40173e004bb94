"""Times several calls fairly."""

import os
import statistics
import time
from collections.abc import Callable, Mapping

import torch

SHARED_LOCK = "ABSACAP_BENCH_LOCK"  # names a file descriptor, in a job that `gpu_check.jobs` runs beside others
_TURN_SECONDS, _GPU_TURN_SECONDS = 0.04, 0.01
_PATIENCE_SECONDS = 3.0  # a slow contender stops taking turns once it has had this long


def clock() -> float:
    """Waits for the GPU, if it is in use."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def wait_to_be_alone() -> None:
    """Until each other job has ended or waits here too. The machine is then this process's, until it ends."""
    if descriptor := os.environ.get(SHARED_LOCK):
        import fcntl  # not on Windows

        if torch.cuda.is_initialized():
            torch.cuda.empty_cache()
        fcntl.flock(int(descriptor), fcntl.LOCK_EX)


def seconds_per_call(
    calls: Mapping[str, Callable[[], object]], rounds: int, turn: float | None = None
) -> dict[str, float]:
    """The median over `rounds` turns each. Turns alternate, so that a drifting machine slows all calls alike."""

    def take_turn(call: Callable[[], object], repeats: int) -> float:
        start = clock()
        for _ in range(repeats):
            call()
        return (clock() - start) / repeats

    turn, repeats = turn or (_GPU_TURN_SECONDS if torch.cuda.is_initialized() else _TURN_SECONDS), {}
    for name, call in calls.items():
        call()  # compiles, and faults in the memory that later calls reuse
        repeats[name] = max(1, round(turn / take_turn(call, 1)))

    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            if sum(samples[name]) < _PATIENCE_SECONDS:
                if repeats[name] > 1:
                    call()  # refills the caches after the previous contender
                samples[name].append(take_turn(call, repeats[name]))
    return {name: statistics.median(values) for name, values in samples.items()}
