"""The binding of an elementwise op that has no attributes."""

from __future__ import annotations

from collections.abc import Callable

from pliant.compiler.frontends.onnx.ops.registry import op
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.ir.tensors import elementwise
from pliant.kernels.ir.expr import Expr


def pointwise(name: str, function: Callable[..., Expr]) -> None:
    """Define an op that has no attributes by what it does to one element of each operand."""

    @op(name)
    def define(g: Graph, *operands: Value) -> Value:
        return elementwise(g, function, *operands)
