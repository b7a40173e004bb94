"""The damage that shows in a model of format 1, which has no checksums. A broken copy mostly leaves zeros."""

import math
from pathlib import Path

from torch import Tensor

from ..errors import InputError
from ..networks.base import Network
from ..networks.encoders import BERT_FAMILY

_BLOCK = 1 << 18  # float32 numbers. Pretrained tables have shorter stretches of zeros, as for padding.


def check_weights(path: Path, network: Network) -> None:
    transformer, trained = network.config.transformer, dict(network.named_parameters())
    is_familiar = not transformer or transformer["model_type"] in BERT_FAMILY
    for name, weight in network.state_dict().items():
        if (name in trained or name == "encoder.frozen") and weight.numel():
            may_hold_zeros = name.startswith("encoder.") and (not is_familiar or ".pooler." in name)
            if damage := _damage(weight, name in trained, may_hold_zeros):
                raise InputError(f"{path}: the file is damaged: {name} {damage}; copy it again")


def _damage(weight: Tensor, is_trained: bool, may_hold_zeros: bool) -> str | None:
    least, most = map(float, weight.aminmax())
    if not math.isfinite(most - least):
        return "is not finite"
    if may_hold_zeros:
        return None
    if is_trained and least == most == 0 and weight.dim() > 1:
        return "is all zeros"
    blocks = weight.flatten()[: weight.numel() // _BLOCK * _BLOCK].view(-1, _BLOCK)
    return None if blocks.count_nonzero(1).all() else "has a megabyte of zeros"
