import json

import pytest
import torch
from absacap_models.cli import main
from absacap_models.configurations import MODELS, choose_settings

from .support import PAPERS_MODELS, train_command


@pytest.mark.parametrize("model", PAPERS_MODELS)
def test_every_named_configuration_is_valid_and_changes_something(model):
    for kind in ("vectors", "transformer"):
        default = choose_settings(model, kind, "acsa")
        for name in MODELS[model].configurations:
            assert (choose_settings(model, kind, "acsa", [name]) == default) == (name == "default")


@pytest.mark.parametrize(
    ("model", "kind", "task", "rate"),
    [
        ("abascap", "vectors", "atsa", 1e-3),
        ("abascap", "transformer", "atsa", 2e-5),
        ("capsnet", "vectors", "acsa", 3e-4),
        ("capsnet", "transformer", "atsa", 2e-5),
        ("capsnet-dr", "transformer", "acsa", 3e-5),
    ],
)
def test_a_papers_rate_follows_the_encoder_and_task(model, kind, task, rate):
    settings = choose_settings(model, kind, task, ["paper"])
    assert (settings.learning_rate, settings.head_rate_factor, settings.schedule) == (rate, 1, "constant")


def test_later_choices_win_and_the_model_records_them(inputs, tmp_path):
    more = ["--config=paper-laptops", "--config=without-conv", "--set=rule=unit", "--set=epochs=9", "--epochs=1"]
    assert main([*train_command(inputs, tmp_path), *more]) == 0
    settings = json.loads((tmp_path / "config.json").read_text())["settings"]
    assert [settings[name] for name in ("heads", "window", "convolution", "rule", "epochs")] == [2, 7, False, "unit", 1]


def test_a_wrong_choice_lists_the_right_ones(inputs, tmp_path, error_line):
    assert "those are default, paper" in error_line(train_command(inputs, tmp_path, "capsnet", config="without-lcm"))
    assert "capsule_width" in error_line(train_command(inputs, tmp_path, "capsnet", set="window=3"))


def test_a_category_that_training_lacks_is_refused_before_training(inputs, tmp_path, error_line):
    test = tmp_path / "test.xml"
    test.write_text((inputs / "test.xml").read_text().replace('category="food"', 'category="wine"'))
    line = error_line(train_command(inputs, tmp_path / "model", task="acsa", test=test))
    assert "test.xml: unknown category 'wine'; the model's categories are food, " in line


@pytest.mark.slow
@pytest.mark.parametrize("model", [*PAPERS_MODELS, "ram", "aen"])
def test_bfloat16_trains_like_float32_or_is_refused(inputs, tmp_path, error_line, model):
    def command(precision):
        return train_command(inputs, tmp_path / precision, model, precision=precision, epochs=1)

    def loss(precision):
        assert main(command(precision)) == 0
        return json.loads((tmp_path / precision / "training.json").read_text())["epochs"][0]["train_loss"]

    if torch.ops.mkldnn._is_mkldnn_bf16_supported() or torch.cuda.is_available():
        half, full = loss("bfloat16"), loss("float32")
        assert half != full
        assert half == pytest.approx(full, rel=0.05)
    else:
        assert "use --precision float32" in error_line(command("bfloat16"))
