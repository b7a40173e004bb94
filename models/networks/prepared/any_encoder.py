"""Any encoder's own code, around linear layers that are packed."""

import copy
from typing import Any

from torch import Tensor, nn

from ..sequences import length_mask
from .products import Product


def is_plain_linear(layer: nn.Module) -> bool:
    """Not a subclass, an adapter or a hook, any of which may compute something else."""
    return type(layer) is nn.Linear and not (layer._forward_hooks or layer._forward_pre_hooks)


def states_of(encoder: nn.Module, ids: Tensor, segments: Tensor, lengths: Tensor) -> Tensor:
    """[B, L, width], by the encoder's own `forward`."""
    types = {"token_type_ids": segments} if getattr(encoder.config, "type_vocab_size", 0) > 1 else {}
    states: Tensor = encoder(input_ids=ids, attention_mask=length_mask(ids, lengths).long(), **types).last_hidden_state
    return states


class _PackedLinear(nn.Module):
    def __init__(self, layer: Any, product: type[Product]) -> None:
        super().__init__()
        self.weight, self.bias = layer.weight, layer.bias  # Some encoders read these.
        self.in_features, self.out_features = layer.in_features, layer.out_features
        self._product = product(layer.weight, layer.bias)

    def forward(self, x: Tensor) -> Tensor:
        return self._product(x.reshape(-1, x.shape[-1]).contiguous()).view(*x.shape[:-1], self.out_features)


class PackedCopy:
    """A copy of the encoder's modules, which shares its tensors. The encoder itself is not changed."""

    def __init__(self, encoder: nn.Module, product: type[Product]) -> None:
        stand_ins: dict[int, Any] = {id(tensor): tensor for tensor in (*encoder.parameters(), *encoder.buffers())}
        stand_ins |= {id(layer): _PackedLinear(layer, product) for layer in encoder.modules() if is_plain_linear(layer)}
        self._copy = copy.deepcopy(encoder, stand_ins)

    def __call__(self, ids: Tensor, segments: Tensor, lengths: Tensor) -> Tensor:
        return states_of(self._copy, ids, segments, lengths)
