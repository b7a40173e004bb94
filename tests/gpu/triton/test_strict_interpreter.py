"""The strict interpreter finds each kind of fault that the plain one would let pass."""

import pytest
import torch

from .selection import interpreter


def _reverse(programs=1, shift=0, barrier=True, in_place=False):
    x, out = torch.arange(16.0), torch.zeros(32)[:16]
    with interpreter():
        from .planted import reverse

        reverse[(programs,)](x, out, shift, barrier, in_place)
    return x.tolist()


def test_a_sound_kernel_runs():
    assert _reverse() == list(range(15, -1, -1))


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"shift": 1}, "an address is outside out"),
        ({"programs": 2}, "programs race on x"),
        ({"barrier": False}, "no barrier follows a store to out"),
        ({"in_place": True}, "no barrier follows a load of out"),
    ],
)
def test_a_planted_fault(fault, message):
    with pytest.raises(Exception, match=message):
        _reverse(**fault)


@pytest.mark.parametrize("size", [16, 64, 128])
def test_a_product_rounds_equal_rows_and_columns_alike(size):
    row, column = torch.randn(2, size, generator=torch.Generator().manual_seed(0))
    with interpreter():
        from .strict_interpreter import _product

    product = _product(row.repeat(size, 1).numpy(), column[:, None].repeat(1, size).numpy())
    assert product[0, 0] == pytest.approx(float(row @ column), abs=1e-4)
    assert (product == product[0, 0]).all()
