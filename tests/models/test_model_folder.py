import json
import shutil

import pytest
from absacap_models import InputError, load

from .support import FORMAT_1, FORMAT_2


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(FORMAT_1 / "abascap-glove", tmp_path / "moved")


PINNED = json.loads((FORMAT_1 / "predictions.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize("backend", ["auto", "reference"])
@pytest.mark.parametrize("name", PINNED)
def test_a_format_1_model_predicts_as_it_did_when_saved(name, backend):
    """Users keep such folders. If this fails, mend the code: never regenerate the folder or its predictions."""
    model = load(FORMAT_1 / name, backend=backend)
    for case in PINNED[name]:
        [got] = model.predict([case["text"]], [case["aspect"]])
        assert got.sentiment == case["sentiment"]
        assert [got.score_negative, got.score_neutral, got.score_positive] == pytest.approx(case["scores"], abs=1e-4)


@pytest.mark.parametrize("name", ["abascap-words", "capsnet-sentencepiece"])
def test_a_format_2_model_predicts_as_it_did_when_saved(name):
    """Likewise."""
    model = load(FORMAT_2 / name)
    for case in json.loads((FORMAT_2 / "predictions.json").read_text(encoding="utf-8"))[name]:
        [got] = model.predict([case["text"]], [case["aspect"]])
        assert got.scores == pytest.approx(case["scores"], abs=1e-4)


def test_a_model_is_json_and_safetensors_with_no_path_in_it(trained, inputs):
    names = ["config.json", "model.safetensors", "training.json", "vocabulary.json"]
    assert sorted(path.name for path in trained.iterdir()) == names
    assert not any(str(inputs.parent) in path.read_text(encoding="utf-8") for path in trained.glob("*.json"))


def test_a_model_knows_words_beyond_its_training_set(trained):
    known, unknown, other = load(trained).predict([f"soup {word}" for word in ("crème", "zzz", "qqq")], ["soup"] * 3)
    assert unknown.score_positive == pytest.approx(other.score_positive, abs=1e-6)
    assert known.score_positive != pytest.approx(unknown.score_positive, abs=1e-4)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format_version": 1', '"format_version": 3', "format 3.*upgrade"),
        ('"format_version"', '"other"', "not a model saved by absacap"),
        ('"network": "abascap"', '"network": "other"', "network is 'other'"),
        ('"atsa"', '"acsa"', "categories do not fit"),
        ('"vectors"', '"other"', "describes no encoder"),
        ('"width"', '"other"', "cannot build the network"),
        ('"negative"', '"bad"', "id2label"),
        ('"window": 2', '"window": -2', "window must be"),
        ('"window": 2', '"heads": 2', "settings lack window"),
        ('"class_width": 3', '"class_width": 4', "do not fit config.json, starting with w_out"),
        ('"rows": ', '"rows": 1', "words, but config.json expects"),
    ],
)
def test_a_configuration_that_does_not_fit_is_refused(copy, old, new, message):
    path = copy / "config.json"
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        load(copy)


@pytest.mark.parametrize(
    ("model", "name"),
    [
        ("abascap-glove", "config.json"),
        ("abascap-glove", "vocabulary.json"),
        ("abascap-glove", "model.safetensors"),
        ("capsnet-bert", "tokenizer.json"),
    ],
)
def test_a_damaged_or_missing_file_is_named(model, name, inputs, error_line, tmp_path):
    copy = shutil.copytree(FORMAT_1 / model, tmp_path / "moved")
    command, path = ["evaluate", copy, inputs / "test.xml"], copy / name
    path.write_bytes(path.read_bytes()[:-20])
    assert name in error_line(command)
    path.unlink()
    assert name in error_line(command)
