"""Computes a loop's products that depend only on its counter for many iterations at once.

This is loop-invariant code motion (LICM), for what is invariant in all but the counter.
The weights are then read once a block instead of once an iteration: the input projection of an RNN.
The loop becomes two, the outer one over blocks, so that memory does not grow with its trips.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from pliant.compiler.ir.graph import Block, Compute, Loop, Module, Node, Require, Value, axes_of
from pliant.compiler.options import Options
from pliant.compiler.passes.fusion.contractions import is_constant
from pliant.kernels.ir import sizes
from pliant.kernels.ir.contraction import Contraction
from pliant.kernels.ir.expr import Expr, load, replace_loads
from pliant.kernels.ir.sizes import Size, Sym
from pliant.kernels.ir.terms import free_variables, substitute

_BLOCK_BYTES = 2 << 20  # Of all that is computed ahead: 128 trips or more of an LSTM 512 wide.


def hoist_products(module: Module, options: Options) -> Module:
    return module.rewritten(lambda node: [_hoisted(node)])


def _hoisted(loop: Node) -> Node:
    if not isinstance(loop, Loop) or loop.trips is None:
        return loop
    body, counter, trips = loop.body, loop.body.symbols[0], loop.trips
    checks, ahead, moved = _independent_nodes(body, trips)
    if not moved:
        return loop
    start = _renamed(counter, "block")
    per_trip = sizes.total(node.output.size * node.output.dtype.itemsize for node in ahead)
    longest = sizes.maximum(sizes.floordiv(_BLOCK_BYTES, per_trip), 1)
    count = sizes.maximum(sizes.minimum(longest, trips - start), 0)
    batched: dict[Value, Value] = {}
    before: list[Node] = [*checks]
    for node in ahead:
        before.append(_batched(node, counter, start, count, batched))
        batched[node.output] = before[-1].output

    def from_batch(node: Node) -> Node:
        if not isinstance(node, Compute) or node not in moved:
            return node
        element = load(batched[node.output], (counter - start, *node.axes))
        return replace(node, body=element, is_reshape=False)

    inner = replace(body, nodes=tuple(map(from_batch, body.nodes)))
    return _in_blocks(loop, before, inner, counter < start + count)


def _independent_nodes(body: Block, trips: Size) -> tuple[list[Node], list[Compute], set[Node]]:
    """The checks and the computes that need nothing from an earlier trip, and those of the computes
    that are worth moving: products with weights, and what follows from them.
    """
    counter = body.symbols[0]
    varying = {*body.params, *body.symbols[1:]}
    varying.update(item for node in body.nodes for item in (*node.outputs, *node.symbols))
    checks: list[Node] = []
    ahead: dict[Value, Compute] = {}
    moved: set[Node] = set()
    for node in body.nodes:
        needs = {*node.inputs, *node.free_symbols}
        is_ready = varying.isdisjoint(needs.difference(ahead))
        if isinstance(node, Require):
            # What follows may rely on the check, so it only moves if the check can go ahead of it.
            if substitute(node.condition, {counter: sizes.axis("trip", trips)}) == 1:
                continue
            if not is_ready or counter in needs:
                break
            checks.append(replace(node))
        elif isinstance(node, Compute) and is_ready and not needs.isdisjoint([counter, *ahead]):
            if node.output.elements or counter in free_variables(node.output.shape):
                continue
            ahead[node.output] = node
            if _has_weights(node) or any(ahead.get(value) in moved for value in node.inputs):
                moved.add(node)
    return checks, list(ahead.values()), moved


def _in_blocks(loop: Loop, before: Sequence[Node], body: Block, in_block: Size) -> Loop:
    """`loop` as one over blocks, each of which runs `before`, and then `body` while `in_block`."""

    def state(stage: str) -> tuple[tuple[Value, ...], tuple[Sym, ...]]:
        symbols = {symbol: _renamed(symbol, stage) for symbol in body.symbols}
        shapes = (substitute(param.shape, symbols) for param in body.params)
        values = (Value(f"{p.name}.{stage}", p.dtype, s) for p, s in zip(body.params, shapes))
        return tuple(values), tuple(symbols.values())

    (params, symbols), (results, ends) = state("block"), state("next")
    inner = Loop(
        params, symbols, in_block, body, outputs=results, symbols=ends, origins=loop.origins
    )
    condition = substitute(loop.condition, dict(zip(body.symbols, symbols)))
    block = Block(params, symbols, (*before, inner), results, ends)
    return replace(loop, condition=condition, body=block, trips=None)


def _renamed(symbol: Sym, stage: str) -> Sym:
    return sizes.symbol(f"{symbol.name}.{stage}", symbol.low < 0)


def _has_weights(node: Compute) -> bool:
    """A convolution's pixels already share its weights, and batching would hide its form."""
    product = Contraction.of(node.body)
    if product is None or product.taps:
        return False
    return is_constant(product.left) or is_constant(product.right)


def _batched(
    node: Compute, counter: Sym, start: Size, count: Size, batched: dict[Value, Value]
) -> Compute:
    """`node` for the `count` trips from `start` on."""
    value = Value(f"{node.output.name}.all", node.output.dtype, (count, *node.output.shape))
    trip, *axes = axes_of(value.shape)
    renamed = {old: new for old, new in zip(node.axes, axes) if isinstance(old, Sym)}

    def from_batch(element: Expr) -> Expr:
        source = batched.get(element.tensor)
        return element if source is None else load(source, (trip, *element.indices))

    body = replace_loads(substitute(node.body, {counter: start + trip, **renamed}), from_batch)
    return Compute((trip, *axes), body, outputs=(value,), origins=node.origins)
