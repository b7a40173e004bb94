"""The examples learn, and learn the same fused and on the reference."""

import re
import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run_example(monkeypatch, capsys):
    def run(name, *arguments):
        """Returns the losses that it printed, and its final percentage."""
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        printed = capsys.readouterr().out
        return [float(loss) for loss in re.findall(r"loss ([\d.]+)", printed)], float(
            re.search(r"([\d.]+)%", printed)[1]
        )

    return run


@pytest.mark.slow
def test_digits_are_learnt_in_three_epochs(run_example):
    assert run_example("digits.py", "--epochs", "3")[1] > 85


@pytest.mark.slow
@pytest.mark.parametrize(("name", "least"), [("matrix_capsules.py", 70), ("interests.py", 60)])
def test_learns(run_example, name, least):
    assert run_example(name)[1] > least


@pytest.mark.slow
@pytest.mark.parametrize(("name", "steps"), [("matrix_capsules.py", "20"), ("interests.py", "60")])
def test_fused_and_reference_follow_the_same_curve(run_example, name, steps):
    """Later, training EM magnifies rounding until any two runs part."""
    fused, reference = (run_example(name, "--steps", steps, "--backend", to)[0] for to in ("cpu", "reference"))
    assert fused[0] == pytest.approx(reference[0], rel=0.01)
    assert fused == pytest.approx(reference, rel=0.05 if name == "matrix_capsules.py" else 0.01)
    assert fused[-1] < 0.98 * fused[0]
