"""A whole network in standard ONNX operators, for any batch and length."""

import io
import json
import warnings
from collections.abc import Sequence

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from ..errors import InputError
from ..examples import Example
from ..text.tokenizer import Encoded, Tokenizer
from .base import Network
from .batches import Part, Tokens, collate
from .runtime import quiet_transformers
from .sequences import length_mask

_SEQUENCES, _SPANS = ("input_ids", "token_type_ids", "attention_mask"), ("sentence", "mention", "aspect")
INPUTS = (*_SEQUENCES, *_SPANS, "category")
_MOST_BYTES = 2**31 - 2**24  # Protocol Buffers' limit, less room for the graph


def onnx_inputs(encoded: Sequence[Encoded]) -> dict[str, np.ndarray]:
    """All of `INPUTS`. A file has only those that its network reads."""
    tokens = collate(encoded)["tokens"]
    sequences = tokens["input_ids"], tokens["segments"], length_mask(tokens["input_ids"], tokens["length"]).long()
    spans = [torch.tensor([dict(example)[name] for example in encoded]) for name in _SPANS]
    return {name: tensor.numpy() for name, tensor in zip(INPUTS, (*sequences, *spans, tokens["category"]), strict=True)}


class _FromSpans(nn.Module):
    """Does `collate`'s work inside the graph."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, ids: Tensor, segments: Tensor, mask: Tensor, *others: Tensor) -> Tensor:
        (batch, width), (sentence, mention, aspect, category) = ids.shape, others

        def part(span: Tensor) -> Part:
            start, length = span[:, 0], span[:, 1] - span[:, 0]
            positions = start[:, None] + torch.arange(length.max().clamp(min=1))  # type: ignore[call-overload]
            rows = positions.where(positions < width, 0) + width * torch.arange(batch)[:, None]
            return Part(rows=rows, start=start - sentence[:, 0], length=length)

        tokens = Tokens(
            input_ids=ids,
            segments=segments,
            length=mask.sum(1),
            sentence=part(sentence),
            mention=part(mention),
            aspect=part(aspect),
            category=category,
        )
        scores: Tensor = self.network(tokens).scores
        return scores


def to_onnx(network: Network, tokenizer: Tokenizer) -> bytes:
    size = sum(tensor.nbytes for tensor in network.state_dict().values())
    if size > _MOST_BYTES:
        raise InputError(f"this model's weights take {size / 2**30:.1f} GiB, but one ONNX file holds under 2")
    task, graph, file = network.task, _FromSpans(network).eval(), io.BytesIO()
    sample = _sample(network, tokenizer, "a b c d e f g", "a b")  # An encoder leaves out a mask that hides nothing.
    axes = {name: {0: "batch", 1: "tokens"} if name in _SEQUENCES else {0: "batch"} for name in (*INPUTS, "scores")}
    try:
        with warnings.catch_warnings(), quiet_transformers(), torch.no_grad():
            warnings.simplefilter("ignore")  # The tracer warns of every check of a size.
            _check_other_shapes(graph, sample, _sample(network, tokenizer, "a", "a good b " * 6, "a bad c"))
            torch.onnx.export(
                graph,
                sample,
                file,  # type: ignore[arg-type]
                dynamo=False,  # The newer exporter takes many times as long, and lacks packed sequences.
                opset_version=17,
                input_names=[*INPUTS],
                output_names=["scores"],
                dynamic_axes=axes,
            )
    except RuntimeError as error:  # The exporter's own errors are of this kind too.
        cause = str(error).strip().splitlines()[-1]
        raise InputError(f"this network cannot be written as ONNX: {cause:.200}") from error
    model = onnx.load_from_string(file.getvalue())
    facts = {"labels": task.labels, "categories": task.categories.names, "max_tokens": tokenizer.max_tokens}
    facts |= {"markers": network.settings.markers}
    onnx.helper.set_model_props(model, {name: json.dumps(value) for name, value in facts.items()})
    written: bytes = model.SerializeToString()
    return written


def _sample(network: Network, tokenizer: Tokenizer, *texts: str) -> tuple[Tensor, ...]:
    categories = network.task.categories.names
    aspect: dict = {"aspect": categories[0]} if categories else {"aspect": "a", "start": 0, "end": 1}
    encoded = [network.task.encode(tokenizer, Example(text=text, **aspect)) for text in texts]
    return tuple(map(torch.from_numpy, onnx_inputs(encoded).values()))


def _check_other_shapes(graph: nn.Module, sample: tuple[Tensor, ...], other: tuple[Tensor, ...]) -> None:
    """Some encoders' code turns a size into a constant, and their graph would then be wrong without a word."""
    if not torch.allclose(torch.jit.trace(graph, sample, check_trace=False)(*other), graph(*other), atol=1e-4):
        raise RuntimeError("its graph holds for one shape of input only")
