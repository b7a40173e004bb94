"""The variants of routing by agreement."""

from dataclasses import dataclass

from .core.checks import check_choice, check_flag, check_positive

PROBES = ("raw", "squash", "unit")


@dataclass(frozen=True)
class RoutingRule:
    """How agreement becomes coupling.

    Attributes:
        c: The constant of `squash`, above 0.
        accumulate: Whether each agreement is added to the logits or replaces them.
        probe: What predictions are compared with: "raw" s, "squash"(s) or the "unit" vector s/‖s‖.
        detach: Whether the couplings are constants in the backward pass.
        softmax_over: Whether couplings sum to 1 over the "outputs" or over the "inputs".
    """

    c: float
    accumulate: bool
    probe: str
    detach: bool = False
    softmax_over: str = "outputs"

    def __post_init__(self) -> None:
        check_positive("c", self.c)
        check_flag("accumulate", self.accumulate)
        check_choice("probe", self.probe, PROBES)
        check_flag("detach", self.detach)
        check_choice("softmax_over", self.softmax_over, ("outputs", "inputs"))


RULES = {
    "abascap": RoutingRule(c=0.5, accumulate=False, probe="raw"),
    "sabour": RoutingRule(c=1.0, accumulate=True, probe="squash"),
    "unit": RoutingRule(c=0.5, accumulate=False, probe="unit"),
}


def resolve_rule(rule: str | RoutingRule) -> RoutingRule:
    if isinstance(rule, RoutingRule):
        return rule
    if isinstance(rule, str) and rule in RULES:
        return RULES[rule]
    raise ValueError(f"rule is {rule!r}; expected a RoutingRule or one of {', '.join(map(repr, RULES))}")
