"""Measures free memory, and the peak that a call adds."""

import re
from collections.abc import Callable
from pathlib import Path

import torch

from . import allocator

_STATUS, _MEMINFO, _CLEAR_REFS = Path("/proc/self/status"), Path("/proc/meminfo"), Path("/proc/self/clear_refs")
_ASSUMED_FREE_BYTES = 8 * 2**30  # where the system does not say


def can_measure_resident_peak() -> bool:
    return _CLEAR_REFS.exists()


def free_bytes(device: str) -> int:
    allocator.trim()
    if device == "cuda":
        torch.cuda.empty_cache()
        return torch.cuda.mem_get_info()[0]
    return _read_bytes(_MEMINFO, "MemAvailable") if _MEMINFO.exists() else _ASSUMED_FREE_BYTES


def resident_peak(call: Callable[[], object]) -> int:
    """How far the process's resident size rises during the call, apart from library code that is paged in."""
    allocator.trim()
    _CLEAR_REFS.write_text("5")  # resets the high-water mark
    before, code_before = _read_bytes(_STATUS, "VmRSS"), _read_bytes(_STATUS, "RssFile")
    call()
    return max(0, _read_bytes(_STATUS, "VmHWM") - before - (_read_bytes(_STATUS, "RssFile") - code_before))


def cuda_peak(call: Callable[[], object]) -> int:
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    call()
    return torch.cuda.max_memory_allocated() - before


def _read_bytes(path: Path, field: str) -> int:
    return 1024 * int(re.findall(rf"^{field}:\s*(\d+) kB", path.read_text(), re.MULTILINE)[0])
