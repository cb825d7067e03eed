"""Adding new keys and values to a cache of shape [batch, head, token, feature]."""

from __future__ import annotations

from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.kernels.ir.expr import Expr, guard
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


def write_at(g: Graph, past: Value, new: Value, starts: Value, capacity: Size) -> Value:
    """A cache of `capacity` tokens: in batch b, `starts[b]` past ones, the new ones, then zeros."""

    def element(b: Size, h: Size, j: Size, d: Size) -> Expr:
        token = j - starts[b].as_index()
        fresh = guard(token < new.shape[2], new[b, h, token, d], 0)
        return guard(token < 0, past[b, h, j, d], fresh)

    return g.compute(tensors.replaced(new.shape, 2, capacity), element)
