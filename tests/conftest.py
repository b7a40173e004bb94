import gc
import os

import pytest

# Before torch loads OpenMP: spinning threads would starve the other pytest workers.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
pytest.register_assert_rewrite("tests.support.driver")


@pytest.fixture(autouse=True)
def _no_plans():
    """Tests change which back ends seem available, and a plan remembers the one that was chosen."""
    from absacap_kernels.core.op import plans

    plans.clear()


@pytest.fixture
def target(request):
    """The target that `driver.over` names, selected and on one thread."""
    from .support.driver import threads

    with request.param.select(), threads(1):
        yield request.param


def pytest_collection_finish():
    gc.freeze()  # Or each full collection would walk through torch and every test's parameters.
    gc.set_threshold(20_000)


def pytest_unconfigure():
    gc.unfreeze()  # Or Triton reports its objects as leaked.
