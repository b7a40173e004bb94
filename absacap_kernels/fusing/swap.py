"""`fuse`: finds the routing layers of a model, puts their replacements in, and says what it did."""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ..nn import CapsuleRouting
from .calls import Call, record, run_in_both_modes
from .examine import NotFusable, examine
from .layer import FusedRouting
from .sandbox import duplicate, same_random_state
from .signature import unpack
from .trials import distance

_LOG = logging.getLogger("absacap_kernels")
_MOST_NAMED = 5  # layers in an error message


def fuse(module: nn.Module, *example_inputs: Any) -> nn.Module:
    """Replaces your own capsule routing layers by fused ones that compute the same.

    It runs a copy of each layer to work out its layouts and its routing rule, then compares outputs and gradients in
    float64: on other inputs, weights and batch sizes, in training and in evaluation. That takes seconds.

    A replacement holds the same `Parameter` objects under the same names, so checkpoints and a running optimiser keep
    working. It takes and returns the same shapes, and keeps the layer's hooks and plain attributes, but not its
    methods. It raises if one of those attributes, or a further argument, later has another value. Your
    weights, buffers and random state are not touched.

    The logger "absacap_kernels" gives each swap at level INFO, as the `CapsuleRouting` call that does the same, and so
    does `print(module)`. A routing layer that is left in a model is logged as a WARNING, with the reason.

    Args:
        module: A routing layer, or a model that has some as submodules.
        *example_inputs: The arguments of one call, `module(*example_inputs)`. A small batch is quickest.

    Returns:
        The replacement, if `module` is itself a routing layer. Otherwise `module`, with its layers replaced in place.

    Raises:
        ValueError: If nothing can be replaced. It names the nearest candidate and how far off that is. A layer is
            never replaced if it has an extra term, draws random numbers, keeps state, branches on its values, takes a
            second tensor, or routes differently in training.

    Example:
        >>> import torch
        >>> from absacap_kernels import fuse
        >>> class MyCapsules(torch.nn.Module):
        ...     def __init__(self):
        ...         super().__init__()
        ...         self.W = torch.nn.Parameter(0.01 * torch.randn(32, 10, 8, 16))
        ...     def forward(self, p):
        ...         votes, logits = torch.einsum("bik,ijkd->bijd", p, self.W), torch.zeros(len(p), 32, 10, 1)
        ...         for _ in range(3):
        ...             s = (logits.softmax(1) * votes).sum(1, keepdim=True)
        ...             v = s * s.norm(dim=3, keepdim=True) / (1 + s.square().sum(3, keepdim=True))
        ...             logits = logits + (votes * v).sum(3, keepdim=True)
        ...         return v.squeeze(1)
        >>> print(fuse(MyCapsules(), torch.randn(4, 32, 8)))  # doctest: +NORMALIZE_WHITESPACE
        FusedRouting(MyCapsules as CapsuleRouting(32, 8, 10, 16, 3, transform='dense',
            rule=RoutingRule(softmax_over='inputs')) with weight `W` as [I,J,K,D])
    """
    _check_arguments(module, example_inputs)
    with torch.inference_mode(False), torch.enable_grad(), same_random_state():
        try:
            calls, outputs = record(module, example_inputs)
        except Exception as error:
            raise ValueError(
                f"a copy of {type(module).__name__} does not run on example_inputs: {type(error).__name__}: {error}"
            ) from error
        verdicts = _verdicts(module, calls, partial(_why_model_breaks, module, example_inputs, outputs))

    fused = {path: verdict for path, verdict in verdicts.items() if isinstance(verdict, FusedRouting)}
    left = {path: verdict for path, verdict in verdicts.items() if isinstance(verdict, NotFusable)}
    left = {path: left[path] for path in left if not any(_is_inside(path, o) or _is_inside(o, path) for o in fused)}
    suspects = _suspects(left, calls)
    if not fused and (suspects or not any(map(_is_fused, module.modules()))):
        raise ValueError(_why_nothing(module, {path: left[path] for path in suspects} or left, calls))
    for path, layer in fused.items():
        _LOG.info("fused %s as %s", _name(module, path), layer._fused_formula)
    for path in suspects:
        _LOG.warning("left %s: %s.", _name(module, path), left[path])
    if "" in fused:
        return fused[""]
    for path, layer in fused.items():
        _put(module, path, layer)
    return module


def _check_arguments(module: Any, inputs: Sequence[Any]) -> None:
    if not isinstance(module, nn.Module):
        raise TypeError(f"module is a {type(module).__name__}; expected an instance of torch.nn.Module")
    if not inputs:
        raise TypeError("example_inputs is empty; expected the arguments of one call, as in fuse(model, images)")
    if any(isinstance(x, Tensor) and x.is_meta for x in (*inputs, *module.parameters())):
        raise ValueError("module or its example is on the meta device; expected real values, as fuse runs it")


def _verdicts(
    model: nn.Module, calls: dict[str, list[Call]], why_model_breaks: Callable[[str, FusedRouting], str | None]
) -> dict[str, FusedRouting | NotFusable]:
    verdicts: dict[str, FusedRouting | NotFusable] = {}
    for path in sorted(calls, key=lambda path: -len(path)):  # parts before the whole
        layer = model.get_submodule(path)
        inner = [v for other, v in verdicts.items() if isinstance(v, FusedRouting) and _is_inside(other, path)]
        if any(part._fused_formula.weight for part in inner) or any(map(_is_ours, layer.modules())):
            continue
        verdict = examine(layer, calls[path])
        if isinstance(verdict, FusedRouting):
            if inner and not verdict._fused_formula.weight:  # only a layer that makes the votes too is a gain
                continue
            if path and (reason := why_model_breaks(path, verdict)):
                verdict = NotFusable((reason,), verdict._fused_formula)
            else:
                verdicts = {other: v for other, v in verdicts.items() if not _is_inside(other, path)}
        verdicts[path] = verdict
    return {path: verdicts[path] for path, _ in model.named_modules() if path in verdicts}


def _suspects(left: dict[str, NotFusable], calls: dict[str, list[Call]]) -> list[str]:
    """The layers that look like routing: a candidate is near, or they take several softmaxes of their own."""

    def loops(path: str) -> bool:
        return calls[path][0].softmaxes > 1 and not any(_is_inside(other, path) for other in calls)

    found = [path for path, why in left.items() if why.distance < 0.5 or (why.nearest and not why.gap) or loops(path)]
    return sorted(found, key=lambda path: left[path].distance)


def _why_nothing(model: nn.Module, left: dict[str, NotFusable], calls: dict[str, list[Call]]) -> str:
    lines = [f"{_name(model, path)}: {why}." for path, why in left.items() if why.nearest or calls[path][0].softmaxes]
    if not any(why.nearest for why in left.values()):
        lines.append(
            "No candidate is near. A routing layer must be a module of its own that the example calls, which takes "
            "capsules or votes, and returns capsules."
        )
    return f"nothing in {type(model).__name__} can be fused. " + "\n".join(lines[:_MOST_NAMED])


def _why_model_breaks(
    model: nn.Module, inputs: Sequence[Any], outputs: list[Any], path: str, layer: FusedRouting
) -> str | None:
    """The model may use more of a layer than its results: a method, or its class. So try the swap on a copy.

    The replacement hands on the old layer's very numbers there, or rounding could flip an argmax further on.
    """
    twin = duplicate(model)
    old, called = twin.get_submodule(path), []
    new = FusedRouting(old, layer._fused_formula, layer._fused_calls)

    def both(forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        called.append(True)
        returned = forward(*args, **kwargs)
        for ours, theirs in zip(unpack(returned), unpack(old.forward(*args, **kwargs)), strict=True):
            if ours is not None:
                ours.copy_(theirs)
        return returned

    vars(new)["forward"] = partial(both, new.forward)
    _put(twin, path, new)
    try:
        got, want = _tensors(run_in_both_modes(twin, inputs)), _tensors(outputs)
    except Exception as error:
        return f"the model does not run with its replacement ({type(error).__name__}: {error})"
    if not called:
        return "the model calls it through another reference than the submodule"
    if len(got) != len(want) or any(distance(a, b) > 1e-4 for a, b in zip(got, want, strict=True)):
        return "the model's output is not the same with its replacement"
    return None


def _tensors(value: Any) -> list[Tensor]:
    if isinstance(value, Tensor):
        return [value.float().nan_to_num(0, 0, 0)]
    parts = unpack(value) if isinstance(value, tuple | list | Mapping) else getattr(value, "__dict__", {}).values()
    return [tensor for part in parts if isinstance(part, Tensor | tuple | list | Mapping) for tensor in _tensors(part)]


def _put(model: nn.Module, path: str, new: nn.Module) -> None:
    """Under every name that the old layer has."""
    old = model.get_submodule(path)
    for parent in list(model.modules()):
        for name, child in parent._modules.items():
            if child is old:
                parent._modules[name] = new


def _is_ours(module: nn.Module) -> bool:
    return any(kind.__module__.startswith("absacap_kernels.") for kind in type(module).__mro__)


def _is_fused(module: nn.Module) -> bool:
    return isinstance(module, FusedRouting | CapsuleRouting)


def _is_inside(path: str, outer: str) -> bool:
    return path != outer and (not outer or path.startswith(f"{outer}."))


def _name(model: nn.Module, path: str) -> str:
    kind = type(model.get_submodule(path)).__name__
    return f"`{path}` ({kind})" if path else kind
