"""Multiplies by a constant's reciprocal where the quotient only feeds a function such as `erf`.

A vector division takes as long as twenty multiplications. The product may differ from the quotient
by an ulp, which those functions' own error covers, but which `floor` or a comparison would show.
"""

from __future__ import annotations

import math
from dataclasses import replace

from pliant.compiler.ir.graph import Block, Compute, Module, Node, Value
from pliant.compiler.options import Options
from pliant.kernels.base.dtypes import F32
from pliant.kernels.ir.expr import Expr
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.terms import walk

_SMOOTH = frozenset([Op.EXP_FLUSH, Op.ERF, Op.EXP, Op.TANH])
# Operators that pass an error of an ulp on without making it visible.
_ON_THE_WAY = frozenset([Op.LOAD, Op.CONST, Op.ADD, Op.SUB, Op.NEG, Op.REDUCE])


def use_reciprocals(module: Module, options: Options) -> Module:
    return module.transformed(_rewrite)


def _rewrite(block: Block) -> Block:
    exact: set[Value] = set(block.results)  # Values that something other than those functions sees.
    nodes: list[Node] = []
    for node in reversed(block.nodes):
        if isinstance(node, Compute) and node.output not in exact:
            node = _with_reciprocal(node)
        if not isinstance(node, Compute) or not _hides_an_ulp(node, exact):
            exact.update(node.inputs)
        nodes.append(node)
    return block.with_nodes(reversed(nodes))


def _hides_an_ulp(node: Compute, exact: set[Value]) -> bool:
    smooth = node.body.op in _SMOOTH
    inner = walk(node.body.operands if smooth else node.body, lambda term: isinstance(term, Expr))
    return (smooth or node.output not in exact) and all(term.op in _ON_THE_WAY for term in inner)


def _with_reciprocal(node: Compute) -> Compute:
    if node.body.op is not Op.DIV or node.body.dtype != F32 or node.body.right.op is not Op.CONST:
        return node
    dividend, divisor = node.body.left, node.body.right
    ordinary = math.isfinite(divisor.value) and 1e-30 < abs(divisor.value) < 1e30
    return replace(node, body=dividend * (1 / float(divisor.value))) if ordinary else node
