"""Hash functions, each on one element."""

from __future__ import annotations

from pliant.kernels.base.dtypes import U32, U64
from pliant.kernels.ir.expr import Expr, const


def murmur3(x: Expr, seed: int) -> Expr:
    """The 32-bit MurmurHash3 of the 4 or 8 bytes of `x`, the least significant first."""
    if x.dtype.itemsize == 4:
        words = [x.bitcast(U32)]
    else:
        words = [x.bitcast(U64).cast(U32), (x.bitcast(U64) >> 32).cast(U32)]
    state = const(seed % 2**32, U32)
    for word in words:
        state ^= _rotated(word * 0xCC9E2D51, 15) * 0x1B873593
        state = _rotated(state, 13) * 5 + 0xE6546B64
    state ^= x.dtype.itemsize
    for shift, factor in (16, 0x85EBCA6B), (13, 0xC2B2AE35):
        state = (state ^ (state >> shift)) * factor
    return state ^ (state >> 16)


def _rotated(word: Expr, left: int) -> Expr:
    return (word << left) | (word >> (32 - left))
