"""Training that is interrupted, killed, short of disk or spread over processes."""

import json
import socket
import subprocess
import sys

import pytest
import torch
from absacap_models import load
from absacap_models.cli import main
from absacap_models.storage.run_folder import UNFINISHED, RunFolder
from absacap_models.training.progress import EpochReport

from .support import train_command

# Dies without any cleaning up, in the middle of the second epoch's save.
KILLED = """
import os, pathlib, sys, torch
from absacap_models.cli import main

def save_or_die(value, path, save=torch.save):
    if (pathlib.Path(path).parents[2] / "config.json").exists():
        pathlib.Path(path).write_bytes(b"half")
        os.kill(os.getpid(), 9)
    save(value, path)

torch.save = save_or_die
torch.set_num_threads(1)
main(sys.argv[1:])
"""


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def interrupt_in_second_epoch(command, monkeypatch):
    def on_step_end(self, *_, **__):
        if self.epochs:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(EpochReport, "on_step_end", on_step_end)
        assert main(command) == 130


def fill_the_disk_in_second_save(command, monkeypatch):
    save, finished = torch.save, []

    def fail(*arguments, **options):
        if finished:
            raise RuntimeError("file write failed")
        save(*arguments, **options)

    publish = RunFolder.publish
    with monkeypatch.context() as patch:
        patch.setattr(RunFolder, "publish", lambda *arguments: finished.append(publish(*arguments)))
        patch.setattr(torch, "save", fail)
        assert main(command) == 1


def kill_in_second_save(command, _):
    assert subprocess.run([sys.executable, "-c", KILLED, *command], capture_output=True).returncode == -9


@pytest.mark.parametrize(
    "accident",
    [
        interrupt_in_second_epoch,
        fill_the_disk_in_second_save,
        pytest.param(kill_in_second_save, marks=pytest.mark.slow),
    ],
)
def test_the_last_model_is_whole_and_resuming_ends_as_an_unbroken_run(inputs, trained, tmp_path, monkeypatch, accident):
    command = train_command(inputs, tmp_path)
    accident(command, monkeypatch)
    assert load(tmp_path).predict(["good soup"], ["soup"])[0].status == "ok"
    assert len(json.loads((tmp_path / "training.json").read_text())["epochs"]) == 1
    assert (tmp_path / UNFINISHED).is_dir()
    assert main([*command, "--resume"]) == 0
    assert contents(tmp_path) == contents(trained)


def test_an_unfinished_run_is_resumed_only_on_request_and_with_its_own_settings(
    inputs, tmp_path, monkeypatch, error_line
):
    interrupt_in_second_epoch(train_command(inputs, tmp_path), monkeypatch)
    assert "add --resume" in error_line(train_command(inputs, tmp_path))
    assert "differs in its seed (0, not 1)" in error_line([*train_command(inputs, tmp_path, seed=1), "--resume"])
    assert "differs in its data" in error_line(
        [*train_command(inputs, tmp_path, train=inputs / "test.xml"), "--resume"]
    )


def test_resuming_a_finished_run_changes_nothing(inputs, trained, capsys):
    before = contents(trained)
    assert main([*train_command(inputs, trained), "--resume"]) == 0
    assert "already finished" in capsys.readouterr().err
    assert contents(trained) == before


@pytest.mark.slow
def test_two_processes_score_each_development_example_once(inputs, tmp_path, capsys):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    dev = tmp_path / "dev.csv"  # 19 examples: neither the processes nor the batches divide them
    dev.write_text("text,aspect,label\n" + "".join(f"{'so ' * n}rude a host,host,{n % 3 - 1}\n" for n in range(19)))
    command = train_command(inputs, tmp_path / "model", dev=dev, backend="cpu")
    result = subprocess.run(
        [sys.executable, *torchrun, "-m", "absacap_models", *command], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("Epoch 2/2") == 1

    history = json.loads((tmp_path / "model" / "training.json").read_text())
    assert main(["evaluate", str(tmp_path / "model"), str(dev), "--json"]) == 0
    best, alone = history["epochs"][history["best_epoch"] - 1], json.loads(capsys.readouterr().out)
    assert (history["processes"], best["dev_examples"]) == (2, 19)
    assert (best["dev_accuracy"], best["dev_macro_f1"]) == (alone["accuracy"], alone["macro_f1"])
