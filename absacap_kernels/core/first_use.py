"""Checks a GPU kernel against the reference, forward and backward, before "auto" first relies on it."""

import importlib
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from .comparison import TOLERANCES, worst_error
from .modes import constant_when_compiled, is_forward_ad

_verdicts: dict[tuple[str, str, torch.device, torch.dtype], str | None] = {}
_checking = threading.Lock()


@constant_when_compiled
def fault(backend: str, op: str, device: torch.device, dtype: torch.dtype) -> str | None:
    """Why the kernel cannot be trusted, if it cannot."""
    key = backend, op, device, dtype
    if key in _verdicts:
        return _verdicts[key]
    if is_forward_ad():  # every thread then runs the reference, so the check could not fail and is not needed
        return None
    if _is_capturing(device):  # reading a result would spoil the capture
        return f"the {backend} kernel of {op} cannot be checked in a CUDA graph's capture; call it once beforehand"

    # A new thread has none of the caller's modes: grad, inference, autocast, tracers, saved-tensor hooks, stream.
    with _checking:
        if key not in _verdicts:
            outcome: Future[str | None] = Future()  # an executor would refuse once the main thread has ended
            try:
                threading.Thread(target=_check_into, args=(outcome, *key)).start()
            except RuntimeError:  # as the interpreter shuts down
                return f"the {backend} kernel of {op} could not be checked"
            found = outcome.result()
            _verdicts[key] = found and f"the {backend} kernel of {op} failed its check on {device} in {dtype}: {found}"
    return _verdicts[key]


def _check_into(outcome: Future[str | None], *key: Any) -> None:
    try:
        outcome.set_result(_check(*key))
    except BaseException as error:
        outcome.set_exception(error)


def _is_capturing(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_current_stream_capturing()


def _check(backend: str, op: str, device: torch.device, dtype: torch.dtype) -> str | None:
    function = getattr(importlib.import_module("absacap_kernels"), op)  # the ops import this module
    uses_tf32 = dtype == torch.float32 and torch.backends.cuda.matmul.fp32_precision == "tf32"
    tolerance = TOLERANCES[torch.float16 if uses_tf32 else dtype]  # TF32 has float16's digits
    # Backward stays on this thread, since the caller may be autograd's own thread for the device.
    with _free_to_wait_for(device), torch.autograd.set_multithreading_enabled(False):
        for arguments in tiny_calls()[op]:
            try:
                error = worst_error(function, arguments, backend, str(device), dtype)
            except torch.OutOfMemoryError:  # says nothing about the kernel
                raise
            except Exception as exception:  # a broken kernel or compiler may raise anything
                return f"{type(exception).__name__}: {exception}"
            if not error <= tolerance:
                return f"it differs from the reference by {error:.1e}"
    return None


@contextmanager
def _free_to_wait_for(device: torch.device) -> Iterator[None]:
    """Lifts `set_sync_debug_mode`, which holds for all threads, and keeps this one from touching GPU 0."""
    strictness = 0
    if device.type == "cuda":
        torch.cuda.set_device(device)
        strictness = torch.cuda.get_sync_debug_mode()
    if strictness:
        torch.cuda.set_sync_debug_mode(0)
    try:
        yield
    finally:
        if strictness:
            torch.cuda.set_sync_debug_mode(strictness)


def tiny_calls() -> dict[str, list[dict[str, Any]]]:
    """As few calls as reach each op's kernels, since Triton compiles for each while the user waits."""
    generator = torch.Generator().manual_seed(0)

    def noise(*shape: int, scale: float = 0.3) -> Tensor:
        return scale * torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu")

    p, lengths = noise(3, 37, 8), torch.tensor([37, 21, 2])
    mask = torch.arange(37) < lengths[:, None]
    dual = {"p": p, "w_in": noise(37, 8, 20), "w_out": noise(3, 20, 9)}
    guides = {"aspect": noise(3, 8), "guide": noise(4, 8), "w_aspect": noise(8, 8), "w_guide": noise(8, 8)}
    # Each head's queries point at different keys, so that rounding cannot change which of them wins a channel.
    keys = torch.eye(5, 8).expand(2, 2, 5, 8)
    values = (torch.arange(5)[:, None] + torch.arange(8)) % 5 + noise(2, 2, 5, 8, scale=0.05)
    heads = {"q": 6 * keys + noise(2, 2, 5, 8, scale=0.05), "k": keys + noise(2, 2, 5, 8, scale=0.05), "v": values}
    heads |= {"q_lengths": torch.tensor([5, 3]), "k_lengths": torch.tensor([5, 4])}
    return {
        "squash": [{"x": p}, {"x": noise(3, 300)}, {"x": p, "dim": 1}],
        "prediction_vectors": [dual],
        "dynamic_routing": [{"u_hat": noise(3, 37, 3, 9), "mask": mask}],
        "dual_routing": [dual | {"mask": mask}, {"p": p, "w_in": None, "w_out": noise(3, 8, 9)}],
        "dense_routing": [{"p": p, "weight": noise(3, 37, 9, 8), "mask": mask}],
        "local_context_mask": [{"x": p, "start": lengths - 2, "length": torch.tensor([1, 2, 3]), "window": 2}],
        "guided_routing": [{"x": p, **guides, "scale": torch.tensor(4.0), "mask": mask}],
        "pooled_attention": [heads, heads | {"context": (torch.tensor([2, 1]), torch.tensor([1, 1]), 1)}],
        "margin_loss": [{"v": noise(3, 4, 5), "target": torch.tensor([2, 0, 3])}],
    }
