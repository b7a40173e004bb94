"""Which workload compiles with which Triton, for which GPU and in which dtype."""

from typing import NamedTuple

from bench.gpu_check.absent_gpu import MODELS

from .workloads import FAMILIES, SINGLES

VERSIONS = ("3.6.0", "3.7.1", "newest")  # those that torch 2.11 and 2.13 pin, and the installed one
DTYPES = ("float32", "bfloat16", "float16")
# For each GPU, by how much a shape's index is shifted to give those of the options, the version and the dtype. Every
# column, and the difference of any two, takes all three values. So a family's 15 rows hold every pair of choices.
_SHIFTS = ((1, 2, 0), (2, 1, 0), (0, 0, 0), (0, 0, 1), (1, 2, 2))


class Row(NamedTuple):
    version: str
    workload: str
    gpu: str
    dtype: str


def rows_of(name):
    family, rows = FAMILIES[name], []
    for gpu, shifts in zip(MODELS, _SHIFTS, strict=True):
        for index, shape in enumerate(family.shapes):
            choices = zip((list(family.options), VERSIONS, DTYPES), shifts, strict=True)
            options, version, dtype = (values[(index + shift) % 3] for values, shift in choices)
            rows.append(Row(version, f"{name}/{shape}/{options}", gpu, dtype))
    return rows


ROWS = [row for name in FAMILIES for row in rows_of(name)]
ROWS += [Row(VERSIONS[0], name, "sm_90", "float32") for name in SINGLES]


def shards(version, count):
    """Like amounts of work, each for a process of its own."""
    rows = [row for row in ROWS if row.version == version]
    return [rows[first::count] for first in range(count)]
