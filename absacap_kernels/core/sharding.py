"""Runs an op on DTensors. Each process keeps its own samples where the op allows, and otherwise gathers them all."""

import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .description import Call, Tensors


def is_distributed(tensor: Any) -> bool:
    module = sys.modules.get("torch.distributed.tensor")  # slow to import, and loaded by whoever has one
    return module is not None and isinstance(tensor, module.DTensor)


def replicated(tensor: Tensor, like: Any, broadcast: bool = False) -> Tensor:
    """Fits an ordinary tensor to `like`, if that is a DTensor. With `broadcast` the first process's values count."""
    if not is_distributed(like):
        return tensor
    from torch.distributed.tensor import DTensor, Replicate

    return DTensor.from_local(tensor, like.device_mesh, [Replicate()] * like.device_mesh.ndim, run_check=broadcast)


def run_on_shards(call: Call, tensors: Tensors, run: Callable[[Tensors], Any]) -> Any:
    """`run` is the op on ordinary tensors."""
    from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

    op = call.op
    named = {name: tensor for name, tensor in op.named(tensors).items() if tensor is not None}
    for name, tensor in named.items():
        if not isinstance(tensor, DTensor) and tensor.dim():
            raise TypeError(f"{name} is an ordinary Tensor; expected a DTensor, like the other arguments")
    first = next(tensor for tensor in named.values() if isinstance(tensor, DTensor))
    mesh, shared = first.device_mesh, op.shared_by_samples(call)
    splits = [shared is not None and placement == Shard(0) for placement in first.placements]
    by_sample = [Shard(0) if split else Replicate() for split in splits]
    partial_sums = [Partial() if split else Replicate() for split in splits]

    def local(name: str, tensor: Tensor | None) -> Any:
        if tensor is None:
            return None
        # An ordinary scalar's gradient is a sum over all the processes' samples too.
        whole: Any = tensor if isinstance(tensor, DTensor) else replicated(tensor, first)
        if name in (shared or ()):
            return whole.redistribute(mesh, [Replicate()] * mesh.ndim).to_local(grad_placements=partial_sums)
        return whole.redistribute(mesh, by_sample).to_local()

    found = run([local(name, tensor) for name, tensor in op.named(tensors).items()])
    shapes = map(torch.Size, op.result_shapes(call.sizes, call.options).values())
    results = tuple(
        DTensor.from_local(
            part.contiguous(), mesh, by_sample, shape=shape, stride=torch.empty(shape, device="meta").stride()
        )
        for part, shape in zip(found if isinstance(found, tuple) else (found,), shapes, strict=True)
    )
    return results if isinstance(found, tuple) else results[0]


def assign(parameter: Tensor, values: Tensor) -> None:
    """`parameter.copy_(values)`, also where the parameter is sharded. Then the first process's values count."""
    if parameter.is_meta:
        return
    if is_distributed(parameter):
        from torch.distributed.tensor import distribute_tensor

        sharded: Any = parameter
        values = distribute_tensor(values.to(parameter.dtype).contiguous(), sharded.device_mesh, sharded.placements)
    parameter.copy_(values)
