"""Runs an op: checks the call, chooses a back end, and takes the shortest path to it that is safe."""

from collections.abc import Callable
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling, is_exporting

from ..core import flops, log, modes, sharding
from ..core.checks import check_dtypes_agree
from ..core.description import OPS, Call, Description, Tensors
from ..core.gradients import apply_directly
from ..core.plan import Plan
from . import dispatch, race, registration

_MOST_PLANS = 4096  # text brings a new shape with most batches
_STRIDED, _is_grad_enabled = torch.strided, torch.is_grad_enabled
_is_deterministic = torch.are_deterministic_algorithms_enabled
# What was chosen for each kind of eager call: an op's plan, or a routing engine.
plans: dict[tuple[Any, ...], Any] = {}


def kind_of(tensors: Tensors, key: tuple[Any, ...]) -> tuple[Any, ...] | None:
    """`key`, and all that a choice may depend on. None if a tensor is sparse or nested, which the checks refuse."""
    key += (_is_deterministic(),)
    for tensor in tensors:
        if tensor is None:
            key += (None,)
        elif tensor.layout is _STRIDED and not tensor.is_nested:
            key += tensor.shape, tensor.dtype, tensor.is_cpu or tensor.device
        else:
            return None
    return key


def remember(key: Any, choice: Any) -> None:
    if len(plans) >= _MOST_PLANS:
        plans.clear()
    plans[key] = choice


def chosen_once(key: tuple[Any, ...] | None, choose: Callable[..., Any], *arguments: Any) -> Any:
    """What `choose` returns for the first call of this kind, or for each call that has no `key`."""
    choice = plans.get(key) if key else None
    if choice is None:
        with modes.comparing_sizes():
            choice = choose(*arguments)
        if key:
            remember(key, choice)
    return choice


class Op(Description):
    """Calling it returns the only result of the call, or a tuple of its results."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.registered = registration.register_forward(self)
        if not self.self_adjoint:
            self.registered_backward = registration.register_backward(self)

    def __call__(self, backend: str, tensors: Tensors, options: Any) -> Any:
        if not (modes.is_plain_eager(tensors) and type(backend) is str):
            if is_dynamo_compiling() and type(backend) is str and not is_exporting() and _allow_as_one_node():
                return _as_one_node(self.name, backend, tuple(tensors), *options)
            with modes.comparing_sizes():
                call = self.check(tensors, options)
                if any(map(sharding.is_distributed, tensors)):
                    return sharding.run_on_shards(call, tensors, lambda local: self(backend, local, options))
                chosen, _ = dispatch.choose(backend, call)
                if backend == "auto":
                    chosen, _ = race.winner(chosen, call, None)
            return self.record(chosen, tensors, options)
        return self._run_checked(self.plan(backend, tensors, options), tensors)

    def for_like_calls(self, backend: str, options: Any, are_eager: bool) -> Callable[[Tensors], Any]:
        """The op as a function of its tensors. If its calls `are_eager`, they must all be of one kind."""
        if not are_eager:
            return lambda tensors: self(backend, tensors, options)
        kept: Plan | None = None

        def run(tensors: Tensors) -> Any:
            nonlocal kept
            plan = kept or self.plan(backend, tensors, options)
            if kept is None and kind_of(tensors, (self, backend, options)) in plans:  # so the choice is final
                kept = plan
            return self._run_checked(plan, tensors)

        return run

    def _run_checked(self, plan: Plan, tensors: Tensors) -> Any:
        if plan.has_mixed_dtypes:
            check_dtypes_agree(self.names, tensors[: len(self.inputs)])
        if self.check_values:
            self.check_values(plan.call.sizes, **self.named(tensors))
        if plan.is_fused and _is_grad_enabled():  # a training step, without the call to `run`
            return apply_directly(plan, *tensors)
        return self.run(plan, tensors)

    def check(self, tensors: Tensors, options: Any) -> Call:
        """Every check of the tensors, with nothing remembered."""
        call = self.describe(tensors, options)
        check_dtypes_agree(self.names, tensors[: len(self.inputs)])
        if self.check_values:
            self.check_values(call.sizes, **self.named(tensors))
        return call

    def plan(self, backend: str, tensors: Tensors, options: Any, replayed: bool = False) -> Plan:
        """For concrete tensors. Only the first of like calls is checked, and has its back end chosen.

        A `replayed` call may mix dtypes, as it may have been recorded under autocast.
        """
        key: Any = kind_of(tensors, (self, backend, options))
        plan: Plan | None = plans.get(key)
        if plan is None:
            call = self.describe(tensors, options) if replayed else self.check(tensors, options)
            first, is_final = dispatch.choose(backend, call)
            chosen, has_raced = race.winner(first, call, tensors) if backend == "auto" else (first, True)
            plan = Plan(call, chosen, dispatch.launcher_unless_reference(chosen, self.name))
            if is_final and has_raced:
                remember(key, plan)
            if log.is_listening():
                about = f"{log.listed(call.parameters)}; {', '.join(call.dtypes)}; {call.dtype} on {call.device}"
                why = (
                    dispatch.explain(backend, first, call) if chosen == first else f"it was timed quicker than {first}"
                )
                log.say_once(f"{self.name}({about}): back end {chosen}: {why}")
        return plan

    def run(self, plan: Plan, tensors: Tensors) -> Any:
        """In plain eager mode, where nothing watches the dispatcher."""
        if not plan.is_fused:
            return self.run_reference(tensors, plan.call.options)
        if _is_grad_enabled():
            return apply_directly(plan, *tensors)
        outputs, count = plan.forward(tensors), len(plan.results)
        return outputs[0] if count == 1 else tuple(outputs[:count])

    def record(self, backend: str, tensors: Tensors, options: Any) -> Any:
        """Under a compiler, a tracer, a transform or a tensor subclass."""
        if backend == "reference" or modes.needs_reference():
            return self.run_reference(tensors, options)
        flops.announce()
        outputs = self.registered(*tensors, *options, backend)
        if len(self.results) == 1:
            return outputs[0]
        with modes.comparing_sizes():
            count = len(self.result_shapes(self.measure(options, **self.named(tensors)), options))
        return outputs[0] if count == 1 else tuple(outputs[:count])


def _as_one_node(name: str, backend: str, tensors: Tensors, *options: Any) -> Any:
    """An op under torch.compile, whose nodes take only tensors and plain values."""
    op: Any = OPS[name]
    return op(backend, tensors, op.options(*options))


_allow_as_one_node = modes.whole_when_compiled(_as_one_node)
