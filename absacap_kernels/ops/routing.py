"""What the three routing ops share: their options, and the rules that only the reference serves."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from ..core import dispatch
from ..core.checks import BOOLS, FLOATS, check_companions, check_flag, check_integer, check_shape, check_tensor
from ..core.op import Op, Values
from ..rules import RoutingRule, resolve_rule

_OPTIONS = "int iterations, float c, bool accumulate, str probe, bool detach, bool return_coupling"


class RoutingOp:
    """A routing op, whose tensors are the differentiable ones and then the mask.

    Args:
        measure: Checks the differentiable tensors, and returns B, I and J.
        reference: Takes the differentiable tensors, then iterations, rule, mask and prior.
            Returns the result and the coupling.
    """

    def __init__(
        self,
        name: str,
        *,
        tensors: str,
        measure: Callable[..., tuple[int, int, int]],
        reference: Callable[..., tuple[Tensor, Tensor]],
    ) -> None:
        self.measure, self.reference = measure, reference
        self.floats = len(tensors.split(","))
        self.op = Op(
            name,
            tensors=f"{tensors}, Tensor? mask",
            options=_OPTIONS,
            floats=self.floats,
            check=self._check,
            reference=self._reference_of_options,
        )

    def __call__(
        self,
        tensors: Values,
        iterations: int,
        rule: str | RoutingRule,
        prior: Tensor | None,
        return_coupling: bool,
        backend: str,
    ) -> Any:
        rule = resolve_rule(rule)
        iterations = check_integer("iterations", iterations, least=1)
        check_flag("return_coupling", return_coupling)
        options = (iterations, float(rule.c), rule.accumulate, rule.probe, rule.detach, return_coupling)
        if prior is None and rule.softmax_over == "outputs":
            return self.op(backend, tensors, options)

        self.op.check_call(tensors, options)
        if prior is not None:
            self._check_prior(prior, tensors)
        unfused = "softmax_over='inputs' is not fused" if prior is None else "prior is not fused"
        dispatch.choose(backend, self.op.name, tensors, options, self.floats, unfused)
        result, coupling = self.reference(*tensors[:-1], iterations, rule, tensors[-1], prior)
        return (result, coupling) if return_coupling else result

    def _check(self, *arguments: Any) -> None:
        batch, inputs, _ = self.measure(*arguments[: self.floats])
        mask = arguments[self.floats]
        if mask is not None:
            check_shape("mask", mask, BOOLS, B=batch, I=inputs)

    def _check_prior(self, prior: Tensor, tensors: Values) -> None:
        batch, inputs, outputs = self.measure(*tensors[:-1])
        check_tensor("prior", prior, FLOATS)
        if prior.dim() == 3:
            check_shape("prior", prior, FLOATS, B=batch, I=inputs, J=outputs)
        else:
            check_shape("prior", prior, FLOATS, I=inputs, J=outputs)
        check_companions((self.op.names[0], "prior"), (tensors[0], prior), floats=2)

    def _reference_of_options(self, *arguments: Any) -> Any:
        mask, iterations, c, accumulate, probe, detach, return_coupling = arguments[self.floats :]
        rule = RoutingRule(c, accumulate, probe, detach)
        result, coupling = self.reference(*arguments[: self.floats], iterations, rule, mask, None)
        return (result, coupling) if return_coupling else result
