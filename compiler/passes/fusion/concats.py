"""Puts a Concat's operands where they belong from the start, so that it copies nothing."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from pliant.compiler.ir.builder import axes_of
from pliant.compiler.ir.graph import Concat, Value
from pliant.compiler.ir.lowered import Alias
from pliant.compiler.passes.fusion.pending import PendingExpr, follow
from pliant.kernels.ir import access, sizes
from pliant.kernels.ir.expr import load
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size, Sym
from pliant.kernels.ir.terms import free_variables

if TYPE_CHECKING:
    from pliant.compiler.passes.fusion.fuser import Fuser


def place_concat(fuser: Fuser, node: Concat) -> None:
    """Afterwards every operand of the node is a slice of its result."""
    layouts, result = fuser.layouts, node.output
    pieces = []
    start: Size = 0
    for part in node.parts:
        piece = part if _embed(fuser, node, part) else _piece(fuser, node, part)
        order = layouts.order(piece)
        if (
            result not in fuser.pinned
            and result not in layouts.orders
            and order != tuple(sorted(order))
        ):
            layouts.orders[result] = order
        layouts.slices[piece] = (result, node.axis, start)
        pieces.append(piece)
        start = start + part.shape[node.axis]
    fuser.movable[result] = fuser.region
    fuser.emit(replace(node, parts=tuple(pieces)))


def _obstacle(fuser: Fuser, value: Value) -> str:
    """Why `value` cannot lie inside a Concat's result, if it cannot."""
    group = fuser.group_of.get(value)
    region = group.region if group else fuser.movable.get(value)
    if region is None:
        return "its operand is an input, a constant, or comes from outside this run of kernels"
    if value in fuser.pinned or fuser.layouts.root(value) is not value:
        return "its operand has to lie elsewhere too"
    if region != fuser.region:
        return "its operand is computed before the result's size is known"
    return "place_concat is disabled" if "place_concat" in fuser.disabled else ""


def _piece(fuser: Fuser, node: Concat, part: Value) -> Value:
    """A value equal to `part` that can lie in its slice: itself, where possible."""
    if part in fuser.deferred:
        formula = fuser.deferred.pop(part)
        formula.note = "copies into a Concat, since no kernel nearby computes this operand"
        fuser.place(formula, may_alias=False)
    obstacle = _obstacle(fuser, part)
    if not obstacle:
        if part in fuser.group_of:
            fuser.group_of[part].nodes[node] = None
        return part
    copy, axes = Value(f"{part.name}.copy", part.dtype, part.shape), axes_of(part.shape)
    element = load(part, axes) if part.elements is None else part[axes]
    formula = PendingExpr(copy, axes, element, (node,), routes={part: ()})
    formula.note = f"copies into a Concat, since {obstacle}"
    fuser.place(formula, may_alias=False)
    return copy


def _embed(fuser: Fuser, node: Concat, part: Value) -> bool:
    """If `part` only rearranges a stored value, try to lay that value out within the slice."""
    layouts, result, view = fuser.layouts, node.output, fuser.deferred.get(part)
    if (
        view is None
        or view.body.op is not Op.LOAD
        or (source := view.body.tensor) not in view.routes
    ):
        return False
    if _obstacle(fuser, source) or part in fuser.stored:
        return False
    axes = axes_of(source.shape)
    address = sizes.dot(follow(view.routes[source], axes), layouts.placement(result).strides)
    steps = [access.step(address, axis) if isinstance(axis, Sym) else 0 for axis in axes]
    strides = tuple(step for step in steps if step is not None)
    if len(strides) < len(steps) or any(v.is_axis for v in free_variables(strides)):
        return False
    inner = [strides[dim] for dim in layouts.order(source) if source.shape[dim] != 1][-1:]
    if inner not in ([], [1]) or address != sizes.dot(axes, strides):
        return False
    del fuser.deferred[part]
    fuser.pinned.add(result)  # The strides hold for its present layout alone.
    layouts.embedded[source] = (part, strides)
    if source in fuser.group_of:
        fuser.group_of[source].nodes.update(dict.fromkeys((*view.nodes, node)))
    fuser.emit(Alias(source, outputs=(part,)))
    return True
