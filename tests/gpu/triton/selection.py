"""How a test gets Triton's interpreter or a real GPU, and which cases the interpreter has time for.

Triton settles whether a function is interpreted as it is defined, its own included, so one process cannot have both.
The tests interpret where there is no GPU, or where TRITON_INTERPRET=1 is set. Compiling has a process of its own.
"""

import importlib.util
import os
from contextlib import contextmanager, nullcontext
from unittest import mock

import pytest
import torch

from absacap_kernels import triton as backend

INTERPRETED = backend.is_interpreted() or not torch.cuda.is_available()


def _interpreting():
    return mock.patch.dict(os.environ, TRITON_INTERPRET="1")


if INTERPRETED and importlib.util.find_spec("triton"):
    with _interpreting():  # before torch.compile imports it
        import triton.language  # noqa: F401


def require_triton():
    if not importlib.util.find_spec("triton"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Triton is not installed")


@contextmanager
def interpreter():
    require_triton()
    if not INTERPRETED:
        pytest.skip("this process compiles for the GPU; set TRITON_INTERPRET=1 to interpret")
    with _interpreting():
        assert backend.why_unavailable() is None
        from .strict_interpreter import strict

        with strict() as launches:
            yield launches


def real_gpu():
    if INTERPRETED:
        pytest.skip("needs a GPU" if not torch.cuda.is_available() else "TRITON_INTERPRET=1 is set")
    assert backend.why_unavailable() is None
    return nullcontext()


def interpreter_takes(case, dtype):
    return not case.large and (case.core or dtype == torch.float32)
