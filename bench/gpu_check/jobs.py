"""Runs commands side by side until a deadline. One that fails does not stop the others.

Each inherits a share of one lock. So benchmarks compile together, and then take the whole lock in turn to be timed.
"""

import fcntl
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic, sleep

from ..timing import SHARED_LOCK

PASSED, FAILED, UNFINISHED, SKIPPED = "passed", "FAILED", "out of time", "skipped"
GRACE_SECONDS = 8.0  # between interrupting a job and killing it, for pytest to print what it found


@dataclass
class Job:
    """A command and what came of it. With a reason to `skip`, it is not run. A `live` one's output shows at once."""

    name: str
    command: Sequence[str]
    environment: Mapping[str, str] = field(default_factory=dict)
    skip: str = ""
    live: bool = False
    status: str = UNFINISHED
    seconds: float = 0.0
    output: str = ""


class _Running:
    def __init__(self, job: Job, directory: Path, environment: Mapping[str, str]) -> None:
        self.job, self.started, self.interrupted, self.shown = job, monotonic(), False, 0
        self.log = directory / f"{job.name}.log"
        with (directory / "lock").open("wb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            self._start(directory, {**environment, **job.environment, SHARED_LOCK: str(lock.fileno())}, lock.fileno())

    def _start(self, directory: Path, environment: Mapping[str, str], lock: int) -> None:
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                self.job.command,
                cwd=directory,
                env=environment,
                pass_fds=[lock],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,  # so that a signal reaches its workers and compilers too
            )

    def show_output(self) -> None:
        """Whole lines only, since jobs run side by side."""
        if self.job.live:
            text = self.log.read_bytes()
            fresh, self.shown = text[self.shown : text.rfind(b"\n") + 1], text.rfind(b"\n") + 1
            print(fresh.decode(errors="replace"), end="", file=sys.stderr, flush=True)

    def interrupt(self) -> None:
        if not self.interrupted:
            self.interrupted = True
            self._signal(signal.SIGINT)

    def finish(self) -> None:
        status = self.process.poll()
        self._signal(signal.SIGKILL)
        self.show_output()
        self.job.status = UNFINISHED if status is None or self.interrupted else FAILED if status else PASSED
        self.job.seconds = monotonic() - self.started
        self.job.output = self.log.read_text(encoding="utf-8", errors="replace")
        print(f"{self.job.name}: {self.job.status} after {self.job.seconds:.0f} s", file=sys.stderr, flush=True)

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)


def run(jobs: Sequence[Job], directory: Path, environment: Mapping[str, str], deadline: float, at_once: int) -> None:
    """Starts the jobs in order, and returns by `deadline`, which is a `time.monotonic()`."""
    waiting: list[Job] = []
    running: list[_Running] = []
    for job in jobs:
        if job.skip:
            job.status = SKIPPED
        else:
            waiting.append(job)
    try:
        while (waiting or running) and monotonic() < deadline:
            for ended in [one for one in running if one.process.poll() is not None]:
                running.remove(ended)
                ended.finish()
            if monotonic() > deadline - GRACE_SECONDS:
                waiting.clear()
                for one in running:
                    one.interrupt()
            with suppress(BlockingIOError):  # a job is being timed
                while waiting and len(running) < at_once:
                    running.append(_Running(waiting[0], directory, environment))
                    del waiting[0]
            for one in running:
                one.show_output()
            sleep(0.05)
    finally:
        for one in running:
            one.finish()
