"""The example trains."""

import re
import runpy
import sys
from pathlib import Path


def test_digits_are_learnt_in_three_epochs(monkeypatch, capsys):
    script = str(Path(__file__).parents[2] / "examples" / "digits.py")
    monkeypatch.setattr(sys, "argv", [script, "--epochs", "3"])
    runpy.run_path(script, run_name="__main__")
    accuracy = re.search(r"held-out accuracy: ([\d.]+)%", capsys.readouterr().out)
    assert float(accuracy[1]) > 85
