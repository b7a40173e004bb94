"""Capsule layers."""

from typing import Any

import torch
from torch import Tensor, nn

from .core import dispatch
from .core.checks import FLOATS, check_choice, check_devices, check_dtypes_agree, check_integer, check_shape
from .ops.dense_routing import dense_routing
from .ops.dual_routing import dual_routing
from .rules import RoutingRule, resolve_rule

__all__ = ["CapsuleRouting"]

_TRANSFORMS = ("dual", "dense", "shared")
# The length that the initialisation hands from layer to layer. Squash pulls back towards it only if it is above 0.5.
_STEADY_LENGTH = 0.8
# How strongly each probe lengthens a sum of random predictions. Fitted on stacks of four layers.
_FEEDBACK = {"raw": 1.2, "squash": 0.8, "unit": 1.2}


class CapsuleRouting(nn.Module):
    """Transforms I input capsules of width K, and routes them to J output capsules of width D.

    Args:
        in_capsules: I. With the shared transform it may be None, which takes any number.
        in_dim, out_capsules, out_dim: K, J and D.
        iterations: The number of routing passes.
        transform: "dual" has `w_in` [I,K,H] and `w_out` [J,H,D], "dense" has `weight` [J,I,D,K],
            and "shared" has `weight` [J,D,K].
        hidden_dim: H, for the dual transform only. None means `in_dim`.
        rule: A rule's name or a `RoutingRule`. None means "abascap" for the dual transform, else "sabour".
        backend: "auto", "reference", or the name of a fused back end.
    """

    def __init__(
        self,
        in_capsules: int | None,
        in_dim: int,
        out_capsules: int,
        out_dim: int,
        iterations: int = 3,
        *,
        transform: str = "dual",
        hidden_dim: int | None = None,
        rule: str | RoutingRule | None = None,
        backend: str = "auto",
        device: torch.device | str | int | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        check_choice("transform", transform, _TRANSFORMS)
        check_choice("backend", backend, dispatch.NAMES)
        if in_capsules is None and transform != "shared":
            raise ValueError(f"in_capsules is None; expected an integer, as transform is {transform!r}, not 'shared'")
        if hidden_dim is not None and transform != "dual":
            raise ValueError(f"hidden_dim is {hidden_dim!r}; expected None, as transform is {transform!r}, not 'dual'")
        if dtype is not None and dtype not in FLOATS:
            raise TypeError(f"dtype is {dtype!r}; expected {' or '.join(map(str, FLOATS))}")
        if rule is None:
            rule = "abascap" if transform == "dual" else "sabour"
        resolve_rule(rule)

        self.in_capsules = None if in_capsules is None else check_integer("in_capsules", in_capsules, least=1)
        self.in_dim = check_integer("in_dim", in_dim, least=1)
        self.out_capsules = check_integer("out_capsules", out_capsules, least=1)
        self.out_dim = check_integer("out_dim", out_dim, least=1)
        self.iterations = check_integer("iterations", iterations, least=1)
        self.transform, self.rule, self.backend = transform, rule, backend
        self.hidden_dim: int | None = None

        def parameter(*shape: Any) -> nn.Parameter:
            return nn.Parameter(torch.empty(shape, device=device, dtype=dtype))

        if transform == "dual":
            self.hidden_dim = self.in_dim if hidden_dim is None else check_integer("hidden_dim", hidden_dim, least=1)
            self.w_in = parameter(self.in_capsules, self.in_dim, self.hidden_dim)
            self.w_out = parameter(self.out_capsules, self.hidden_dim, self.out_dim)
        elif transform == "dense":
            self.weight = parameter(self.out_capsules, self.in_capsules, self.out_dim, self.in_dim)
        else:
            self.weight = parameter(self.out_capsules, self.out_dim, self.in_dim)
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Draws weights under which unrelated input capsules of length about 0.8 give outputs of a like length.

        With `in_capsules=None` it assumes as many inputs as outputs, as in a stack of equal layers.
        """
        gain = self._prediction_gain()
        if self.transform == "dual":
            _fill_orthogonal(self.w_in, 1.0)
            _fill_orthogonal(self.w_out, gain)
        elif self.transform == "dense":
            self.weight.normal_(0, gain / self.out_dim**0.5)
        else:
            _fill_orthogonal(self.weight.mT, gain)

    def _prediction_gain(self) -> float:
        """How many times longer than its input capsule a prediction starts."""
        rule = resolve_rule(self.rule)
        inputs = self.in_capsules or self.out_capsules
        rivals = self.out_capsules if rule.softmax_over == "outputs" else inputs  # first couplings are 1 / rivals
        steady_sum = (rule.c * _STEADY_LENGTH / (1 - _STEADY_LENGTH)) ** 0.5
        first_pass_gain = steady_sum / _STEADY_LENGTH * rivals / inputs**0.5

        # Later passes favour the predictions that agree by chance, the more so with many rivals in few dimensions.
        feedback = _FEEDBACK[rule.probe] * min(self.iterations - 1, 2) / 2 * rivals / self.out_dim
        if self.transform != "dense" and rule.softmax_over == "outputs":
            # Orthogonal matrices give every output the same agreement, unless they drop dimensions.
            feedback *= max(0, 1 - self.out_dim / (self.hidden_dim or self.in_dim))
        gain: float = first_pass_gain / (1 + feedback) ** 0.5
        return gain

    def forward(
        self, p: Tensor, mask: Tensor | None = None, *, prior: Tensor | None = None, return_coupling: bool = False
    ) -> Any:
        """[B,I,K] -> [B,J,D]. `mask`, `prior` and `return_coupling` are those of `dynamic_routing`."""
        # Checked here so that a mismatch blames the input, under the names that the layer's user knows.
        if not torch.jit.is_tracing():  # sizes are tensors there, and each comparison would warn
            check_shape("p", p, FLOATS, B=None, in_capsules=self.in_capsules, in_dim=self.in_dim)
        weight = self.w_out if self.transform == "dual" else self.weight
        check_devices(("the layer's weights", "p"), (weight, p))
        check_dtypes_agree(("the layer's weights", "p"), (weight, p))

        routing = self.iterations, self.rule, mask
        if self.transform == "dense":
            return dense_routing(
                p, weight, *routing, prior=prior, return_coupling=return_coupling, backend=self.backend
            )
        w_in, w_out = (self.w_in, weight) if self.transform == "dual" else (None, weight.mT)
        return dual_routing(
            p, w_in, w_out, *routing, prior=prior, return_coupling=return_coupling, backend=self.backend
        )

    def extra_repr(self) -> str:
        names = "in_capsules", "in_dim", "out_capsules", "out_dim", "iterations", "transform", "hidden_dim", "rule"
        shown = [name for name in names if name != "hidden_dim" or self.transform == "dual"]
        if self.backend != "auto":
            shown.append("backend")
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in shown)


def _fill_orthogonal(matrices: Tensor, gain: float) -> None:
    """Makes each of [N,rows,columns] a random orthogonal map, which lengthens a row vector by `gain` on average."""
    if matrices.is_meta:
        return
    count, rows, columns = matrices.shape
    # On the CPU and in float32, since QR lacks half precision, and is slow or missing on other devices.
    noise = torch.randn(count, max(rows, columns), min(rows, columns), device="cpu", dtype=torch.float32)
    q, r = torch.linalg.qr(noise)
    q *= r.diagonal(dim1=1, dim2=2).sign()[:, None]  # QR's choice of signs would make the matrices alike
    matrices.copy_(q * (gain * (rows / columns) ** 0.5) if rows > columns else q.mT * gain)
