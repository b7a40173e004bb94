"""`analyze`, `train` and `evaluate` from Python, on DataFrames; and models on the Hugging Face Hub."""

import json
import shutil
import subprocess
import sys

import pandas
import pyarrow
import pytest
from absacap_models import InputError, analyze, evaluate, load, train
from absacap_models.cli import main
from huggingface_hub import constants

from .support import TINY, reviews
from .test_analyze import TWO
from .test_predict import TERMS, rows_of

pytestmark = pytest.mark.filterwarnings("ignore:the model does not beat")


def test_a_dataframe_gets_the_commands_rows_under_its_own_index(tagger, tmp_path):
    frame = pandas.DataFrame({"stars": [5, 4, 3, 2], "Review": [TWO, None, float("nan"), TWO]}, index=[*"abca"])
    frame["topic"] = "mine"
    frame.to_csv(tmp_path / "in.csv", index=False)
    assert main(["analyze", f"{tmp_path}/in.csv", f"--model={tagger}", f"--out={tmp_path}/out.jsonl"]) == 0
    got, want = analyze(frame, model=tagger, report=tmp_path / "a.html", by="stars"), rows_of(tmp_path / "out.jsonl")
    assert (list(got), list(got.index), list(got["stars"])) == (list(want[0]), [*"aabcaa"], [5, 5, 4, 3, 2, 2])
    assert list(got["status"]) == [row["status"] for row in want] == ["ok", "ok", *["empty_text"] * 2, "ok", "ok"]
    assert list(got["confidence"].dropna()) == pytest.approx([row["confidence"] for row in want if row["sentiment"]])
    assert list(frame) == ["stars", "Review", "topic"] and (tmp_path / "a.html").exists()
    assert analyze(frame[:0], model=tagger).shape == (0, len(want[0]))


@pytest.mark.parametrize(
    "data", [[TWO, None], [{"text": TWO}, {}], pandas.Series([TWO, pandas.NA]), pyarrow.table({"text": [TWO, None]})]
)
def test_other_data_in_memory_gives_dicts(tagger, data):
    rows = analyze(data, model=load(tagger), topics={"food": ["soup"]})
    assert [(row["row"], row["topic"], row["status"]) for row in json.loads(json.dumps(rows))] == [
        (0, "food", "ok"),
        (0, "host", "ok"),
        (1, "", "empty_text"),
    ]


def test_predict_reads_a_dataframes_rows_and_not_its_column_names():
    model, frame = load(TERMS), pandas.DataFrame({"text": ["good soup", None, TWO], "aspect": ["soup", "soup", None]})
    want = model.predict(["good soup", "", TWO], ["soup", "soup", ""])
    assert [one.status for one in want] == ["ok", "empty_text", "empty_aspect"]
    assert model.predict(frame) == model.predict(frame, frame["aspect"]) == want
    assert model.predict(frame["text"], frame["aspect"]) == want
    with pytest.raises(InputError, match="no aspect column"):
        model.predict(frame[["text"]])


def test_a_dataframe_trains_and_evaluates_as_its_file_does(inputs, tmp_path, capsys):
    frame = pandas.DataFrame([(e.text, e.aspect, e.label) for e in reviews(12, 0)], columns=["text", "aspect", "label"])
    frame.loc[3, "text"] = None
    frame.to_csv(tmp_path / "in.csv", index=False)
    given = {"model": "abascap", "encoder": f"glove:{inputs}/vectors.txt", "settings": TINY["abascap"]}
    model = train(frame, tmp_path / "frame", **given)
    train(tmp_path / "in.csv", tmp_path / "file", **given)
    assert len({(tmp_path / name / "model.safetensors").read_bytes() for name in ("frame", "file")}) == 1
    assert main(["evaluate", f"{tmp_path}/file", f"{tmp_path}/in.csv", "--json"]) == 0
    assert evaluate(model, frame) == json.loads(capsys.readouterr().out)
    assert evaluate(tmp_path / "frame", frame)["examples"] == 23


def test_a_warning_is_pythons_own_and_points_at_the_caller():
    rows = [{"text": "soup", "aspect": "soup", "label": label} for label in ("negative", "neutral", "positive")]
    with pytest.warns(UserWarning, match="does not beat the majority class") as caught:
        evaluate(TERMS, rows)
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"text": ["soup"]}, "must be a path, a DataFrame or a list"),
        (["soup", {"text": "soup"}], "only texts, or only dicts"),
        (pandas.DataFrame({"a": ["soup"], "b": ["bar"]}), "text"),
    ],
)
def test_data_of_the_wrong_kind_is_named(tagger, data, message):
    with pytest.raises(InputError, match=message):
        analyze(data, model=tagger)


def test_a_model_is_loaded_by_its_name_on_the_hub(trained, tmp_path, monkeypatch):
    """By the Hub's own client, offline, from a cache that is laid out as after a download."""
    repository, commit = tmp_path / "models--someone--reviews", "0" * 40
    shutil.copytree(trained, repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert load("someone/reviews").predict([TWO], ["soup"]) == load(trained).predict([TWO], ["soup"])
    with pytest.raises(InputError, match="someone/else: no such folder, and it cannot be fetched"):
        load("someone/else")


def test_automodel_opens_a_saved_model_with_its_weights(trained, tagger):
    import torch
    from transformers import AutoModel

    for folder in (trained, tagger, TERMS):
        opened, want = AutoModel.from_pretrained(folder), load(folder)._network
        assert type(opened) is type(want)
        torch.testing.assert_close(opened.state_dict(), want.state_dict(), rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize("order", [1, -1])
def test_automodel_needs_only_that_the_package_was_imported(tagger, order):
    imports = ["import absacap_models", "from transformers import AutoModel"][::order]
    code = "\n".join([*imports, f"print(type(AutoModel.from_pretrained({str(tagger)!r})).__name__)"])
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stdout == "JointCapsNet\n", result.stderr
