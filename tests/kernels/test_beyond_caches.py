"""The CPU kernels' paths for tensors beyond the last-level cache, which are too costly for the table of cases."""

import pytest

from ..support.driver import FLOAT32, over, run, threads, truth
from ..support.operands import Case

CASES = [
    Case("dynamic_routing", "streamed-gradient", {"B": 3, "I": 2777, "J": 11, "D": 47}, {}, mask="holes", large=True),
    Case("dense_routing", "stored-groups", {"B": 3, "I": 1500, "K": 2, "J": 16, "D": 33}, {}, mask="holes", large=True),
]


@pytest.mark.parametrize("count", [1, 2])
@over(CASES, FLOAT32, where=lambda target: target.backend == "cpu" and not target.name.startswith("qemu"))
def test_output_and_gradients(target, case, dtype, count):
    with threads(count):
        truth(case, dtype).check(run(target, case, case.inputs(dtype)))
