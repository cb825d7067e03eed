"""Rotary position embedding (RoPE), on tensors of shape [batch, head, token, feature]."""

from __future__ import annotations

from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.ir.tensors import elementwise
from pliant.compiler.library.checks import broadcast_to
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr, select
from pliant.kernels.ir.sizes import Size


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

    cos, sin = angles("cos_cache", cos), angles("sin_cache", sin)

    def with_neighbour(b: Size, h: Size, t: Size, d: Size) -> Expr:
        other = wide[b, h, t, d + 1 - 2 * (d % 2)] * sin[b, 0, t, d // 2]
        return wide[b, h, t, d] * cos[b, 0, t, d // 2] + select(sizes.is_zero(d % 2), -other, other)

    if interleaved:
        parts = [g.compute((batch, heads, tokens, 2 * pairs), with_neighbour)]
    else:
        operands = *(tensors.narrow(g, wide, 3, start, pairs) for start in (0, pairs)), cos, sin
        parts = [
            elementwise(g, lambda a, b, c, s: a * c - b * s, *operands),
            elementwise(g, lambda a, b, c, s: a * s + b * c, *operands),
        ]
    unrotated = tensors.narrow(g, wide, 3, 2 * pairs, depth - 2 * pairs)
    return tensors.cast(g, g.concat([*parts, unrotated], 3), x.dtype)
