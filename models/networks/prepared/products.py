"""A linear layer on oneDNN, with its weights packed once, in float32 or int8."""

import platform
from functools import cache

import torch
from torch import Tensor

_USUAL_ROWS = 64  # oneDNN lays the weights out for this many, and takes any number.


def has_onednn() -> bool:
    return torch.backends.mkldnn.is_available() and platform.machine().lower() in ("x86_64", "amd64")


class FloatProduct:
    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self.bias = bias
        self._weight = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), _USUAL_ROWS)

    def __call__(self, x: Tensor) -> Tensor:
        y: Tensor = torch.ops.mkldnn._linear_pointwise.default(x, self._weight, self.bias, "none", [], "")
        return y


class Int8Product:
    """Each output's weights have their own scale, and each token its own range: x ≈ low + step · level.

    So x·Wᵀ ≈ step · (level·Wᵀ) + low · (W's row sums), and no token's result depends on another's.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None, most: int | None = None) -> None:
        self.bias = weight.new_zeros(len(weight)) if bias is None else bias
        self._scales = weight.abs().amax(1).clamp(min=1e-30) / (most or largest_safe_weight())
        rounded = (weight / self._scales[:, None]).round_().contiguous()
        self.row_sums = rounded.sum(1) * self._scales
        self._weight = torch.ops.onednn.qlinear_prepack(rounded.to(torch.int8), [_USUAL_ROWS, weight.shape[1]])
        self._zeros = torch.zeros(len(weight), dtype=torch.int64)

    def of_levels(self, levels: Tensor) -> Tensor:
        """uint8 [rows, inputs] -> level·Wᵀ, float32 [rows, outputs]"""
        y: Tensor = torch.ops.onednn.qlinear_pointwise.default(
            levels, 1.0, 0, self._weight, self._scales, self._zeros, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return y

    def __call__(self, x: Tensor) -> Tensor:
        low = x.amin(1, keepdim=True)
        step = ((x.amax(1, keepdim=True) - low) / 255).clamp(min=1e-30)
        y = self.of_levels((x - low).div_(step).round_().to(torch.uint8))
        return y.mul_(step).addcmul_(low, self.row_sums).add_(self.bias)


Product = FloatProduct | Int8Product
PRODUCTS: dict[str, type[Product]] = {"float32": FloatProduct, "int8": Int8Product}


@cache
def largest_safe_weight() -> int:
    """Without VNNI, pairs of products are summed in 16 bits, and saturate unless the weights keep to 7.

    The worst case is tried, since oneDNN may be told to use less than the processor has.
    """
    ones = torch.ones(_USUAL_ROWS, _USUAL_ROWS, dtype=torch.float32, device="cpu")
    sums = Int8Product(ones, None, most=127).of_levels((255 * ones).to(torch.uint8))
    return 127 if torch.allclose(sums, 255 * _USUAL_ROWS * ones) else 63
