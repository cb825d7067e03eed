"""float16 and bfloat16 only store values: between nodes, what is computed stays float32.

A half tensor that an op computes has a float32 twin, `Value.unrounded`, which arithmetic reads in
its place. The half tensor itself is dead code unless an output or an external function needs it.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from pliant.compiler.ir.graph import Routine, Value
from pliant.kernels.base.dtypes import BF16, F16, F32
from pliant.kernels.ir.expr import Expr, const, fail, guard, select
from pliant.kernels.ir.loops import Body, For, If, Statement, Store, While, statements
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.terms import rewrite

HALVES = frozenset([F16, BF16])
_CHOICES = {Op.SELECT: select, Op.GUARD: guard}


def rounds(element: Expr) -> bool:
    """Whether a half element is the rounding of something more precise."""
    if element.dtype not in HALVES:
        return False
    if element.op in _CHOICES:
        return rounds(element.then) or rounds(element.otherwise)
    return element.op is Op.CAST or _twin(element) is not None


def unrounded(element: Expr) -> Expr:
    """A half element as float32, as it was before it was rounded."""
    if element.op in _CHOICES:
        sides = unrounded(element.then), unrounded(element.otherwise)
        return _CHOICES[element.op](element.condition, *sides)
    if element.op is Op.FAIL:
        return fail(F32, element.message, *element.details)
    if element.op is Op.CONST:
        return const(element.value, F32)
    if (twin := _twin(element)) is not None:
        return twin[element.indices]
    return (element.source if element.op is Op.CAST else element).cast(F32)


def reading_twins(root: Any) -> Any:
    """With each cast of a half tensor reading its twin. A cast there and back still rounds."""

    def rule(term: Any) -> Any:
        if isinstance(term, Expr) and term.op is Op.CAST:
            source = term.source
            if source.op is not Op.CAST and rounds(source):
                return unrounded(source).cast(term.dtype)
        return term

    return rewrite(root, rule, lambda term: term.reads_memory)


def rounded_outputs(routine: Routine) -> list[Value]:
    """The half outputs that it would fill with roundings."""
    stores = (statement for statement in statements(routine.body) if isinstance(statement, Store))
    found = {t.tensor for store in stores for t, v in zip(store.targets, store.values) if rounds(v)}
    if routine.updates and routine.updates.unrounded:
        found.add(routine.outputs[0])
    return [value for value in routine.outputs if value in found]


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
