"""`absacap export`, checked by running its file in ONNX Runtime."""

import json

import onnxruntime
import pytest
import torch
from absacap_models import InputError, load
from absacap_models.cli import main
from absacap_models.networks import onnx_graph
from absacap_models.networks.onnx_graph import onnx_inputs, to_onnx

from .support import FORMAT_1, term
from .test_networks import Case, build, examples_for, over, scores  # noqa: F401


def session_of(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options)


def run(session, encoded):
    given = onnx_inputs(encoded)
    return torch.from_numpy(session.run(["scores"], {one.name: given[one.name] for one in session.get_inputs()})[0])


@pytest.mark.slow
@over(
    [
        Case("abascap", "bert"),
        Case("capsnet", "roberta", "acsa"),
        Case("capsnet"),
        Case("capsnet-joint", "bert"),
        Case("capsnet-dr", "distilbert"),
        *map(Case, ("aen", "aoa", "memnet", "ram", "td-lstm", "textcnn")),
    ]
)
def test_the_graph_scores_any_batch_as_the_network_does(case, build):  # noqa: F811
    (network, tokenizer), examples = build(case, "reference"), examples_for(case)
    session, encoded = session_of(to_onnx(network, tokenizer)), [network.task.encode(tokenizer, e) for e in examples]
    want = scores(network, tokenizer, examples)
    torch.testing.assert_close(run(session, encoded), want, rtol=1e-4, atol=1e-5)
    torch.testing.assert_close(torch.cat([run(session, [one]) for one in encoded]), want, rtol=1e-4, atol=1e-5)


def test_a_network_that_fixes_a_size_in_its_graph_is_refused(build):  # noqa: F811
    network, tokenizer = build(Case("capsnet", "bert"), "reference")
    network.encoder.register_forward_hook(lambda _, __, states: states / len(states[0]))
    with pytest.raises(InputError, match="holds for one shape of input only"):
        to_onnx(network, tokenizer)


def test_the_command_writes_a_saved_model(tmp_path):
    folder, out = FORMAT_1 / "abascap-glove", tmp_path / "model.onnx"
    assert main(["export", str(folder), f"--out={out}"]) == 0
    assert list(tmp_path.iterdir()) == [out]
    session, model = session_of(out), load(folder)
    labels = json.loads(session.get_modelmeta().custom_metadata_map["labels"])
    for example in (term("The soup was fresh, but the [pizza] was stale."), term("[soup]")):
        [found] = run(session, [model._tokenizer.encode(example)]).tolist()
        [want] = model.predict([example.text], [example.aspect])
        assert dict(zip(labels, found, strict=True)) == pytest.approx(want.scores, abs=1e-5)


def test_a_failed_export_names_its_cause_and_keeps_the_old_file(tmp_path, error_line, monkeypatch):
    folder, out = FORMAT_1 / "abascap-glove", tmp_path / "model.onnx"
    out.write_text("earlier")
    assert "must end in .onnx" in error_line(["export", folder, "--out", tmp_path / "model.csv"])
    assert "not a saved model" in error_line(["export", tmp_path, "--out", out])
    monkeypatch.setattr(onnx_graph, "_MOST_BYTES", 100)
    assert "one ONNX file holds" in error_line(["export", folder, "--out", out])
    assert (list(tmp_path.iterdir()), out.read_text()) == ([out], "earlier")
