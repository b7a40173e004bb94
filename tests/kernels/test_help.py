"""`help()` is enough to use any public name."""

import doctest
import inspect
import re
from importlib import metadata

import pytest
import torch

import absacap_kernels

PUBLIC = {name: getattr(absacap_kernels, name) for name in absacap_kernels.__all__}
each_name = pytest.mark.parametrize("name", PUBLIC)


def _assert_described(function, text):
    signature = inspect.signature(function)
    for argument in (name for name in signature.parameters if name != "self" and not name.startswith("_")):
        assert re.search(rf"^ +(\w+, )*\*?{argument}(, \w+)*:", text, re.MULTILINE), argument
    assert str(signature.return_annotation) not in ("typing.Any", "Any")


@each_name
def test_every_argument_and_the_result_are_described(name):
    value = PUBLIC[name]
    _assert_described(value, inspect.getdoc(value))
    if inspect.isclass(value) and issubclass(value, torch.nn.Module):
        value = value.forward
        _assert_described(value, inspect.getdoc(value))
    assert inspect.isclass(value) or "Returns:" in inspect.getdoc(value)


@each_name
def test_the_examples_run(name):
    runner = doctest.DocTestRunner()
    for examples in doctest.DocTestFinder().find(PUBLIC[name], name, globs={"torch": torch, **PUBLIC}):
        runner.run(examples)
    assert (runner.failures, runner.tries > 0) == (0, True)


def test_the_version_is_the_distributions():
    assert absacap_kernels.__version__ == metadata.version("absacap-kernels")
