"""Compiles the kernels for GPUs that need not be there: python -m tests.gpu.triton.compiler [--help].

The real launchers run on meta tensors, and Triton's own launch path specialises each kernel, so what is compiled is
what a GPU would get. Prints one line of JSON for each kernel.
"""

import argparse
import json
import re
import subprocess
import tempfile
from functools import partial
from itertools import product
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

from .workloads import BENCHMARKS, WORKLOADS, exercise

TARGETS = {
    "sm_80": GPUTarget("cuda", 80, 32),
    "sm_90": GPUTarget("cuda", 90, 32),
    "gfx942": GPUTarget("hip", "gfx942", 64),
}


class _AbsentDriver:
    """Triton keeps a cache for each device, so the GPU's name stands in for its index."""

    def __init__(self, gpu):
        self.get_current_target = lambda: TARGETS[gpu]
        self.get_current_device = lambda: gpu
        self.get_current_stream = lambda device: 0


def specialise(gpu, work):
    """The distinct kernels that work() launches, compiled."""
    kernels, run = {}, JITFunction.run

    def compile_only(function, *arguments, grid, warmup, **options):
        assert 0 < grid[0] < 2**31 and all(0 < side < 2**16 for side in grid[1:]), grid
        kernel = run(function, *arguments, grid=grid, warmup=True, **options)
        kernels[id(kernel)] = kernel

    triton.runtime.driver.set_active(_AbsentDriver(gpu))
    hip = "6.4" if TARGETS[gpu].backend == "hip" else None
    with mock.patch.object(JITFunction, "run", compile_only), mock.patch.object(torch.version, "hip", hip):
        work()
    return list(kernels.values())


def variants(work):
    """The name and Triton's cache key of each kernel that work() would compile."""
    found = set()

    def instead_of_compiling(*, key, fn, **_):
        found.add((fn.name, key))
        return True

    with triton.knobs.runtime.scope():
        triton.knobs.runtime.jit_cache_hook = instead_of_compiling
        specialise("sm_90", work)
    return found


def _recompiled(case, dtype):
    """The kernels that other batch sizes and lengths would compile again."""
    lengths = "mn" if "H" in case.sizes or case.op == "dense_routing" else "Imn"  # else the weights fix I
    known, new = variants(partial(exercise, case, dtype)), set()
    for batch, length in [(1, 1), (1, 4099), (2, 16), (7, 37), (16, 1024), (1025, 3), (70_000, 64)]:
        other = case.resized(B=batch, **{axis: length for axis in lengths if axis in case.sizes})
        new |= variants(partial(exercise, other, dtype)) - known
    return {"kernels": len(known), "recompiled": sorted(name for name, _ in new)}


def _number(pattern, text):
    return int(re.search(pattern + r"\s*(\d+)", text)[1])


def resources(kernel):
    if "amdgcn" in kernel.asm:
        code = kernel.asm["amdgcn"]
        registers, spilled = _number(r"\.vgpr_count:", code), _number(r"\.private_segment_fixed_size:", code)
    else:
        with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
            file.write(kernel.asm["cubin"])
            file.flush()
            usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True)
        code, registers, spilled = kernel.asm["ptx"], _number("REG:", usage), _number("STACK:", usage)
    return {
        "kernel": kernel.name,
        "warps": kernel.metadata.num_warps,
        "registers": registers,
        "spilled": spilled,
        "shared": kernel.metadata.shared,
        "tensor_cores": bool(re.search(r"mma\.|v_mfma", code)),
        "atomics": "tt.atomic" in kernel.asm["ttir"],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpus", nargs="+", choices=TARGETS, default=list(TARGETS))
    parser.add_argument("--dtypes", nargs="+", choices=["float32", "bfloat16", "float16"], default=["float32"])
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(BENCHMARKS))
    parser.add_argument("--recompiles", action="store_true", help="compile nothing, and list what other sizes would")
    arguments = parser.parse_args()
    for dtype, name in product(arguments.dtypes, arguments.workloads):
        label, call = {"dtype": dtype, "workload": name}, (WORKLOADS[name], getattr(torch, dtype))
        if arguments.recompiles:
            print(json.dumps(label | _recompiled(*call)))
            continue
        for gpu in arguments.gpus:
            for kernel in specialise(gpu, partial(exercise, *call)):
                print(json.dumps({"gpu": gpu} | label | resources(kernel)), flush=True)


if __name__ == "__main__":
    main()
