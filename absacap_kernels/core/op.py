"""Joins an op's reference and kernels to autograd and to the dispatcher."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from . import dispatch, modes
from .checks import check_companions

_LIBRARY = torch.library.Library("absacap", "DEF")

Values = Sequence[Any]  # an op's tensors, of which some may be None, or its options


class Op:
    """One op. `check`, `reference` and the launchers all take its tensors and then its options.

    Args:
        tensors, options: The two parts of the op's schema.
        floats: How many leading tensors are differentiable.
        check: Raises on a wrong tensor. It reads values only where `modes.is_concrete` allows.
        reference: Returns the result, or the result and the coupling.
        self_adjoint: The op is linear in its first tensor and is its own backward, so it saves no activation.
        strided: The launchers take differentiable tensors with any strides, as long as the last is 1.
    """

    def __init__(
        self,
        name: str,
        *,
        tensors: str,
        options: str,
        floats: int,
        check: Callable[..., None],
        reference: Callable[..., Any],
        self_adjoint: bool = False,
        strided: bool = False,
    ) -> None:
        self.name, self.floats, self.check, self.reference = name, floats, check, reference
        self.self_adjoint, self.strided = self_adjoint, strided
        self.names = tuple(part.split()[1] for part in tensors.split(","))
        self.may_return_coupling = options.endswith("return_coupling")
        self._register(", ".join(filter(None, (tensors, options, "str backend"))))

    def __call__(self, backend: str, tensors: Values, options: Values) -> Any:
        self.check_call(tensors, options)
        return self.run(dispatch.choose(backend, self.name, tensors, options, self.floats), tensors, options)

    def check_call(self, tensors: Values, options: Values) -> None:
        if torch.jit.is_tracing():  # sizes are tensors there, and each comparison would warn
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", torch.jit.TracerWarning)
                self.check(*tensors, *options)
        else:
            self.check(*tensors, *options)
        check_companions(self.names, tensors, self.floats)

    def run(self, backend: str, tensors: Values, options: Values) -> Any:
        """Runs checked arguments on a chosen back end, by the shortest path that is safe."""
        if backend != "reference" and modes.is_plain_eager(tensors):
            if torch.is_grad_enabled():
                return _apply_directly((self, backend, options), *tensors)
            outputs = self.forward(backend, tensors, options)
        elif backend == "reference" or modes.is_transformed():
            return self.reference(*tensors, *options)
        else:
            outputs = self.registered(*tensors, *options, backend)
        return (outputs[0], outputs[1]) if self.results(options) == 2 else outputs[0]

    def results(self, options: Values) -> int:
        """How many of a launcher's outputs go to the caller. The rest is state for backward."""
        return 2 if self.may_return_coupling and options[-1] else 1

    def forward(self, backend: str, tensors: Values, options: Values) -> list[Tensor]:
        launcher = dispatch.launcher(backend, self.name)
        outputs: list[Tensor] = launcher.allocate(*tensors, *options)
        if readable := self._readable(tensors):
            launcher.forward(outputs, *readable, *options)
            return outputs
        for output in outputs:
            output.zero_()
        results = self.reference(*(t if t is None else t.detach() for t in tensors), *options)
        for output, result in zip(outputs, results if isinstance(results, tuple) else (results,), strict=False):
            output.copy_(result)
        return outputs

    def backward(
        self,
        backend: str,
        grad: Tensor,
        state: Values,
        wanted: Sequence[bool],
        tensors: Values,
        options: Values,
        direct: bool = False,
    ) -> list[Tensor | None]:
        readable = self._readable(tensors)
        if not readable:
            return [t.new_zeros(t.shape) if want else None for t, want in zip(tensors, wanted, strict=False)]
        allocate = (_empty_in_order if direct else _empty) if self.strided else torch.empty_like
        grads = [allocate(t) if want else None for t, want in zip(readable, wanted, strict=False)]
        grad, *state = [t.resolve_neg().contiguous() for t in (grad, *state)]
        dispatch.launcher(backend, self.name).backward(grads, grad, state, *readable, *options)
        return grads

    def save(self, ctx: Any, backend: str, tensors: Values, options: Values, outputs: Values) -> None:
        ctx.call = self, backend, options
        if self.self_adjoint:
            ctx.save_for_backward(None, *tensors[1:])
        else:
            ctx.save_for_backward(*tensors, *outputs[self.results(options) :])

    def gradients(self, ctx: Any, grad: Tensor | None, wanted: Sequence[bool]) -> list[Tensor | None]:
        """One gradient per differentiable tensor, by the shortest path that is safe."""
        _, backend, options = ctx.call
        saved = ctx.saved_tensors
        tensors, state = saved[: len(self.names)], saved[len(self.names) :]
        if grad is None:
            return [None] * self.floats
        batched = not modes.has_storage(grad)  # as with is_grads_batched
        if self.self_adjoint:
            return [self.run("reference" if batched else backend, (grad, *tensors[1:]), options)]
        once = not (torch.is_grad_enabled() or batched)
        if once and modes.is_plain_eager((grad, *saved)):
            return self.backward(backend, grad, state, wanted, tensors, options, direct=True)
        if not once or modes.is_transformed():
            return self._differentiate_reference(grad, wanted, tensors, options)
        found = iter(self.registered_backward(grad, state, wanted, *tensors, *options, backend))
        return [next(found) if want else None for want in wanted]

    def _differentiate_reference(
        self, grad: Tensor, wanted: Sequence[bool], tensors: Values, options: Values
    ) -> list[Tensor | None]:
        """Gradients that can be differentiated again."""
        create_graph = torch.is_grad_enabled()
        with torch.enable_grad():
            # Aliases keep the gradients apart when one tensor is passed twice, or feeds another argument.
            aliases: Values = [t if t is None else t.view_as(t) for t in tensors]
            results = self.reference(*aliases, *options)
            result = results[0] if isinstance(results, tuple) else results
            inputs = [alias for alias, want in zip(aliases, wanted, strict=False) if want]
            found = iter(torch.autograd.grad(result, inputs, grad, create_graph=create_graph))
        return [next(found) if want else None for want in wanted]

    def _readable(self, tensors: Values) -> Values:
        """The same values as the launchers read them, or nothing if a differentiable tensor is empty."""
        readable = []
        for index, tensor in enumerate(tensors):
            if tensor is not None:
                if index < self.floats and not tensor.numel():
                    return ()
                if tensor.is_neg():  # a lazily negated view holds other values than it shows
                    tensor = tensor.resolve_neg()
                if not (tensor.is_contiguous() or (self.strided and index < self.floats and tensor.stride(-1) == 1)):
                    tensor = tensor.contiguous()
            readable.append(tensor)
        return readable

    def _register(self, schema: str) -> None:
        """Defines absacap::NAME and absacap::NAME_backward, which compilers and tracers record."""
        count = len(self.names)

        def split(arguments: Values) -> tuple[str, Values, Values]:
            return arguments[-1], arguments[:count], arguments[count:-1]

        def forward(*arguments: Any) -> list[Tensor]:
            backend, tensors, options = split(arguments)
            if modes.is_forward_ad():
                raise RuntimeError(f"a traced {self.name} has no forward-mode derivative; trace backend='reference'")
            # A recorded graph can be replayed on other shapes, values, dtypes, devices and machines.
            self.check(*tensors, *options)
            check_companions(self.names, tensors, floats=0)
            dispatch.choose(backend, self.name, tensors, options, self.floats)
            return self.forward(backend, tensors, options)

        def fake_forward(*arguments: Any) -> list[Tensor]:
            outputs: list[Tensor] = dispatch.launcher(arguments[-1], self.name).allocate(*arguments[:-1])
            return outputs

        def backward(grad: Tensor, state: Values, wanted: Sequence[bool], *arguments: Any) -> list[Tensor]:
            backend, tensors, options = split(arguments)
            return [g for g in self.backward(backend, grad, state, wanted, tensors, options) if g is not None]

        def fake_backward(grad: Tensor, state: Values, wanted: Sequence[bool], *arguments: Any) -> list[Tensor]:
            return [t.new_empty(t.shape) for t, want in zip(arguments, wanted, strict=False) if want]

        def setup_context(ctx: Any, inputs: Values, output: Values) -> None:
            self.save(ctx, *split(inputs), output)
            ctx.mark_non_differentiable(*output[1:])
            ctx.set_materialize_grads(False)

        def differentiate(ctx: Any, grads: Values) -> tuple[Tensor | None, ...]:
            found = self.gradients(ctx, grads[0], ctx.needs_input_grad[: self.floats])
            return *found, *[None] * (len(ctx.needs_input_grad) - self.floats)

        self.registered = _define(self.name, schema, forward, fake_forward)
        torch.library.register_autograd(self.registered, differentiate, setup_context=setup_context, lib=_LIBRARY)
        if not self.self_adjoint:
            backward_schema = f"Tensor grad, Tensor[] state, bool[] wanted, {schema}"
            self.registered_backward = _define(f"{self.name}_backward", backward_schema, backward, fake_backward)


def _define(name: str, schema: str, real: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    _LIBRARY.define(f"{name}({schema}) -> Tensor[]", tags=(torch.Tag.pt2_compliant_tag,))
    _LIBRARY.impl(name, real, "CompositeExplicitAutograd")
    torch.library.register_fake(f"absacap::{name}", fake, lib=_LIBRARY)
    return getattr(torch.ops.absacap, name).default


def _empty(like: Tensor) -> Tensor:
    return like.new_empty(like.shape)


def _empty_in_order(like: Tensor) -> Tensor:
    """[B,N,n,d], with heads inside tokens if `like` has them there, so that the view's backward copies nothing."""
    batch, heads, tokens, width = like.shape
    if like.stride(1) < like.stride(2):
        return like.new_empty((batch, tokens, heads, width)).transpose(1, 2)
    return _empty(like)


class _Direct(torch.autograd.Function):
    """Eager autograd without the dispatcher, whose cost would exceed a small kernel's."""

    @staticmethod
    def forward(ctx: Any, call: tuple[Op, str, Values], *tensors: Any) -> Any:
        op, backend, options = call
        outputs = op.forward(backend, tensors, options)
        op.save(ctx, backend, tensors, options, outputs)
        if op.results(options) == 1:
            return outputs[0]
        ctx.mark_non_differentiable(outputs[1])
        ctx.set_materialize_grads(False)
        return outputs[0], outputs[1]

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, *_: Any) -> tuple[Tensor | None, ...]:
        op = ctx.call[0]
        found = op.gradients(ctx, grad, ctx.needs_input_grad[1 : 1 + op.floats])
        return None, *found, *[None] * (len(op.names) - op.floats)


# Function.apply's Python layer serves only torch.func, which takes the reference, and costs as much as a tiny kernel.
_apply_directly = super(torch.autograd.Function, _Direct).apply
