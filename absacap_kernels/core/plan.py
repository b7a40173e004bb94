"""One call on one back end: what it allocates, and how its tensors reach the launcher."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from . import dispatch
from .description import Call, Saved, Tensors
from .modes import is_zero_without_storage


class Plan:
    """Everything here depends on shapes, dtypes, device and options alone, so like calls share a plan.

    Its outputs are the call's results and then the launcher's state.
    """

    def __init__(self, call: Call, backend: str) -> None:
        op = call.op
        self.call, self.op, self.backend = call, op, backend
        self.has_mixed_dtypes = any(
            call.dtypes.get(name, call.dtype) != call.dtype for name in op.names[: len(op.inputs)]
        )
        shapes = op.result_shapes(call.sizes, call.options)
        self.results = tuple(shapes)
        self.outputs = [(name, tuple(shape), call.dtype) for name, shape in shapes.items()]
        self.absent: dict[str, Any] = {name: None for name in op.results if name not in shapes}
        self.absent_state: dict[str, Any] = {}
        if backend != "reference":
            self.launcher = dispatch.launcher(backend, op.name)
            for name, kept in (self.launcher.state(call) if hasattr(self.launcher, "state") else {}).items():
                if kept is None:
                    self.absent[name] = self.absent_state[name] = None
                else:
                    shape, dtype = kept if isinstance(kept, Saved) else (kept, torch.float32)
                    self.outputs.append((name, tuple(shape), dtype))
        self.state = tuple(name for name, _, _ in self.outputs[len(shapes) :])

    def allocate(self, like: Tensor) -> list[Tensor]:
        return [like.new_empty(shape, dtype=dtype) for _, shape, dtype in self.outputs]

    def forward(self, tensors: Tensors) -> list[Tensor]:
        named = self._readable(tensors)
        if named is None:
            return self._forward_of_nothing(tensors)
        outputs, new_empty = [], tensors[0].new_empty
        for name, shape, dtype in self.outputs:
            named[name] = output = new_empty(shape, dtype=dtype)
            outputs.append(output)
        self.launcher.forward(self.call, **named, **self.absent)
        return outputs

    def backward(
        self, upstream: Tensors, state: Tensors, wanted: Sequence[bool], tensors: Tensors, any_strides: bool = False
    ) -> list[Tensor | None]:
        """One gradient per input, from one per differentiable result. Unless `any_strides`, they are contiguous."""
        op, named = self.op, self._readable(tensors)
        if named is None:
            return [t.new_zeros(t.shape) if want else None for t, want in zip(tensors, wanted, strict=False)]
        allocate = (_empty_in_order if any_strides else _empty) if op.strided else torch.empty_like
        grads = []
        for name, grad_name, want in zip(op.names, op.input_gradients, wanted, strict=False):
            named[grad_name] = grad = allocate(named[name]) if want else None
            grads.append(grad)
        for name, grad in zip(op.result_gradients, upstream, strict=True):
            named[name] = grad if grad is None else _materialized(grad).contiguous()
        for name, tensor in zip(self.state, state, strict=True):
            named[name] = tensor.contiguous()
        self.launcher.backward(self.call, **named, **self.absent_state)
        return grads

    def _readable(self, tensors: Tensors) -> dict[str, Any] | None:
        """The same values by name, as the launchers read them. None if an input is empty."""
        op = self.op
        named: dict[str, Any] = {}
        for name, tensor in zip(op.names, tensors, strict=True):
            if tensor is not None:
                if not tensor.numel() and len(named) < len(op.inputs):
                    return None
                if tensor.is_neg() or is_zero_without_storage(tensor):
                    tensor = _materialized(tensor)
                if not (
                    tensor.is_contiguous() or (op.strided and len(named) < len(op.inputs) and tensor.stride(-1) == 1)
                ):
                    tensor = tensor.contiguous()
            named[name] = tensor
        return named

    def _forward_of_nothing(self, tensors: Tensors) -> list[Tensor]:
        outputs = [output.zero_() for output in self.allocate(tensors[0])]
        results = self.op.run_reference([t if t is None else t.detach() for t in tensors], self.call.options)
        for output, result in zip(outputs, results if isinstance(results, tuple) else (results,), strict=False):
            output.copy_(result)
        return outputs


def _materialized(tensor: Tensor) -> Tensor:
    """A lazily negated view holds other values than it shows, and autograd's zero tensor holds none."""
    return tensor.clone() if is_zero_without_storage(tensor) else tensor.resolve_neg()


def _empty(like: Tensor) -> Tensor:
    return like.new_empty(like.shape)


def _empty_in_order(like: Tensor) -> Tensor:
    """[B,N,n,d], with heads inside tokens if `like` has them there, so that the view's backward copies nothing."""
    batch, heads, tokens, width = like.shape
    if like.stride(1) < like.stride(2):
        return like.new_empty((batch, tokens, heads, width)).transpose(1, 2)
    return _empty(like)
