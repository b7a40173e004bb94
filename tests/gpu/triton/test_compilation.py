"""What only the compiler can tell, with each Triton that users get and for each kind of GPU."""

import json
import re
from functools import partial
from itertools import combinations, product
from pathlib import Path

import pytest

from absacap_kernels import triton as backend
from bench.gpu_check.absent_gpu import MODELS
from bench.gpu_check.launches import record

from ...support.operands import OPS
from .matrix import DTYPES, ROWS, VERSIONS, Row, rows_of, shards
from .selection import interpreter, python_with
from .workloads import FAMILIES, WORKLOADS, exercise

SHARDS = 3
PINNED = pytest.mark.parametrize("version", VERSIONS[:2])
# Bytes of stack for each thread: at a benchmark's shape, and at any accepted one.
USUAL_SPILL, WORST_SPILL = 0, 256
LONGEST_CODE = 10_000  # lines of assembly. Compiling takes about a second for each 2,000.
PRODUCTS = {"projection_forward", "dual_routing_forward", "dense_routing_sweep", "pooled_attention_forward"}


def _report(rows, *options):
    [version] = {row.version for row in rows}
    arguments = [f"{row.workload}:{row.gpu}:{row.dtype}" for row in rows]
    lines = python_with(version, "-m", "tests.gpu.triton.compiler", *options, *arguments).splitlines()
    found = [json.loads(line) for line in lines]
    assert {line["workload"] for line in found} == {row.workload for row in rows}
    assert version == "newest" or {line["triton"] for line in found} == {version}
    return found


def _faults(kernel):
    faults = {
        "shared memory": kernel["shared"] > MODELS[kernel["gpu"]].gpu.shared_memory,
        "spills": kernel["spilled"] > (USUAL_SPILL if "/usual/" in kernel["workload"] else WORST_SPILL),
        "slow to compile": kernel["code_lines"] > LONGEST_CODE,
        "stray dots": kernel["stray_dots"],
        "atomics": kernel["atomics"],
        "no tensor cores": kernel["kernel"] in PRODUCTS and not kernel["tensor_cores"],
    }
    return [name for name, found in faults.items() if found]


def _compile_soundly(*rows):
    kernels = _report(rows)
    assert not [(_faults(kernel), kernel) for kernel in kernels if _faults(kernel)]
    return kernels


@pytest.mark.slow
@pytest.mark.parametrize(("shard", "version"), list(product(range(SHARDS), VERSIONS)))
def test_the_matrix(version, shard):
    _compile_soundly(*shards(version, SHARDS)[shard])


@pytest.mark.parametrize("name", FAMILIES)
def test_the_matrix_holds_every_pair_of_choices(name):
    family = FAMILIES[name]
    choices = [VERSIONS, MODELS, DTYPES, family.shapes, family.options]
    rows = [(row.version, row.gpu, row.dtype, *row.workload.split("/")[1:]) for row in rows_of(name)]
    for left, right in combinations(range(len(choices)), 2):
        assert {(row[left], row[right]) for row in rows} == set(product(choices[left], choices[right]))


def test_every_version_gets_every_kernel():
    """A helper's name starts with an underscore or with no op's name."""
    source = "".join(path.read_text(encoding="utf-8") for path in Path(backend.__file__).parent.rglob("*.py"))
    names = {name for name in re.findall(r"@triton\.jit.*\ndef (\w+)", source) if name.startswith((*OPS, "projection"))}
    reached = {version: set() for version in VERSIONS}
    with interpreter():
        for row in ROWS:
            forward, backward, _ = record(partial(exercise, *WORKLOADS[row.workload]), row.gpu)
            reached[row.version] |= {launch.kernel for launch in forward + backward if launch.programs}
    assert reached == dict.fromkeys(VERSIONS, names)


@pytest.mark.slow
@PINNED
def test_a_detached_backward_gets_no_product_that_its_source_lacks(version):
    kernels = _compile_soundly(Row(version, "dual-resident/usual/detached", "sm_90", "float32"))
    [backward] = [kernel for kernel in kernels if kernel["kernel"] == "dual_routing_resident_backward"]
    assert not backward["tensor_cores"]


@pytest.mark.slow
@PINNED
def test_a_planted_stray_product_is_found(version):
    assert python_with(version, "-m", "tests.gpu.triton.planted").splitlines() == [
        "['total = tl.sum(left[:, :, None] * right[None, :, :], 1)']",
        "[]",
    ]


@pytest.mark.slow
def test_wide_dual_routing_fits_a_gpu_with_99_kib():
    workloads = "dual-256", "capsnet-dr", "dual/whole/everything"
    _compile_soundly(*(Row("3.7.1", name, "sm_86", "float32") for name in workloads))


@pytest.mark.slow
def test_a_new_batch_size_or_length_compiles_nothing():
    names = [
        name for name in WORKLOADS if "/usual/" in name and name != "squash/usual/columns"
    ]  # that squashes a length
    lines = _report([Row(VERSIONS[0], name, "sm_90", "float32") for name in names], "--recompiles")
    assert not [line for line in lines if line["recompiled"] or not line["kernels"]]


@pytest.mark.slow
def test_the_core_cases_on_the_oldest_interpreter():
    tests = "tests/kernels/test_accuracy.py", "--core", "-k", "triton-interpreter and float32"
    summary = python_with(VERSIONS[0], "-m", "pytest", "-q", "-p", "no:cacheprovider", *tests).splitlines()[-1]
    assert re.match(r"\d\d+ passed, \d+ deselected", summary)
