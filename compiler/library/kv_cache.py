"""A cache of keys or values, of shape [batch, head, token, feature]: its updates and its levels."""

from __future__ import annotations

from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.library.checks import check_shape, divide_exactly
from pliant.kernels.base.dtypes import F32, I8, I32, U8
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr, guard, maximum, minimum, scalar, select
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size


def append(
    g: Graph, key: Value, value: Value, past_key: Value | None, past_value: Value | None
) -> tuple[Value, Value, Size]:
    """Returns all keys, all values, and how many tokens of them are from the past."""
    if past_key is None and past_value is None:
        return key, value, 0
    if past_key is None or past_value is None:
        raise g.error("past_key and past_value must be given together")
    return g.concat([past_key, key], 2), g.concat([past_value, value], 2), past_key.shape[2]


def write_at(
    g: Graph, past: Value, new: Value, starts: Value, capacity: Size, counts: Value | None = None
) -> Value:
    """A cache of `capacity` tokens: in batch b, `starts[b]` past ones, the new ones, then zeros.

    With `counts`, only the first `counts[b]` of the new ones are written.
    """

    def element(b: Size, h: Size, j: Size, d: Size) -> Expr:
        token = j - starts[b].as_index()
        count = new.shape[2] if counts is None else counts[b].as_index()
        fresh = guard(token < count, new[b, h, token, d], 0)
        return guard(token < 0, past[b, h, j, d], fresh)

    return g.compute(tensors.replaced(new.shape, 2, capacity), element)


def overwrite(g: Graph, cache: Value, new: Value, start: Size) -> Value:
    """`cache`, with `new` in place of the tokens from `start` on. They must fit."""
    with g.routine([(cache.dtype, cache.shape)], new.shape[:3], updates=cache) as code:
        b, h, token = code.indices
        with code.loop(new.shape[3]) as d:
            code.set(code.outputs[0][b, h, start + token, d], new[b, h, token, d])
    return code.outputs[0]


def from_rows(g: Graph, cache: Value, sources: Value) -> Value:
    """Token j of batch b comes from batch `sources[b, j]`, as a beam's history does."""
    (batch, tokens), (_, heads, _, depth) = sources.shape, cache.shape
    fitted = check_shape(g, "the cache", cache, (batch, heads, tokens, depth))
    return g.compute(fitted.shape, lambda b, h, j, d: fitted[sources[b, j].as_index(), h, j, d])


def resident(length: Expr, capacity: Size, window: int) -> Expr:
    """How many of `length` tokens a sliding cache holds. When it is full, it drops all that the
    next token's window does not need.
    """
    refill = sizes.maximum(capacity - window, 0) + 1
    beyond = sizes.maximum(length.as_index() - window, 0)
    return minimum(length, scalar(window + beyond % refill))


def keep(g: Graph, cache: Value, starts: Value, counts: Value, capacity: Size) -> Value:
    """A cache of `capacity` tokens: in batch b, `counts[b]` from `starts[b]` on, then zeros."""

    def element(b: Size, h: Size, j: Size, d: Size) -> Expr:
        token = j + starts[b].as_index()
        return guard(j < counts[b].as_index(), cache[b, h, token, d], 0)

    return g.compute(tensors.replaced(cache.shape, 2, capacity), element)


def to_levels(g: Graph, x: Value, scales: Value, bits: int) -> Value:
    """As int8, or with 4 `bits` as bytes that hold two levels plus 8, the first in the low half.

    `scales` is [head, feature]. A scale of 0 counts as 1 here.
    """
    half = 1 << bits - 1

    def level(b: Size, h: Size, j: Size, d: Size) -> Expr:
        scale = scales[h, d]
        steps = x[b, h, j, d].cast(F32) * select(scale.eq(0), 1, 1 / scale)
        clamped = maximum(select(steps < half - 1, steps, half - 1), -half)
        return clamped.apply(Op.RINT).cast(I32)

    def pair(b: Size, h: Size, j: Size, d: Size) -> Expr:
        low, high = (level(b, h, j, 2 * d + i) + half for i in (0, 1))
        return (low | high << 4).cast(U8)

    if bits == 8:
        return g.compute(x.shape, lambda *i: level(*i).cast(I8))
    return g.compute((*x.shape[:3], divide_exactly(g, x.shape[3], 2, "features", "halves")), pair)


def from_levels(g: Graph, cache: Value, scales: Value, bits: int) -> Value:
    """The float32 numbers that the result of `to_levels` stands for."""

    def element(b: Size, h: Size, j: Size, d: Size) -> Expr:
        if bits == 8:
            return cache[b, h, j, d].cast(F32) * scales[h, d]
        field = cache[b, h, j, d // 2].cast(I32) >> scalar(d % 2 * 4, I32) & 15
        return (field - 8).cast(F32) * scales[h, d]

    return g.compute((*cache.shape[:3], scales.shape[1]), element)
