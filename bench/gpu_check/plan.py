"""The commands of each step, most important first.

A rehearsal runs the same ones, smaller, on the CPU. Tests that only a GPU can run are collected and counted.
"""

import os
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .first_run import triton_ops
from .jobs import Job
from .speed import TARGETS
from .tiles import CHANGES

_PYTHON = (sys.executable, "-u")
_OLDEST = {"torch": "2.11", "triton": "3.6.0"}  # that the package accepts, and the Triton that this torch pins
_STAND_INS = {"cuda": "cuda-emulator", "triton": "triton-interpreter"}
_OUTSIDE_THE_SUITE = ("gpu/test_device.py", "kernels/test_other_tools.py")  # a step of its own; needs ONNX Runtime
_REHEARSED: tuple[str, ...] = ("dual-abascap", "mind")  # an op, and an algorithm on routing_pass
_MODELS = ("abascap", "capsnet")
_SANITIZER_TOOLS = {"memcheck": ["--padding=64"], "racecheck": []}
# torch and Triton probe the driver with calls that may fail, and the compilers that they start need no watching.
_SANITIZER_OPTIONS = ("--report-api-errors=no", "--target-processes=application-only", "--error-exitcode=1")
# Without its cache, torch's allocator gives each tensor an allocation whose ends the sanitizer knows.
_UNCACHED = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}


@dataclass(frozen=True)
class Plan:
    rehearsal: bool
    cores: int

    def first_runs(self, toolchains: Path) -> list[Job]:
        """Each op once on Triton, which needs no build. A rehearsal compiles as the H100 would, and interprets."""
        command = [*_PYTHON, "-m", "bench.gpu_check.first_run"]
        if not self.rehearsal:
            return [Job(f"first-{op}", [*command, "--ops", op], live=True) for op in triton_ops()]
        folders = [str(toolchains / f"{name}-{version}") for name, version in reversed(_OLDEST.items())]
        compiling = [*command, "--compile-for=sm_90", "--versions", *_OLDEST.values()]
        return [
            Job("first-compile", compiling, {"PYTHONPATH": os.pathsep.join(folders)}, live=True),
            Job("first-run", command, {"TRITON_INTERPRET": "1"}, live=True),
        ]

    def build(self, source: Path) -> list[Job]:
        offline = ["--no-index", "--no-build-isolation", "--no-deps", "--no-cache-dir", "--disable-pip-version-check"]
        command = [*_PYTHON, "-m", "pip", "install", "--verbose", *offline, "--upgrade", "--target=.", str(source)]
        return [Job("build", command, {"PIP_ROOT_USER_ACTION": "ignore"})]

    def core(self) -> list[Job]:
        """The core cases' accuracy, on each back end."""
        paths, dtypes = ["tests/kernels/test_accuracy.py"], "float32" if self.rehearsal else "not -float16"
        return [
            Job(f"core-{backend}", _pytest(paths, f"{self._target(backend)} and core_case and {dtypes}", workers))
            for backend, workers in (("cuda", 1), ("triton", self.cores // 2))  # Triton compiles for each case
        ]

    def suite(self) -> list[Job]:
        paths = ["tests/kernels", "tests/gpu", *(f"--ignore=tests/{path}" for path in _OUTSIDE_THE_SUITE)]
        tables = [
            Job(f"suite-{backend}", self._unless_rehearsing(_pytest(paths, f"{backend}-gpu", workers)))
            for backend, workers in (("cuda", self.cores // 8), ("triton", self.cores * 3 // 4))
        ]
        return [*tables, Job("self-check", [*_PYTHON, "-m", "absacap_kernels"])]

    def _target(self, backend: str) -> str:
        """As tests/support/targets.py names it."""
        return _STAND_INS[backend] if self.rehearsal else f"{backend}-gpu"

    def _unless_rehearsing(self, tests: list[str]) -> list[str]:
        return [*tests, "--collect-only"] if self.rehearsal else tests

    def graphs(self) -> list[Job]:
        command = _pytest(["tests/gpu/test_device.py"], "", self.cores // 4)
        return [Job("graphs-and-streams", self._unless_rehearsing(command))]

    def training(self) -> list[Job]:
        half = "float32" if self.rehearsal else "bfloat16"
        runs = [("abascap", "vectors", "float32"), ("abascap", "bert", half), ("capsnet", "bert", "float32")]
        return [Job(f"train-{run[0]}-{run[1]}", [*_PYTHON, "-m", "bench.gpu_check.training", *run]) for run in runs]

    def sanitizer(self) -> list[Job]:
        program = shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path="/usr/local/cuda/bin")
        paths = ["tests/kernels/test_accuracy.py", "tests/gpu/cuda/test_paths.py"]
        keywords = {"cuda": "not -float16", "triton": "float32 and (core_case or split-inputs)"}
        jobs = []
        for tool, options in _SANITIZER_TOOLS.items():
            for backend, chosen in keywords.items():
                name, tests = f"{tool}-{backend}", _pytest(paths, f"{backend}-gpu and {chosen}")
                if self.rehearsal:
                    jobs.append(Job(name, [*tests, "--collect-only"]))
                elif program:
                    jobs.append(
                        Job(name, [program, f"--tool={tool}", *options, *_SANITIZER_OPTIONS, *tests], _UNCACHED)
                    )
                else:
                    jobs.append(Job(name, [], skip="compute-sanitizer is not installed"))
        return jobs

    def bench(self) -> list[Job]:
        return self._timings("time", ["float32", "bfloat16"], "--no-compile")

    def compiled(self) -> list[Job]:
        return self._timings("time-compiled", ["float32"])

    def models(self) -> list[Job]:
        options = ["--no-compile", "--rounds=1", f"--steps={3 if self.rehearsal else 100}"]
        return [Job(f"model-{name}", [*_PYTHON, "-m", "bench.gpu_check.models", name, *options]) for name in _MODELS]

    def tiles(self) -> list[Job]:
        cases, environment = (["mind"], {"TRITON_INTERPRET": "1"}) if self.rehearsal else (list(CHANGES), {})
        return [Job(f"tiles-{case}", [*_PYTHON, "-m", "bench.gpu_check.tiles", case], environment) for case in cases]

    def _timings(self, prefix: str, dtypes: Sequence[str], *options: str) -> list[Job]:
        device = "cpu" if self.rehearsal else "cuda"
        python = [*_PYTHON, "-W", "error:absacap_kernels uses"]  # or a fallback would be timed as a kernel
        cases, dtypes = (_REHEARSED, dtypes[:1]) if self.rehearsal else (tuple(TARGETS), dtypes)
        names = {f"{prefix}-{case}-{dtype}": (case, f"--dtype={dtype}") for dtype in dtypes for case in cases}
        command = [*python, "-m", "bench", f"--device={device}", *options]
        return [Job(name, [*command, *chosen, f"--csv={name}.csv"]) for name, chosen in names.items()]


def _pytest(paths: Sequence[str], keywords: str, workers: int | None = None) -> list[str]:
    """Without `workers`, the tests run in pytest's own process."""
    command = [
        *_PYTHON,
        "-m",
        "pytest",
        "-q",
        "-rfEs",
        "--tb=short",
        "-p",
        "bench.gpu_check.plugin",
        *paths,
        "-k",
        keywords,
    ]
    # Tests are handed out a few at a time, so that they start in the plugin's order.
    shared = ["--dist=load", "--maxschedchunk=4", "--max-worker-restart=50"]
    return command if workers is None else [*command, f"--numprocesses={max(workers, 1)}", *shared]
