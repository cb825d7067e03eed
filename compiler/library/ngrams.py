"""Counting n-grams in rows of tokens."""

from __future__ import annotations

from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.kernels.base.dtypes import BOOL, F32
from pliant.kernels.ir.expr import Expr, const, guard, reduce
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size


def occurrences(g: Graph, tokens: Value, grams: Value, strides: int) -> Value:
    """How often each row of `grams` is found along the last axis, with steps of 1 to `strides`."""
    length = grams.shape[1]
    assert isinstance(length, int)

    def element(*i: Size) -> Expr:
        def is_found(skip: Size, start: Size) -> Expr:
            matches = const(True, BOOL)
            for k in range(length):
                matches &= tokens[*i[:-1], start + k * (skip + 1)].eq(grams[i[-1], k])
            fits = start + (length - 1) * (skip + 1) < tokens.shape[-1]
            return guard(fits, matches.cast(F32), 0)

        return reduce(Op.ADD, [strides, tokens.shape[-1]], is_found)

    return g.compute((*tokens.shape[:-1], grams.shape[0]), element)
