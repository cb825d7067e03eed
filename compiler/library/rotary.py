"""Rotary position embedding (RoPE), on tensors of shape [batch, head, token, feature]."""

from __future__ import annotations

from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.ir.tensors import elementwise
from pliant.compiler.library.checks import broadcast_to


def rotate(g: Graph, x: Value, cos: Value, sin: Value, interleaved: bool) -> Value:
    """Rotate the leading features in pairs. `cos` and `sin` have the shape [batch, token, pair].

    A pair is two neighbours if they are `interleaved`, and otherwise one feature from each half.
    """
    batch, heads, tokens, depth = x.shape
    pairs = cos.shape[2]
    g.require(2 * pairs <= depth, "cannot rotate {0} features of a head of {1}", 2 * pairs, depth)
    wide = tensors.widen(g, x)

    def angles(name: str, table: Value) -> Value:
        fitted = broadcast_to(g, name, tensors.cast(g, table, wide.dtype), (batch, tokens, pairs))
        return tensors.reshape(g, fitted, (batch, 1, tokens, pairs))

    starts, step = ((0, 1), 2) if interleaved else ((0, pairs), 1)
    operands = [tensors.narrow(g, wide, 3, start, pairs, step) for start in starts]
    operands += angles("cos_cache", cos), angles("sin_cache", sin)
    parts = [
        elementwise(g, lambda a, b, c, s: a * c - b * s, *operands),
        elementwise(g, lambda a, b, c, s: a * s + b * c, *operands),
    ]
    if interleaved:
        stacked = g.concat([tensors.reshape(g, part, (*part.shape, 1)) for part in parts], 4)
        parts = [tensors.reshape(g, stacked, (batch, heads, tokens, 2 * pairs))]
    unrotated = tensors.narrow(g, wide, 3, 2 * pairs, depth - 2 * pairs)
    return tensors.cast(g, g.concat([*parts, unrotated], 3), x.dtype)
