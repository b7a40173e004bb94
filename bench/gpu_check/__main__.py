"""Runs each op once, then builds, tests and times the kernels on the GPU, offline. Exits with 1 unless all passes."""

import argparse
import os
import platform
import shutil
import signal
import sys
import time
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

from . import jobs, report, speed
from .jobs import FAILED, Job
from .plan import Plan

# The default steps answer what matters most. Each of the others is a run of its own.
DEFAULT_STEPS, _TESTS = ("core", "bench"), ("core", "suite", "graphs", "training", "sanitizer")
_TIMINGS = ("compiled", "bench", "tiles", "models")
STEPS = (*_TESTS, *_TIMINGS)
# When each stage must end, as a share of the time allowed. What a stage does not use goes to the next.
_FIRST_RUNS_END, _BUILD_ENDS, _CHECKS_END = 0.2, 0.5, 0.6
_MINUTES, _OTHER_MINUTES, _REHEARSAL_MINUTES = 5.0, 9.0, 20.0
_SOURCE = Path(__file__).resolve().parents[2]
_WORK = _SOURCE / "build" / "gpu-check"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu_check", description=__doc__, allow_abbrev=False)
    parser.add_argument("--only", nargs="+", choices=STEPS, default=DEFAULT_STEPS, help="default: %(default)s")
    minutes = f"{_MINUTES:g}, or {_OTHER_MINUTES:g} with --only, or {_REHEARSAL_MINUTES:g} to rehearse"
    parser.add_argument("--minutes", type=float, help=f"in all (default: {minutes})")
    parser.add_argument("--out", type=Path, default=Path("runs/gpu-check"), help="default: %(default)s")
    parser.add_argument("--rehearse", action="store_true", help="on the CPU, with the emulator and the interpreter")
    return parser


def _describe_machine(device: str, cores: int) -> str:
    found = {distribution.name.lower(): distribution.version for distribution in metadata.distributions()}
    versions = (f"{name} {found.get(name, 'missing')}" for name in ("torch", "triton", "transformers"))
    return f"{device}; {cores} cores; Python {platform.python_version()}; {'; '.join(versions)}."


def _gpu_name() -> str | None:
    import torch

    return torch.cuda.get_device_name() if torch.cuda.is_available() else None


def _copy_tree(site: Path) -> None:
    """The jobs run here, where pip installs over the two packages. If it fails, Triton can still be tested."""
    shutil.rmtree(site, ignore_errors=True)
    for folder in ("absacap_kernels", "models", "bench", "csrc", "docs", "examples", "tests"):
        name = "absacap_models" if folder == "models" else folder
        shutil.copytree(_SOURCE / folder, site / name, ignore=shutil.ignore_patterns("__pycache__", "*.so"))
    for file in ("README.md", "pyproject.toml"):
        shutil.copy(_SOURCE / file, site)


def _environment(rehearsal: bool) -> dict[str, str]:
    settings = {
        "CI": "1",  # a missing back end fails its tests
        "HF_HUB_OFFLINE": "1",
        "OMP_NUM_THREADS": "1",  # the processes already fill the cores
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
        "TORCHINDUCTOR_CACHE_DIR": str(_WORK / "inductor"),
        "TRITON_CACHE_DIR": str(_WORK / "triton"),
        "TRITON_INTERPRET": "0",
    }
    return {**os.environ, **settings, **({"CUDA_VISIBLE_DEVICES": ""} if rehearsal else {})}


def main(argv: Sequence[str] | None = None) -> int:
    started, parser = time.monotonic(), _parser()
    args = parser.parse_args(argv)
    if args.minutes is None:
        args.minutes = (
            _REHEARSAL_MINUTES if args.rehearse else _MINUTES if args.only is DEFAULT_STEPS else _OTHER_MINUTES
        )
    if not 0 < args.minutes < float("inf"):
        parser.error(f"--minutes is {args.minutes}; expected a number above 0")
    device = "CPU only" if args.rehearse else _gpu_name()
    if device is None:
        parser.error(f"the torch of {sys.executable} finds no GPU; --rehearse runs what can be run on the CPU")
    try:
        args.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(str(error))
    # Both end the jobs and leave a report. Jobs would also inherit a shell's order to ignore SIGINT.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    plan, site = Plan(args.rehearse, len(os.sched_getaffinity(0))), _WORK / "site"
    machine, environment = _describe_machine(device, plan.cores), _environment(args.rehearse)
    history: list[Job] = []

    def write_report() -> str:
        timed = [path for job in history if job.name.startswith("time-") for path in site.glob(f"{job.name}.csv")]
        return report.write(args.out, machine, history, speed.read(timed), args.rehearse)

    def stage(chosen: Sequence[Job], ends: float, at_once: int) -> None:
        history.extend(chosen)
        write_report()
        jobs.run(chosen, site, environment, started + 60 * args.minutes * ends, at_once)

    _copy_tree(site)
    try:
        stage(plan.first_runs(_SOURCE / "build" / "toolchains"), _FIRST_RUNS_END, plan.cores)
        stage(plan.build(_SOURCE), _BUILD_ENDS, 1)
        tests, timings = (
            [job for step in kind if step in args.only for job in getattr(plan, step)()] for kind in (_TESTS, _TIMINGS)
        )
        stage(tests, _CHECKS_END if timings else 1, plan.cores)
        stage(timings, 1, plan.cores + plan.cores // 2)  # those that have compiled only wait
    except KeyboardInterrupt:
        history.append(Job("interrupted", [], status=FAILED))
    print(f"\n{write_report()}\n\nWritten to {args.out / 'report.md'} after {time.monotonic() - started:.0f} s.")
    return int(report.verdict(history) != jobs.PASSED)


if __name__ == "__main__":
    sys.exit(main())
