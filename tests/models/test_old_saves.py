"""What version 0.1 itself pickled and saved. If a test here fails, mend the code: never regenerate `saved_by_0_1`."""

import json
import pickle
import shutil
from pathlib import Path

import pytest
import torch
from absacap_models import InputError, Prediction, load, read_examples
from absacap_models.cli import main
from safetensors.torch import load_file

from .support import FORMAT_1

SAVED = Path(__file__).parent / "saved_by_0_1"


@pytest.mark.parametrize("name", ["abascap-glove", "capsnet-bert", "capsnet-glove-acsa"])
def test_a_pickled_predictor_scores_as_its_folder_did(name):
    model = pickle.loads((SAVED / f"{name}.pickle").read_bytes())
    for case in json.loads((FORMAT_1 / "predictions.json").read_text(encoding="utf-8"))[name]:
        [got] = model.predict([case["text"]], [case["aspect"]])
        assert [got.score_negative, got.score_neutral, got.score_positive] == pytest.approx(case["scores"], abs=1e-4)
    question = ["खाना soup food, [SEP] good"], ["food"]
    [got], [want] = model.predict(*question), load(FORMAT_1 / name).predict(*question)
    assert got.scores == pytest.approx(want.scores, abs=1e-6)  # torch's products round by where their weights lie.


def test_pickled_predictions_examples_and_errors_open():
    values = pickle.loads((SAVED / "values.pickle").read_bytes())
    scored, empty = values["predictions"]
    [want] = load(FORMAT_1 / "abascap-glove").predict(["good soup"], ["soup"])
    assert vars(scored) == pytest.approx(vars(want), abs=1e-5)
    assert empty == Prediction(row=1, aspect="soup", status="empty_text")
    assert (values["examples"], values["examples"].skipped) == (read_examples(SAVED / "train.csv"), {"no target": 1})
    assert (type(values["error"]), str(values["error"])) == (InputError, "a message")


def test_an_unfinished_run_ends_as_it_would_have(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(SAVED, tmp_path / "copy"))
    files = ["--encoder=glove:vectors.txt", "--train=train.csv", "--config=settings.json", "--out=unfinished"]
    assert main(["train", "--model=abascap", *files, "--backend=reference", "--resume"]) == 0
    assert "Resuming after epoch 1" in capsys.readouterr().err
    got, want = (load_file(f"{name}/model.safetensors") for name in ("unfinished", "finished"))
    torch.testing.assert_close(got, want, rtol=1e-3, atol=1e-4)
    assert load("unfinished").predict(["good soup"], ["soup"])[0].status == "ok"
