"""Computes a mask where it is applied, so that attention's memory stays linear in the length.

A model builds one tensor of queries by keys, and every layer reads it. Yet it is only a few
comparisons of positions and of a padding mask, which cost less than reading it would.
"""

from __future__ import annotations

from dataclasses import replace

from pliant.compiler.ir.graph import Compute, Module, Node, Value
from pliant.compiler.options import Options
from pliant.kernels.ir.expr import Expr, replace_loads
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Sym
from pliant.kernels.ir.terms import substitute, walk

_MOST_OPERATIONS = 24
_CHEAP = frozenset(
    {Op.LOAD, Op.CONST, Op.INDEX, Op.TEST, Op.CAST, Op.SELECT, Op.ADD, Op.SUB, Op.MUL, Op.NEG}
    | {Op.LT, Op.LE, Op.EQ, Op.AND, Op.OR, Op.XOR, Op.NOT, Op.MIN, Op.MAX, Op.ABS}
)


def inline_masks(module: Module, options: Options) -> Module:
    kept = module.values_labelled(options.keep)
    formulas: dict[
        Value, Compute
    ] = {}  # Masks and positions, in terms of tensors that are neither.

    def inlined(element: Expr) -> Expr:
        if (node := formulas.get(element.tensor)) is None:
            return element
        index = {a: i for a, i in zip(node.axes, element.indices) if isinstance(a, Sym)}
        return substitute(node.body, index)

    def from_formulas(node: Compute) -> Compute:
        return replace(node, body=replace_loads(node.body, inlined), is_reshape=False)

    for node in module.all_nodes():
        if isinstance(node, Compute) and node.output not in kept and node.output.elements is None:
            if _is_square(node.output) or all(value in formulas for value in node.inputs):
                if _is_formula(whole := from_formulas(node)):
                    formulas[node.output] = whole

    def applied(node: Node) -> list[Node]:
        if not isinstance(node, Compute) or node.output in formulas or not _is_square(node.output):
            return [node]
        is_masked = any(x in formulas and _is_square(x) for x in node.inputs)
        return [from_formulas(node) if is_masked and node.body.op is not Op.REDUCE else node]

    return module.rewritten(applied)


def _is_square(x: Value) -> bool:
    return x.rank >= 2 and all(isinstance(dim, Sym) for dim in x.shape[-2:])


def _is_formula(node: Compute) -> bool:
    """Whether it is cheap, and reads nothing that varies along both of its last two axes."""
    terms = list(walk(node.body))
    expressions = [term for term in terms if isinstance(term, Expr)]
    if len(expressions) > _MOST_OPERATIONS or any(term.op is Op.DATA for term in terms):
        return False
    last = set(node.axes[-2:])
    return all(
        term.op in _CHEAP and (term.op is not Op.LOAD or not last <= term.variables)
        for term in expressions
    )
