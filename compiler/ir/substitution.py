"""Puts other values in the place of some, wherever a module mentions them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any, TypeVar

from pliant.compiler.ir.graph import Block, Module, Node, Routine, Value
from pliant.kernels.ir.expr import Expr, load, replace_loads
from pliant.kernels.ir.kernel import Stage
from pliant.kernels.ir.loops import map_terms

_Part = TypeVar("_Part", Node, Block)


def replace_values(module: Module, new: Mapping[Value, Value]) -> Module:
    """Both where they are defined and where they are used."""
    if not new:
        return module
    return replace(module, functions={n: with_values(b, new) for n, b in module.functions.items()})


def with_values(part: _Part, new: Mapping[Value, Value]) -> _Part:
    """One node or block, likewise. A node that mentions none of them is given back as it is."""

    def reloaded(element: Expr) -> Expr:
        value = new.get(element.tensor)
        if value is None:
            return element
        # Indexing a constant gives the very number, where that is known.
        return load(value, element.indices) if value.data is None else value[element.indices]

    def mapped(item: Any) -> Any:
        if isinstance(item, Value):
            return new.get(item, item)
        if isinstance(item, Block):
            return with_values(item, new)
        if isinstance(item, Node):
            return with_values(item, new)
        if isinstance(item, Stage):
            return Stage.of(replace_loads(item.terms(), reloaded))
        if isinstance(item, Expr):
            return replace_loads(item, reloaded)
        return tuple(map(mapped, item)) if isinstance(item, tuple) else item

    if isinstance(part, Node) and not part.blocks:
        if not any(value in new for value in (*part.inputs, *part.outputs)):
            return part
    changes = {field.name: mapped(getattr(part, field.name)) for field in fields(part)}
    if isinstance(part, Routine):
        changes["body"] = map_terms(part.body, lambda terms: replace_loads(terms, reloaded))
    return replace(part, **changes)
