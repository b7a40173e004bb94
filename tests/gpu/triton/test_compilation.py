"""What only the compiler can tell. With ABSACAP_TEST_EFFORT above 1, it also gets half precision and the limits."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from absacap_kernels import triton as backend

from ...support.operands import OPS
from .selection import require_triton
from .workloads import BENCHMARKS, LIMITS, VARIANTS, WORKLOADS

SHARED_MEMORY = {"sm_80": 99 * 1024, "sm_90": 227 * 1024, "gfx942": 64 * 1024}  # sm_86 and sm_89 have the least
GPUS = pytest.mark.parametrize("gpu", SHARED_MEMORY)
THOROUGH = pytest.mark.skipif(int(os.environ.get("ABSACAP_TEST_EFFORT", "1")) < 2, reason="set ABSACAP_TEST_EFFORT=2")
PRODUCTS = {"projection_forward", "dual_routing_forward", "dense_routing_sweep", "pooled_attention_forward"}


def _report(*arguments):
    require_triton()
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "tests.gpu.triton.compiler", *arguments]
    done = subprocess.run(command, env=environment, cwd=Path(__file__).parents[3], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def _compiled(gpu, workloads, *dtypes):
    kernels = _report("--gpus", gpu, "--dtypes", *dtypes, "--workloads", *workloads)
    assert {kernel["workload"] for kernel in kernels} == set(workloads)
    assert not [kernel for kernel in kernels if kernel["shared"] > SHARED_MEMORY[gpu] or kernel["atomics"]]
    return kernels


def _launched_kernels():
    """A helper's name starts with an underscore or with no op's name."""
    source = "".join(path.read_text(encoding="utf-8") for path in Path(backend.__file__).parent.glob("*.py"))
    names = re.findall(r"@triton\.jit.*\ndef (\w+)", source)
    return {name for name in names if name.startswith((*OPS, "projection"))}


@GPUS
def test_every_kernel_compiles_at_the_benchmark_shapes_without_spills(gpu):
    kernels = _compiled(gpu, BENCHMARKS, "float32")
    assert {kernel["kernel"] for kernel in kernels} == _launched_kernels()
    assert not [kernel for kernel in kernels if kernel["spilled"]]
    assert all(kernel["tensor_cores"] for kernel in kernels if kernel["kernel"] in PRODUCTS)


@THOROUGH
@GPUS
def test_half_precision_compiles_without_spills(gpu):
    assert not [kernel for kernel in _compiled(gpu, BENCHMARKS, "bfloat16", "float16") if kernel["spilled"]]


@THOROUGH
@GPUS
def test_every_option_and_the_largest_tiles_fit_in_shared_memory(gpu):
    _compiled(gpu, VARIANTS | LIMITS, "float32")


def test_a_new_batch_size_or_length_compiles_nothing():
    rows = _report("--recompiles", "--workloads", *BENCHMARKS, *VARIANTS)
    assert [row["workload"] for row in rows] == [name for name in WORKLOADS if name not in LIMITS]
    assert not [row for row in rows if row["recompiled"] or not row["kernels"]]
