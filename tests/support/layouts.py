"""Ways to hold a tensor's values other than in aligned, row-major memory."""

import torch


def _surroundings(tensor, shape):
    """Values that would show if a kernel read them."""
    return tensor.new_full(shape, torch.nan if tensor.is_floating_point() else 1)


def column_major(tensor):
    reverse = tuple(reversed(range(tensor.dim())))
    return tensor.permute(reverse).contiguous().permute(reverse)


def every_other(tensor):
    return _surroundings(tensor, (*tensor.shape, 2))[..., 1].copy_(tensor)


def padded_rows(tensor):
    if tensor.dim() == 0:
        return tensor
    return _surroundings(tensor, (*tensor.shape[:-1], tensor.shape[-1] + 3))[..., 1:-2].copy_(tensor)


def heads_inside_tokens(tensor):
    """As attention's heads are, when they are views of one projection."""
    if tensor.dim() < 3:
        return tensor
    return padded_rows(tensor.transpose(1, 2)).transpose(1, 2)


def misaligned(tensor):
    return _surroundings(tensor, (tensor.numel() + 2,))[1:-1].view(tensor.shape).copy_(tensor)


def lazily_negated(tensor):
    """As the imaginary part of a conjugate is."""
    return torch._neg_view(-tensor) if tensor.is_floating_point() else tensor


def expanded(tensor):
    """The only one that changes the values: all along the first axis become the first."""
    return tensor[:1].expand(tensor.shape) if tensor.dim() else tensor


LAYOUTS = (column_major, every_other, padded_rows, heads_inside_tokens, misaligned, lazily_negated, expanded)
