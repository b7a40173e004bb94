"""`help()` is enough to use each public name."""

import doctest
import inspect
import shutil
from importlib.metadata import version

import absacap_models
import pytest

from .support import FORMAT_1

PUBLIC = [*(getattr(absacap_models, name) for name in absacap_models.__all__), absacap_models.Predictor.predict]
each_name = pytest.mark.parametrize("public", PUBLIC, ids=lambda public: public.__name__)


@each_name
def test_its_example_runs(public, tiny_builtin, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(FORMAT_1 / "abascap-glove", "runs/mine")
    test = doctest.DocTestParser().get_doctest(public.__doc__, {public.__name__: public}, public.__name__, None, 0)
    failed, attempted = doctest.DocTestRunner().run(test)
    assert attempted and not failed


@pytest.mark.parametrize("public", [one for one in PUBLIC if one.__name__ not in ("InputError", "Predictor")])
def test_each_argument_and_the_result_are_described(public):
    lines = inspect.getdoc(public).splitlines()
    described = {name.strip() for line in lines if ":" in line for name in line.split(":")[0].split(",")}
    assert set(inspect.signature(public).parameters) - {"self"} <= described
    assert inspect.isclass(public) or "Returns" in described


def test_the_version_is_the_distributions():
    assert absacap_models.__version__ == version("absacap-kernels")
