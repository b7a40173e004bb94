"""Checks of the values of lengths, spans and windows along an axis of tokens."""

from typing import Any

from torch import Tensor

from .checks import check_integer
from .modes import is_concrete

_WIDEST_WINDOW = 2**40  # wider than any tensor, yet safe to double in 64 bits


def check_window(window: Any) -> int:
    return min(check_integer("window", window, least=0), _WIDEST_WINDOW)


def check_lengths(name: str, lengths: Tensor, tokens: int, owner: str) -> None:
    if not (is_concrete((lengths,)) and lengths.is_cpu):
        return
    for row, count in enumerate(lengths.tolist()):
        if not 0 <= count <= tokens:
            raise ValueError(f"{name}[{row}] is {count}; expected 0 to {tokens}, as {owner} has {tokens} tokens")


def check_spans(start: Tensor, length: Tensor, tokens: int, owner: str) -> None:
    if not (is_concrete((start, length)) and start.is_cpu and length.is_cpu and tokens):
        return
    for row, (first, count) in enumerate(zip(start.tolist(), length.tolist(), strict=True)):
        if not 0 <= first < tokens:
            raise ValueError(f"start[{row}] is {first}; expected 0 to {tokens - 1}, as {owner} has {tokens} tokens")
        if not 0 < count <= tokens - first:
            raise ValueError(
                f"length[{row}] is {count}; expected 1 to {tokens - first}, "
                f"as start[{row}] is {first} and {owner} has {tokens} tokens"
            )
