"""What the ops behind the sentiment models' ordinary layers share. They are not public."""

from typing import Any

import torch
from torch import Tensor

from ..core import dispatch
from ..core.op import Op, Values


def could_be_fused(x: Tensor) -> bool:
    return x.is_cpu and x.dtype is torch.float32 and not torch.is_autocast_enabled("cpu")


def is_fused(x: Tensor, backend: str) -> bool:
    """Whether kernels would serve a layer that reads `x`. If not, torch's own layer is faster than the reference."""
    return backend in ("auto", "cpu") and could_be_fused(x) and not dispatch.problem("cpu")


class LayerOp(Op):
    def __call__(self, backend: str, tensors: Values, options: Values) -> Any:
        self.check_call(tensors, options)
        unfused = None if could_be_fused(tensors[0]) else "only float32 on the CPU is fused, outside autocast"
        return self.run(dispatch.choose(backend, self.name, tensors, options, self.floats, unfused), tensors, options)
