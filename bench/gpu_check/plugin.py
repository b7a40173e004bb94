"""A pytest plugin for a run that may be cut short, on a GPU that a kernel may crash."""

import os
import sys
from collections.abc import Generator
from typing import Any

import pytest
import torch


def _parameters(item: pytest.Item) -> dict[str, Any]:
    return getattr(getattr(item, "callspec", None), "params", {})


def _is_core(item: pytest.Item) -> bool:
    return getattr(_parameters(item).get("case"), "core", False)


def pytest_itemcollected(item: pytest.Item) -> None:
    if _is_core(item):
        item.extra_keyword_matches.add("core_case")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """The core cases' accuracy, then float32, then half precision. Random shapes, which each compile anew, are last."""

    def rank(item: pytest.Item) -> int:
        if item.path.name == "test_accuracy.py" and _is_core(item):
            return 0
        if item.path.name == "test_properties.py":
            return 3
        return 1 if _is_core(item) or _parameters(item).get("dtype", torch.float32) == torch.float32 else 2

    items.sort(key=rank)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, object, object]:
    """After a fault, all of a process's CUDA calls fail. Ending it makes xdist start another for the other tests."""
    result = yield
    if torch.cuda.is_initialized() and "PYTEST_XDIST_WORKER" in os.environ:
        try:
            torch.cuda.synchronize()
        except RuntimeError as error:
            print(f"{item.nodeid} left the GPU unusable: {error}", file=sys.stderr, flush=True)
            os._exit(1)
    return result
