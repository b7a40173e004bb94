"""What torch is told when the device is a GPU. The device is mocked, and torch's own switches are read."""

import os
from types import SimpleNamespace

import pytest
import torch
from absacap_models import InputError
from absacap_models.inference import scoring
from absacap_models.networks.layers import BiGru, Lstm
from absacap_models.networks.runtime import check_precision
from absacap_models.training import trainer

from .support import reviews
from .test_networks import Case, build  # noqa: F401

CUDA = torch.device("cuda")


def switches():
    cudnn = torch.backends.cudnn
    return {
        "tf32": (cudnn.allow_tf32, cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision),
        "deterministic": torch.are_deterministic_algorithms_enabled(),
        "only warns": torch.is_deterministic_algorithms_warn_only_enabled(),
    }


def test_bfloat16_is_refused_on_a_gpu_that_only_emulates_it(monkeypatch):
    card = SimpleNamespace(major=8)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: card)
    monkeypatch.setattr(torch.cuda, "_check_bf16_tensor_supported", lambda _: True)
    check_precision("bfloat16", use_cpu=False)
    card.major = 7  # A T4
    with pytest.raises(InputError, match="this GPU lacks bfloat16"):
        check_precision("bfloat16", use_cpu=False)


@pytest.mark.parametrize("encoder", ["glove", "bert"])
def test_training_is_repeatable_and_in_true_float32(build, encoder, tmp_path, monkeypatch):  # noqa: F811
    network, tokenizer = build(Case("abascap", encoder))
    arguments, seen, before = trainer.training_arguments(network.settings, 0, "cpu", tmp_path), [], switches()

    class OnGpu(trainer._Trainer):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)
            monkeypatch.setattr(type(arguments), "device", CUDA)

        def train(self, **_):
            seen.append((switches(), os.environ.get("CUBLAS_WORKSPACE_CONFIG")))
            raise KeyboardInterrupt

    monkeypatch.setattr(trainer, "_Trainer", OnGpu)
    monkeypatch.setattr(os, "environ", {})
    with pytest.raises(KeyboardInterrupt):
        trainer.fit(network, tokenizer, reviews(2, 0), [], arguments)
    assert seen == [({"tf32": (False, "ieee", "ieee"), "deterministic": True, "only warns": False}, ":4096:8")]
    assert switches() == before


@pytest.mark.parametrize(("products", "layers"), [("none", "ieee"), ("tf32", "tf32")])
def test_cudnn_scores_with_the_precision_of_torchs_products(build, monkeypatch, products, layers):  # noqa: F811
    network, tokenizer = build(Case("abascap"))
    seen, before = [], switches()
    network.register_forward_pre_hook(lambda *_: seen.append(switches()["tf32"][1:]))
    monkeypatch.setattr(type(network), "device", CUDA)
    monkeypatch.setattr(scoring, "send_to_device", lambda batch, _: batch)
    matmul = torch.backends.cuda.matmul
    was, matmul.fp32_precision = matmul.fp32_precision, products
    try:
        scoring.score(network, [tokenizer.encode(reviews(1, 0)[0])])
    finally:
        matmul.fp32_precision = was
    assert (seen, switches()) == ([(layers, layers)], before)


def test_cudnns_recurrent_layers_are_kept_from_autocasts_float16(monkeypatch):
    seen = []
    for stock in (torch.nn.LSTM, torch.nn.GRU):

        def forward(self, x, forward=stock.forward):
            seen.append((torch.is_autocast_enabled("cuda"), x.data.dtype))
            return forward(self, x)

        monkeypatch.setattr(stock, "forward", forward)
    x, lengths = torch.ones(1, 2, 3, dtype=torch.bfloat16), torch.tensor([2])
    torch.set_autocast_enabled("cuda", True)
    try:
        Lstm(3, 3)(x, lengths)
        Lstm(3, 3, bidirectional=True)(x, lengths)
        BiGru(6, 3, 1)(x, x[:, 0], lengths)
        assert torch.is_autocast_enabled("cuda")
    finally:
        torch.set_autocast_enabled("cuda", False)
    assert seen == [(False, torch.float32)] * 3
