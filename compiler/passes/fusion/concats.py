"""Puts a Concat's operands where they belong from the start, so that it copies nothing."""

from __future__ import annotations

from typing import Protocol

from pliant.compiler.ir.graph import Concat, Node, Value, axes_of
from pliant.compiler.ir.lowered import Alias, PlacedConcat
from pliant.compiler.passes.fusion.group import Group
from pliant.compiler.passes.fusion.pending import PendingExpr, follow
from pliant.compiler.passes.fusion.placement import Placements
from pliant.kernels.ir import access, sizes
from pliant.kernels.ir.expr import load
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size, Sym
from pliant.kernels.ir.terms import free_variables


class Fusion(Protocol):
    """What placing a Concat needs of the fuser, which says what each of these is."""

    placements: Placements
    disabled: frozenset[str]
    pinned: set[Value]
    stored: set[Value]
    deferred: dict[Value, PendingExpr]
    group_of: dict[Value, Group]
    movable: dict[Value, int]
    region: int

    def emit(self, node: Node) -> None: ...

    def place(self, pending: PendingExpr, may_alias: bool = True) -> None: ...


def place_concat(fuser: Fusion, node: Concat) -> None:
    """Afterwards every operand of the node is a slice of its result."""
    placements, result = fuser.placements, node.output
    pieces = []
    start: Size = 0
    for part in node.parts:
        piece = part if _embed(fuser, node, part) else _piece(fuser, node, part)
        order = placements.order(piece)
        if (
            result not in fuser.pinned
            and result not in placements.orders
            and order != tuple(sorted(order))
        ):
            placements.orders[result] = order
        placements.slices[piece] = (result, node.axis, start)
        pieces.append(piece)
        start = start + part.shape[node.axis]
    fuser.movable[result] = fuser.region
    fuser.emit(PlacedConcat(tuple(pieces), outputs=node.outputs, origins=node.origins))


def _obstacle(fuser: Fusion, value: Value) -> str:
    """Why `value` cannot lie inside a Concat's result, if it cannot."""
    group = fuser.group_of.get(value)
    region = group.region if group else fuser.movable.get(value)
    if region is None:
        return "its operand is an input, a constant, or comes from outside this run of kernels"
    if value in fuser.pinned or fuser.placements.root(value) is not value:
        return "its operand has to lie elsewhere too"
    if region != fuser.region:
        return "its operand is computed before the result's size is known"
    return "place_concat is disabled" if "place_concat" in fuser.disabled else ""


def _piece(fuser: Fusion, node: Concat, part: Value) -> Value:
    """A value equal to `part` that can lie in its slice: itself, where possible."""
    if part in fuser.deferred:
        pending = fuser.deferred.pop(part)
        pending.note = "copies into a Concat, since no kernel nearby computes this operand"
        fuser.place(pending, may_alias=False)
    obstacle = _obstacle(fuser, part)
    if not obstacle:
        if part in fuser.group_of:
            fuser.group_of[part].nodes[node] = None
        return part
    copy, axes = Value(f"{part.name}.copy", part.dtype, part.shape), axes_of(part.shape)
    element = load(part, axes) if part.elements is None else part[axes]
    pending = PendingExpr(copy, axes, element, (node,), routes={part: ()})
    pending.note = f"copies into a Concat, since {obstacle}"
    fuser.place(pending, may_alias=False)
    return copy


def _embed(fuser: Fusion, node: Concat, part: Value) -> bool:
    """If `part` only rearranges a stored value, try to lay that value out within the slice."""
    placements, result, view = fuser.placements, node.output, fuser.deferred.get(part)
    if (
        view is None
        or view.body.op is not Op.LOAD
        or (source := view.body.tensor) not in view.routes
    ):
        return False
    if _obstacle(fuser, source) or part in fuser.stored:
        return False
    axes = axes_of(source.shape)
    address = sizes.dot(follow(view.routes[source], axes), placements.strides(result))
    steps = [access.step(address, axis) if isinstance(axis, Sym) else 0 for axis in axes]
    strides = tuple(step for step in steps if step is not None)
    if len(strides) < len(steps) or any(v.is_axis for v in free_variables(strides)):
        return False
    inner = [strides[dim] for dim in placements.order(source) if source.shape[dim] != 1][-1:]
    if inner not in ([], [1]) or address != sizes.dot(axes, strides):
        return False
    del fuser.deferred[part]
    fuser.pinned.add(result)  # The strides hold for its present layout alone.
    placements.embedded[source] = (part, strides)
    if source in fuser.group_of:
        fuser.group_of[source].nodes.update(dict.fromkeys((*view.nodes, node)))
    fuser.emit(Alias(source, outputs=(part,)))
    return True
