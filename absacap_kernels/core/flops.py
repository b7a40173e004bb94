"""Tells torch's FlopCounterMode what the ops cost. As for torch's own ops, only products count."""

import sys
from functools import cache, partial
from typing import Any

import torch

from . import modes
from .description import OPS, Description


@modes.constant_when_compiled
def announce() -> None:
    """Not at import, since the counter's module imports Triton. So counters that exist by now are told too."""
    if "torch.utils.flop_counter" in sys.modules:
        for counter in modes.active_flop_counters():
            for name in OPS:  # the models' ops join later than the others
                for target, formula in _formulas(name).items():
                    counter.flop_registry.setdefault(target, formula)


@cache
def _formulas(name: str) -> dict[Any, Any]:
    from torch.utils.flop_counter import register_flop_formula

    op, formulas = OPS[name], {}
    if op.multiply_adds:  # backward has two products for each one of forward
        formulas[getattr(torch.ops.absacap, name)] = partial(_flops, op, 1)
        formulas[getattr(torch.ops.absacap, f"{name}_backward")] = partial(_flops, op, 2)
    return {target: register_flop_formula(target, get_raw=True)(formula) for target, formula in formulas.items()}


def _flops(op: Description, factor: int, *arguments: Any, out_val: Any = None) -> int:
    """Both schemas end with the tensors, the options and the back end."""
    options = len(arguments) - 1 - len(op.options._fields)
    call = op.describe(arguments[options - len(op.names) : options], op.options(*arguments[options:-1]))
    return 2 * factor * op.multiply_adds(call) if op.multiply_adds else 0
