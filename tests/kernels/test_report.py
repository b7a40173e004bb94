"""`python -m absacap_kernels` reports the back ends, and its checks can fail."""

import subprocess
import sys

import pytest
import torch

import absacap_kernels
from absacap_kernels.__main__ import main
from absacap_kernels.core import dispatch, selfcheck
from absacap_kernels.cpu import native


@pytest.fixture
def only_cpu(monkeypatch):
    problem = dispatch.problem
    monkeypatch.setattr(dispatch, "problem", lambda name: problem(name) if name == "cpu" else "it is switched off")


def test_command_reports_the_machine_and_every_back_end(tmp_path):
    run = subprocess.run([sys.executable, "-m", "absacap_kernels"], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    for fact in (torch.__version__, "threads", '"auto" on cpu', "\ntriton:", "\ncuda:"):
        assert fact in run.stdout
    for name in native.INSTRUCTION_SETS:
        assert f"cpu ({name}): ok, 9 ops" in run.stdout


def test_every_op_is_checked():
    ops = {name for name in absacap_kernels.__all__ if name.islower()}
    assert selfcheck.check_backend("reference", "cpu") == selfcheck.Findings(passed=ops)


def test_missing_back_end_is_reported_and_is_no_failure(monkeypatch, capsys, only_cpu):
    monkeypatch.setattr(native, "PROBLEM", "nothing was built")
    assert main([]) == 0
    report = capsys.readouterr().out
    assert "cpu: unavailable, as nothing was built" in report
    assert '"auto" on cpu     reference' in report


def crash(tensors):
    raise RuntimeError("out of luck")


@pytest.mark.parametrize(
    ("stage", "spoil"),
    [
        ("forward", lambda outputs: outputs[0].mul_(1.001)),
        ("backward", lambda grads: grads[-1].mul_(1.001)),
        ("backward", lambda grads: grads[-1][0, 0, 0].fill_(torch.nan)),
        ("forward", crash),
    ],
    ids=["result", "gradient", "nan", "exception"],
)
def test_fault_in_one_instruction_set_fails(monkeypatch, capsys, only_cpu, stage, spoil):
    launcher, active = dispatch.launcher("cpu", "dual_routing"), native.instruction_set
    sound, (faulty_set, *other_sets) = getattr(launcher, stage), native.INSTRUCTION_SETS

    def faulty(written, *arguments):
        sound(written, *arguments)
        if native.instruction_set == faulty_set:
            spoil(written)

    monkeypatch.setattr(launcher, stage, faulty)
    assert main([]) == 1
    report = capsys.readouterr().out
    assert f"cpu ({faulty_set}): FAILED\n  dual_routing FAILED" in report
    assert all(f"cpu ({name}): ok" in report for name in other_sets)
    assert native.instruction_set == active


def test_op_that_is_not_served_is_no_failure(monkeypatch, capsys, only_cpu):
    monkeypatch.setattr(dispatch.FUSED["cpu"], "refusal", lambda op, *_: "too wide" if op == "squash" else None)
    assert main([]) == 0
    assert "8 ops match the reference on cpu tensors\n  squash is not served: too wide" in capsys.readouterr().out
