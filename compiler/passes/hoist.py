"""Moves a loop's products that depend only on its counter in front of it, as one product each.

The weights are then read once instead of once an iteration: the input projection of an RNN.
"""

from __future__ import annotations

from dataclasses import replace

from pliant.compiler.builder import axes_of
from pliant.compiler.fusion.products import is_constant
from pliant.compiler.graph import Compute, Loop, Module, Node, Require, Value
from pliant.kernels import sizes
from pliant.kernels.expr import Expr, load, replace_loads
from pliant.kernels.product import Product
from pliant.kernels.sizes import Size, Sym
from pliant.kernels.terms import free_variables, substitute


def hoist_products(module: Module) -> Module:
    return module.rewritten(_hoisted)


def _hoisted(loop: Node) -> list[Node]:
    if not isinstance(loop, Loop) or loop.trips is None:
        return [loop]
    body, counter, trips = loop.body, loop.body.symbols[0], loop.trips
    varying = {*body.params, *body.symbols[1:]}
    varying.update(item for node in body.nodes for item in (*node.outputs, *node.symbols))
    batched: dict[Value, Value] = {}
    moved: set[Value] = set()
    before: list[Node] = []
    nodes = list(body.nodes)
    for position, node in enumerate(body.nodes):
        needs = {*node.inputs, *node.free_symbols}
        is_ready = varying.isdisjoint(needs.difference(batched))
        if isinstance(node, Require):
            # What follows may rely on the check, so it only moves if the check can go ahead of it.
            condition = substitute(node.condition, {counter: sizes.axis("trip", trips)})
            if condition == 1:
                continue
            if not is_ready or counter in needs:
                break
            before.append(replace(node, condition=sizes.is_zero(trips) | condition))
        elif isinstance(node, Compute) and is_ready and not needs.isdisjoint([counter, *batched]):
            if node.output.elements or counter in free_variables(node.output.shape):
                continue
            before.append(whole := _batched(node, counter, trips, batched))
            batched[node.output] = whole.output
            if _has_weights(node) or not moved.isdisjoint(needs):
                moved.add(node.output)
                nodes[position] = replace(
                    node, body=load(whole.output, (counter, *node.axes)), is_reshape=False
                )
    return [*before, replace(loop, body=replace(body, nodes=tuple(nodes)))] if moved else [loop]


def _has_weights(node: Compute) -> bool:
    product = Product.of(node.body)
    return product is not None and (is_constant(product.left) or is_constant(product.right))


def _batched(node: Compute, counter: Sym, trips: Size, batched: dict[Value, Value]) -> Compute:
    value = Value(f"{node.output.name}.all", node.output.dtype, (trips, *node.output.shape))
    axes = axes_of(value.shape)
    renamed = {old: new for old, new in zip((counter, *node.axes), axes) if isinstance(old, Sym)}

    def from_batch(element: Expr) -> Expr:
        source = batched.get(element.tensor)
        return element if source is None else load(source, (axes[0], *element.indices))

    body = replace_loads(substitute(node.body, renamed), from_batch)
    return Compute(axes, body, outputs=(value,), origins=node.origins)
