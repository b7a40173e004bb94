"""Names the machine behind a figure, for the run records and the benchmarks."""

import platform
import re
from pathlib import Path


def describe_hardware(device: str) -> str:
    import torch

    if device == "cuda":
        return f"{torch.cuda.get_device_name()}, torch {torch.__version__}"
    cpuinfo = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else []
    processor = f"{names[0] if names else platform.machine()} ({torch.backends.cpu.get_cpu_capability()})"
    return f"{processor}, threads: {torch.get_num_threads()}, torch {torch.__version__}"
