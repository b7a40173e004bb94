"""Labels of the user's own."""

import json
import pickle

import pytest
from absacap_models import InputError, load, read_examples
from absacap_models.cli import main

from .support import FILES, delimited, train_command
from .test_predict import Page, rows_of

FIVE, DATA = ["very negative", "negative", "neutral", "positive", "very positive"], FILES / "five-classes.csv"


@pytest.mark.parametrize(("model", "encoder"), [("abascap", None), ("capsnet", "bert"), ("capsnet-dr", None)])
def test_five_labels_from_training_to_the_pages(inputs, tmp_path, capsys, model, encoder):
    out, options = tmp_path / "model", {"encoder": inputs / encoder} if encoder else {}
    assert main(train_command(inputs, out, model, train=DATA, labels=",".join(FIVE), epochs=1, **options)) == 0
    capsys.readouterr()
    assert main(["evaluate", str(out), str(DATA), "--json"]) == 0
    assert {
        name: one["support"] for name, one in json.loads(capsys.readouterr().out)["per_class"].items()
    } == dict.fromkeys(FIVE, 1)

    [want] = load(out).predict(["The soup was heavenly."], ["soup"])
    assert list(want.scores) == list(load(out).labels) == FIVE
    assert (want.sentiment, want.score_neutral) == (max(FIVE, key=want.scores.get), want.scores["neutral"])
    assert pickle.loads(pickle.dumps(want)).scores == want.scores
    assert main(["predict", str(out), str(DATA), f"--out={tmp_path}/a.jsonl", f"--report={tmp_path}/a.html"]) == 0
    row = rows_of(tmp_path / "a.jsonl")[0]
    assert [row[f"score_{label}"] for label in FIVE] == pytest.approx(list(want.scores.values()), abs=1e-5)
    assert main(["explain", str(out), "--text=The soup", "--aspect=soup", f"--out={tmp_path}/b.html"]) == 0
    for page in ("a.html", "b.html"):
        assert all(label in Page(tmp_path / page).text for label in FIVE)
        assert 'label-4"' in (tmp_path / page).read_text("utf-8")


@pytest.mark.parametrize(
    "labels", [[str(stars) for stars in range(12, 0, -1)], ["LABEL_0", "LABEL_1"], ["<b>", "conflict"]]
)
def test_labels_keep_their_order_and_names(inputs, tmp_path, saved, labels):
    data = saved(delimited([["text", "aspect", "label"], *([f"soup {label}", "soup", label] for label in labels)]))
    assert main(train_command(inputs, tmp_path / "m", "lstm", train=data, labels=",".join(labels), epochs=1)) == 0
    assert [one.label for one in read_examples(data, labels=labels)] == list(load(tmp_path / "m").labels) == labels


def test_labels_that_are_not_named_are_refused_and_never_dropped(saved):
    with pytest.raises(InputError, match=r"unknown label 'very positive'.*--labels"):
        read_examples(DATA)
    stars = saved("text,aspect,label\n" + "a,a,1\n" * 9 + "a,a,5")
    with pytest.raises(InputError, match="unknown label '5'"):
        read_examples(stars)
    assert read_examples(stars, labels=["bad", "good"], label_map={"1": "bad", "5": "Good"})[-1].label == "good"


@pytest.mark.parametrize("labels", ["ab", ["a"], ["a", "A"], ["a", ""], [1, 2]])
def test_a_wrong_set_of_labels_is_refused(labels):
    with pytest.raises(InputError, match="labels"):
        read_examples(DATA, labels=labels)
