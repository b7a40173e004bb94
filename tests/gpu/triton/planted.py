"""Kernels with faults for the strict interpreter to find. Import this only while interpreting."""

import triton
import triton.language as tl


@triton.jit
def reverse(x, out, SHIFT: tl.constexpr, BARRIER: tl.constexpr, IN_PLACE: tl.constexpr):
    at = tl.arange(0, 16)
    tl.store(out + at + SHIFT, tl.load(x + at))
    if BARRIER:
        tl.debug_barrier()
    tl.store((out if IN_PLACE else x) + at, tl.load(out + 15 - at))
