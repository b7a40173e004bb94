"""The parts of `make gpu-check` that keep its deadline and judge its results."""

import os
import signal
import sys
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from bench.gpu_check import first_run, jobs, report, speed
from bench.gpu_check.__main__ import main
from bench.gpu_check.jobs import FAILED, PASSED, SKIPPED, UNFINISHED, Job
from bench.gpu_check.plan import Plan
from bench.ops.cases import CASES as WORKLOADS
from bench.ops.measure import Row
from bench.ops.report import write_csv

from ..gpu.triton.selection import interpreter

pytestmark = pytest.mark.slow


def _python(name, code):
    return Job(name, [sys.executable, "-I", "-S", "-u", "-c", code])


def test_a_failure_or_a_crash_does_not_stop_the_rest(tmp_path):
    queue = [
        _python("fails", "raise ValueError('wrong')"),
        _python("crashes", f"import os; os.kill(os.getpid(), {int(signal.SIGKILL)})"),
        Job("absent", [], skip="not installed"),
        _python("passes", "import sys; sys.stdout.buffer.write(b'fine \\xff')"),
    ]
    jobs.run(queue, tmp_path, {}, time.monotonic() + 600, at_once=1)
    assert [job.status for job in queue] == [FAILED, FAILED, SKIPPED, PASSED]
    assert "ValueError: wrong" in queue[0].output
    assert queue[-1].output.startswith("fine")


def test_a_live_job_shows_its_lines_before_it_ends(tmp_path, monkeypatch, capsys):
    code = "import os, time\nprint('one op works')\nwhile not os.path.exists('seen'): time.sleep(0.01)\nprint('done')"
    queue, shown = [replace(_python("live", code), live=True), _python("silent", "print('kept for the log')")], []

    def look(seconds):
        shown.append(capsys.readouterr().err)
        if "one op works" in shown[-1]:
            (tmp_path / "seen").touch()
        time.sleep(seconds)

    monkeypatch.setattr(jobs, "sleep", look)
    jobs.run(queue, tmp_path, {}, time.monotonic() + 120, at_once=2)
    assert [job.status for job in queue] == [PASSED, PASSED]
    lines = ("".join(shown) + capsys.readouterr().err).splitlines()
    assert [line for line in lines if "passed after" not in line] == ["one op works", "done"]


def test_each_op_runs_once_before_anything_else(tmp_path, monkeypatch):
    stages = []

    def interrupted(chosen, *_):
        stages.append(chosen)
        raise KeyboardInterrupt

    monkeypatch.setattr("bench.gpu_check.__main__._gpu_name", lambda: "A GPU")
    monkeypatch.setattr("bench.gpu_check.__main__._copy_tree", lambda site: None)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(jobs, "run", interrupted)
    assert main(["--only", "bench", "--out", str(tmp_path)]) == 1
    assert {job.name for job in stages[0] if job.live} >= {f"first-{case.op}" for case in WORKLOADS.values()}


def test_the_default_run_checks_and_then_times_both_dtypes_in_five_minutes(tmp_path, monkeypatch):
    now, deadlines = [0.0], {}

    def use_all_the_time(chosen, site, environment, deadline, at_once):
        deadlines.update({job.name: (now[0], deadline) for job in chosen})
        now[0] = deadline

    monkeypatch.setattr("bench.gpu_check.__main__._gpu_name", lambda: "A GPU")
    monkeypatch.setattr("bench.gpu_check.__main__._copy_tree", lambda site: None)
    monkeypatch.setattr("bench.gpu_check.__main__.time", SimpleNamespace(monotonic=lambda: now[0]))
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(jobs, "run", use_all_the_time)
    main(["--out", str(tmp_path)])
    assert not [name for name in deadlines if name.startswith(("suite", "memcheck", "train", "model"))]
    assert deadlines["core-triton"] == pytest.approx((150, 180))
    assert deadlines["time-em-float32"] == deadlines["time-em-bfloat16"] == pytest.approx((180, 300))


def test_jobs_prepare_side_by_side_and_are_timed_alone(tmp_path):
    """The first two cannot finish preparing unless both run. The third has room to start while one is timed."""
    code = """
import os, sys, time
from bench.timing import wait_to_be_alone
def note(event):
    with open("events", "a") as file: print(event, file=file)
note("preparing")
while open("events").read().count("preparing") < 2: time.sleep(0.01)
note("prepared")
wait_to_be_alone()
note("start")
time.sleep(0.5)
note("end")
"""
    queue = [Job(name, [sys.executable, "-c", code]) for name in "abc"]
    jobs.run(queue, tmp_path, {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])}, time.monotonic() + 300, 2)
    assert [job.status for job in queue] == [PASSED] * 3
    events = (tmp_path / "events").read_text(encoding="utf-8").split()
    for place in [place for place, event in enumerate(events) if event == "start"]:
        assert events[place + 1] == "end"
        assert events[:place].count("preparing") == events[:place].count("prepared")
    assert events.count("start") == 3


def test_the_rehearsal_compiles_with_the_oldest_torch_and_its_triton(tmp_path):
    compiling, _ = Plan(rehearsal=True, cores=2).first_runs(tmp_path)
    assert compiling.command[-4:] == ["--compile-for=sm_90", "--versions", "2.11", "3.6.0"]
    folders = compiling.environment["PYTHONPATH"].split(os.pathsep)
    assert folders == [str(tmp_path / "triton-3.6.0"), str(tmp_path / "torch-2.11")]


@pytest.mark.toolchain
def test_the_first_run_names_a_wrong_op_and_goes_on(monkeypatch, capsys):
    with interpreter():
        monkeypatch.setattr("absacap_kernels.backends.triton.squash.forward", lambda call, x, result: result.copy_(x))
        assert first_run.main(["--ops", "squash", "margin_loss"]) == 1
        with pytest.raises(SystemExit, match="2"):
            first_run.main(["--versions", "1.0", "2.0"])
    printed = capsys.readouterr()
    for line in ("differs from the reference", "squash FAILED", "margin_loss is within", "1 of 2 ops work"):
        assert line in printed.out
    assert "expected 1.0 and 2.0" in printed.err


def test_the_deadline_ends_a_job_that_ignores_its_interruption(tmp_path, monkeypatch):
    deaf = "import signal, time; signal.signal(signal.SIGINT, signal.SIG_IGN); open('deaf', 'w'); time.sleep(600)"
    queue, late = [_python("hangs", deaf), _python("waits", "")], iter(range(100, 200))
    monkeypatch.setattr(jobs, "monotonic", lambda: next(late) if (tmp_path / "deaf").exists() else 0)
    jobs.run(queue, tmp_path, {}, deadline=120, at_once=1)
    assert [job.status for job in queue] == [UNFINISHED, UNFINISHED]
    assert not (tmp_path / "waits.log").exists()


@pytest.mark.parametrize(
    ("status", "output", "expected"),
    [
        (PASSED, "3 passed, 1 skipped, 9 deselected in 1.20s", PASSED),
        (PASSED, "4 skipped, 9 deselected in 1.20s", FAILED),
        (UNFINISHED, "KeyboardInterrupt\n1 failed, 3 passed in 61.20s (0:01:01)", FAILED),
        (UNFINISHED, "KeyboardInterrupt\n3 passed in 61.20s (0:01:01)", UNFINISHED),
        (FAILED, "3 passed in 1.20s\n========= ERROR SUMMARY: 2 errors", FAILED),
    ],
    ids=["passed", "all-skipped", "failed-then-cut", "cut", "sanitizer"],
)
def test_the_verdict_on_a_pytest_run(tmp_path, status, output, expected):
    history = [Job("build", [], status=PASSED), Job("suite", [], status=status, seconds=1, output=output)]
    summary = report.write(tmp_path, "A machine.", history, [], rehearsal=False)
    assert summary.startswith(f"# GPU check: {expected}\n")
    assert f"| suite | {expected} |" in summary
    assert (output in (tmp_path / "report.md").read_text(encoding="utf-8")) == (expected == FAILED)
    assert output in (tmp_path / "logs.txt").read_text(encoding="utf-8")


def test_figures_are_judged_against_the_fastest_baseline(tmp_path):
    def rows(case, *contenders):
        return [replace(Row(case, "", "", "cuda", "float32", name), **figures) for name, figures in contenders]

    layer = rows(
        "dual-abascap",
        ("ours", {"step_ms": 2, "graph_step_ms": 1, "forward_launches": 2, "backward_launches": 4}),
        ("textbook", {"step_ms": 30, "graph_step_ms": 2.5}),
        ("factored", {"step_ms": 8, "graph_step_ms": 3}),
        ("factored+compile", {"status": "skipped"}),
    )
    copy = rows("squash-stream", ("ours", {"step_ms": 1, "ceiling_share": 0.85}))
    write_csv(tmp_path / "time.csv", [layer, copy, rows("dual-memory", ("ours", {"step_ms": 1}))])
    figures = speed.read([tmp_path / "time.csv"])
    layer, copy, memory = speed.table(figures, judged=True).splitlines()[2:]
    assert "| 4.00× | 2.50× | 2 + 4 |" in layer
    assert "5× MISSED; 2× in graphs met; 2 launches forward met; 3 backward MISSED" in layer
    assert "80% of a copy met" in copy
    assert "300 MB not measured" in memory
    assert "met" not in speed.table(figures, judged=False)


def test_every_target_is_a_benchmark_and_is_run_in_both_dtypes():
    assert speed.TARGETS.keys() <= WORKLOADS.keys()
    expected = {f"time-{case}-{dtype}" for case in speed.TARGETS for dtype in ("float32", "bfloat16")}
    assert {job.name for job in Plan(rehearsal=False, cores=16).bench()} == expected


def test_six_algorithms_on_routing_pass_must_be_three_times_as_fast():
    names = "inputs-mnist", "prior-mnist", "mind", "cosine", "em", "inverted"
    assert [speed.TARGETS[name].speed_up for name in names] == [3] * 6


@pytest.mark.parametrize(("arguments", "message"), [([], "finds no GPU"), (["--minutes=nan"], "above 0")])
def test_a_run_that_cannot_work_is_refused_at_once(monkeypatch, capsys, arguments, message):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    assert message in capsys.readouterr().err
