"""Rewrites computes one at a time, with a builder for whatever else the new ones need."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Block, Compute, Concat, Module, Node, Value
from pliant.kernels.base.dtypes import Array
from pliant.kernels.ir.evaluate import evaluate
from pliant.kernels.ir.expr import Expr, const, loads
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Shape, Sym
from pliant.kernels.ir.terms import substitute


class Rewriter(Graph):
    """A builder whose `producers` has the nodes before the one that is being rewritten."""

    def __init__(self, prefix: str) -> None:
        super().__init__(f"%{prefix}")
        self._inlined: list[Node] = []
        self._derived: dict[tuple[Value, str], Value] = {}

    def rewrite(self, module: Module, rule: Callable[[Compute], Compute]) -> Module:
        """`rule` gives a node for the same output."""

        def rewritten(block: Block) -> Block:
            with self.scope() as nodes:
                for old in block.nodes:
                    node: Node = old.with_blocks([rewritten(inner) for inner in old.blocks])
                    if node.blocks == old.blocks:
                        node = old
                    if isinstance(node, Compute):
                        node = self._rewritten(node, rule)
                    nodes.append(node)
                    self.producers.update(dict.fromkeys(node.outputs, node))
            return block.with_nodes(nodes)

        return replace(module, functions={n: rewritten(b) for n, b in module.functions.items()})

    def _rewritten(self, old: Compute, rule: Callable[[Compute], Compute]) -> Compute:
        self.origin = old.origins[-1] if old.origins else self.origin
        self._inlined.clear()
        new = rule(old)
        if new.body is old.body:
            return new
        gone = (node for node in reversed(self._inlined) if node.output not in new.inputs)
        origins = (origin for node in (*gone, new) for origin in node.origins)
        return replace(new, origins=tuple(dict.fromkeys(origins)))

    def inlined(self, element: Expr) -> Expr:
        """What a load of a compute's result stands for. The new node takes over its origins."""
        node = self.producers[element.tensor]
        assert isinstance(node, Compute)
        # Weights have no row, and a tensor with no name is only a step of some other node.
        if node.output.labels and not all(value.data is not None for value in node.inputs):
            self._inlined.append(node)
        return body_at(node, element.indices)

    def joined_like(self, node: Concat, parts: Sequence[Value]) -> Value:
        """The same Concat of other tensors, which have the shapes of its own."""
        value = self.value(parts[0].dtype, node.output.shape)
        self.add(joined := Concat(tuple(parts), node.axis, outputs=(value,)))
        joined.origins = node.origins
        return value

    def derived(self, source: Value, kind: str, function: Callable[[Array], Array]) -> Value:
        """A constant that is made from another, once however many nodes read it."""
        assert source.data is not None
        if (source, kind) not in self._derived:
            value = self._derived[source, kind] = self.constant(function(source.data))
            value.labels = value.labels or source.labels[:1]
        return self._derived[source, kind]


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
    is_fixed = all(v.is_axis and isinstance(v.extent, int) for v in expr.variables)
    return is_fixed and all(element.tensor.data is not None for element in loads(expr))


def content(expr: Expr, axes: Shape) -> Array:
    return evaluate(expr, axes, lambda value: value.data)


def simplified(expr: Expr) -> Expr:
    """One number in place of a parameter that is known and is the same everywhere."""
    if expr.op is Op.CONST or not is_known(expr):
        return expr
    data = content(expr, axes_in(expr))
    is_uniform = data.size and (data == data.flat[0]).all()
    return const(data.flat[0], expr.dtype) if is_uniform else expr


def constant(g: Graph, data: Array, source: Expr) -> Value:
    """`data` takes the name that the first tensor in `source` has in the model."""
    value = g.constant(data)
    value.labels = value.labels or next((e.tensor.labels[:1] for e in loads(source)), ())
    return value


def materialised(g: Graph, expr: Expr) -> Expr:
    """One number, or a load of a new constant, that equals the known `expr`."""
    axes = axes_in(expr)
    data = content(expr, axes)
    if data.size and (data == data.flat[0]).all():
        return const(data.flat[0], expr.dtype)
    return g.constant(data)[axes]
