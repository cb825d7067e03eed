"""float16 and bfloat16 only store values: between nodes, what is computed stays float32.

A half tensor that an op computes has a float32 twin, `Value.unrounded`, which arithmetic reads in
its place. The half tensor itself is dead code unless an output or an external function needs it.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from pliant.compiler.ir.graph import Value
from pliant.kernels.base.dtypes import BF16, F16, F32
from pliant.kernels.ir.expr import Expr, const, fail, guard, select
from pliant.kernels.ir.loops import Body, For, If, Statement, Store, While
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.terms import rewrite

HALVES = frozenset([F16, BF16])
_CHOICES = {Op.SELECT: select, Op.GUARD: guard}


def rounds(element: Expr) -> bool:
    """Whether a half element is the rounding of something more precise."""
    if element.dtype not in HALVES:
        return False
    if element.op in _CHOICES:
        return any(map(rounds, element.operands[1:]))
    return element.op is Op.CAST or _twin(element) is not None


def unrounded(element: Expr) -> Expr:
    """A half element as float32, as it was before it was rounded."""
    if element.op in _CHOICES:
        condition, *sides = element.operands
        return _CHOICES[element.op](condition, *map(unrounded, sides))
    if element.op is Op.FAIL:
        return fail(F32, element.operands[0], *element.operands[1])
    if element.op is Op.CONST:
        return const(element.value, F32)
    if (twin := _twin(element)) is not None:
        return twin[element.indices]
    source: Expr = element.operands[0] if element.op is Op.CAST else element
    return source.cast(F32)


def reading_twins(root: Any) -> Any:
    """With each cast of a half tensor reading its twin. A cast there and back still rounds."""

    def rule(term: Any) -> Any:
        if isinstance(term, Expr) and term.op is Op.CAST:
            (source,) = term.operands
            if source.op is not Op.CAST and rounds(source):
                return unrounded(source).cast(term.dtype)
        return term

    return rewrite(root, rule, lambda term: term.reads_memory)


def storing_twins(body: Body) -> Body:
    """With each store to a half tensor that has a twin going to the twin."""

    def changed(statement: Statement) -> Statement:
        if isinstance(statement, Store):
            pairs = zip(statement.targets, statement.values)
            stores = [(unrounded(t), unrounded(v)) if rounds(t) else (t, v) for t, v in pairs]
            return Store(*zip(*stores))
        if isinstance(statement, If):
            statement = replace(statement, otherwise=storing_twins(statement.otherwise))
        if isinstance(statement, For | If | While):
            return replace(statement, body=storing_twins(statement.body))
        return statement

    return tuple(map(changed, body))


def _twin(element: Expr) -> Value | None:
    is_value = element.op is Op.LOAD and isinstance(element.tensor, Value)
    return element.tensor.unrounded if is_value else None
