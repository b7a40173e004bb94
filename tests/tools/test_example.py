"""The examples learn, and learn the same fused and on the reference."""

import os
import re
import runpy
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
from sklearn.datasets import load_digits

from bench import whole_network

from ..support.driver import threads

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
@pytest.mark.parametrize(("name", "least"), [("matrix_capsules.py", 90), ("interests.py", 85)])
def test_learns(run_example, name, least):
    assert run_example(name)[1] > least


@pytest.mark.slow
@pytest.mark.parametrize("name", ["matrix_capsules.py", "interests.py"])
def test_fused_and_reference_follow_the_same_curve(run_example, name):
    fused, reference = (run_example(name, "--steps", "60", "--backend", to)[0] for to in ("cpu", "reference"))
    assert fused == pytest.approx(reference, rel=0.01)
    assert fused[-1] < 0.95 * fused[0]


@pytest.mark.slow
def test_slots_learn_to_separate_shapes(run_example, tmp_path):
    """Untrained slots score about 32, by colour alone. Runs part early, as rounding decides when shapes are found."""
    with threads(1):
        losses, score = run_example("slots.py", "--picture", str(tmp_path / "slots.png"))
    assert score > 45
    assert losses[-1] < 0.55 * losses[0]
    assert (tmp_path / "slots.png").read_bytes().startswith(b"\x89PNG")


def test_soft_kmeans_gives_plain_pytorchs_centres_and_gradient_and_keeps_no_shares():
    example, found = runpy.run_path(str(EXAMPLES / "soft_kmeans.py")), []
    points = torch.randn(4096, 2, generator=torch.Generator().manual_seed(0))
    for step, x in (("fused_step", points.clone()), ("plain_step", points.double())):
        centres, kept = example["cluster"](example[step], x.requires_grad_(), x.detach()[:32])
        found.append((centres.float(), torch.autograd.grad(centres.square().sum(), x)[0].float(), kept))
    torch.testing.assert_close(found[0][:2], found[1][:2], rtol=1e-3, atol=1e-4)
    assert found[0][2] < 2 * points.nbytes < 4096 * 32 * 4 < found[1][2]


@pytest.mark.slow
def test_fashion_mnist_is_learnt_and_a_stopped_run_goes_on_to_the_same_result(run_example, tmp_path):
    if not Path("/usr/share/datasets/fashion-mnist").is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Debian's dataset-fashion-mnist")
    small = "fashion_mnist.py", "--channels", "16", "--images", "3000", "--epochs", "2", "--out"
    losses, accuracy = run_example(*small, str(tmp_path / "whole"))
    assert accuracy > 40
    assert (tmp_path / "whole" / "picture.png").is_file()

    stop_in_epoch_2 = mock.patch.object(
        torch, "randperm", side_effect=[mock.DEFAULT, KeyboardInterrupt], wraps=torch.randperm
    )
    with stop_in_epoch_2, pytest.raises(KeyboardInterrupt):
        run_example(*small, str(tmp_path / "stopped"))
    assert run_example(*small, str(tmp_path / "stopped")) == (losses, accuracy)
    with pytest.raises(SystemExit, match="is of a run with"):
        run_example(*small, str(tmp_path / "stopped"), "--epochs", "3")


def test_the_fourier_convolution_has_the_plain_ones_result_and_gradients():
    torch.manual_seed(0)
    layer = runpy.run_path(str(EXAMPLES / "fashion_mnist.py"))["FourierConvolution"](5)
    inputs = torch.randn(3, 5, 20, 20, requires_grad=True), layer.weight, layer.bias
    found, upstream = layer(inputs[0]), torch.randn(3, 5, 6, 6)
    expected = torch.nn.functional.conv2d(*(one.double() for one in inputs), stride=2).float()
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(y, inputs, upstream) for y in (found, expected)), rtol=0, atol=5e-5
    )


@pytest.mark.slow
def test_the_whole_network_is_timed_beside_plain_ones_with_its_loss(capsys):
    whole_network.main(["--batch", "4", "--channels", "16", "--no-compile", "--no-memory"])
    assert re.findall(r"^\| (\w+) \| \d+ ", capsys.readouterr().out, re.MULTILINE) == ["fused", "textbook", "factored"]


@pytest.mark.slow
def test_three_passes_of_em_have_the_references_gradient_all_through_training():
    """Any two runs part, even the reference's in two precisions. So at each step both sides get the same weights."""
    example, digits = runpy.run_path(str(EXAMPLES / "matrix_capsules.py")), load_digits()
    images, labels = torch.tensor(digits.images[:, None] / 16), torch.tensor(digits.target)
    torch.manual_seed(0)
    fused, exact = example["MatrixCapsules"](3, "cpu"), example["MatrixCapsules"](3, "reference").double()
    optimizer, errors = torch.optim.Adam(fused.parameters(), lr=1e-2), []
    for batch in torch.randint(len(images), (60, 32)):
        exact.load_state_dict(fused.state_dict())
        found = []
        for model, x in ((fused, images[batch].float()), (exact, images[batch])):
            model.zero_grad()
            (loss := example["spread_loss"](model(x), labels[batch], margin=0.5)).backward()
            found.append((loss.detach(), torch.cat([weight.grad.flatten() for weight in model.parameters()])))
        errors.append([(got - want).norm() / want.norm() for got, want in zip(*found, strict=True)])
        optimizer.step()
    loss_error, gradient_error = torch.tensor(errors).amax(0)
    assert loss_error < 1e-5
    assert gradient_error < 0.01
