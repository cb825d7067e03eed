"""Rewrites computes one at a time, with a builder for whatever else the new ones need."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Block, Compute, Module, Node, Value
from pliant.kernels.base.dtypes import Array
from pliant.kernels.ir import sizes
from pliant.kernels.ir.evaluate import evaluate
from pliant.kernels.ir.expr import Expr, const, loads
from pliant.kernels.ir.sizes import Shape, Sym
from pliant.kernels.ir.terms import substitute


def rewrite_computes(
    module: Module, prefix: str, rule: Callable[[Graph, Compute], Compute]
) -> Module:
    """`rule` gives a node for the same output. The builder's `producers` has those before it."""
    g = Graph(f"%{prefix}")

    def rewritten(block: Block) -> Block:
        with g.scope() as nodes:
            for old in block.nodes:
                node: Node = old.with_blocks([rewritten(inner) for inner in old.blocks])
                if node.blocks == old.blocks:
                    node = old
                if isinstance(node, Compute):
                    g.origin = node.origins[-1] if node.origins else g.origin
                    node = rule(g, node)
                nodes.append(node)
                g.producers.update(dict.fromkeys(node.outputs, node))
        return block.with_nodes(nodes)

    return replace(module, functions={n: rewritten(b) for n, b in module.functions.items()})


def body_at(node: Compute, indices: Shape) -> Expr:
    return substitute(node.body, {a: i for a, i in zip(node.axes, indices) if isinstance(a, Sym)})


def computed(g: Graph, axes: Shape, body: Expr, is_reshape: bool = False) -> Value:
    """A new tensor that is `body` at each index of `axes`, where an int stands for a dim of 1."""
    shape = [axis.extent if isinstance(axis, Sym) else 1 for axis in axes]
    return g.compute(shape, lambda *i: body_at(Compute(axes, body), i), is_reshape)


def used_axes(axes: Shape, *parts: Expr) -> tuple[Sym, ...]:
    return tuple(a for a in axes if isinstance(a, Sym) and any(a in p.variables for p in parts))


def axes_in(expr: Expr) -> tuple[Sym, ...]:
    return tuple(sorted((v for v in expr.variables if v.is_axis), key=lambda axis: axis.name))


def is_known(expr: Expr) -> bool:
    """Whether it can be evaluated now, at every index of its axes."""
    is_fixed = all(variable.is_axis for variable in expr.variables)
    return is_fixed and all(element.tensor.data is not None for element in loads(expr))


def content(expr: Expr, axes: Shape) -> Array:
    return evaluate(expr, axes, lambda value: value.data)


def simplified(expr: Expr) -> Expr:
    """One number in place of a parameter that is known and is the same everywhere."""
    if not is_known(expr):
        return expr
    data = content(expr, axes_in(expr))
    is_uniform = data.size and (data == data.flat[0]).all()
    return const(data.flat[0], expr.dtype) if is_uniform else expr


def constant(g: Graph, data: Array, source: Expr) -> Value:
    """`data` takes the name that the first tensor in `source` has in the model."""
    value = g.constant(data)
    value.labels = value.labels or next((e.tensor.labels[:1] for e in loads(source)), ())
    return value


def materialised(g: Graph, expr: Expr, axes: Shape) -> Expr:
    """A load of a new constant over `axes`, in that order, that equals the known `expr`."""
    return constant(g, content(expr, axes), expr)[axes]


def fixed_extent(axes: tuple[Sym, ...]) -> int | None:
    extent = sizes.product(axis.extent for axis in axes)
    return extent if isinstance(extent, int) else None
