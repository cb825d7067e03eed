"""Chooses the order of a kernel's loops from its operands' layouts, and its results' from that."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pliant.compiler.ir.graph import Value
from pliant.compiler.passes.fusion.pending import PendingExpr
from pliant.compiler.passes.fusion.placement import Order, Placements, strides_in_order
from pliant.kernels.ir import sizes
from pliant.kernels.ir.estimates import estimate
from pliant.kernels.ir.expr import Expr, load, replace_loads
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Shape, Sym
from pliant.kernels.ir.terms import free_variables

_LARGEST_TRANSPOSED = 1 << 20


def loop_order(pending: PendingExpr, placements: Placements) -> tuple[Sym, ...]:
    """Outermost first: the order in which the main operand lies in memory."""
    axes = pending.variables
    if pending.column is not None:
        return (*(axis for axis in axes if axis is not pending.column), pending.column)
    depths = _memory_depths(pending, placements)
    used = iter(sorted((axis for axis in axes if axis in depths), key=depths.__getitem__))
    return tuple(next(used) if axis in depths else axis for axis in axes)


def reduces_along_memory(pending: PendingExpr, placements: Placements) -> bool:
    """Whether it sums neighbours, and so works a row at a time."""
    depths = _memory_depths(pending, placements)
    deepest = max(depths.values(), default=0)
    return all(axis not in depths or depths[axis] < deepest for axis in pending.variables)


def _memory_depths(pending: PendingExpr, placements: Placements) -> dict[Sym, float]:
    """For each axis of the main operand, a number that is higher the shorter its step is."""

    def importance(element: Expr) -> tuple[bool, int, bool]:
        order = placements.order(element.tensor)
        axes = sum(variable.is_axis for variable in element.variables)
        return element.tensor.data is None, axes, order != tuple(sorted(order))

    main = max(pending.loads, key=importance, default=None)
    if main is None:
        return {}
    typical = tuple(max(estimate(dim), 2) for dim in main.tensor.shape)
    address = sizes.dot(main.indices, strides_in_order(typical, placements.order(main.tensor)))
    direct: dict[Sym, float] = {}
    nested: dict[Sym, float] = {}
    for monomial, factor in sizes.monomials_of(address).items():
        for axis in (variable for variable in free_variables(monomial) if variable.is_axis):
            # An axis inside a division or a lookup moves by that step only now and then.
            found, step = (
                (direct, -abs(factor)) if axis in monomial else (nested, -abs(factor) - 0.5)
            )
            found[axis] = max(step, found.get(axis, step))
    return nested | direct


def with_constants_in_order(pending: PendingExpr, placements: Placements) -> PendingExpr:
    """Transpose its small constants, such as a depthwise filter, to match its loops."""
    depths = _memory_depths(pending, placements)

    def reordered(element: Expr) -> Expr:
        data, indices = element.tensor.data, element.indices
        dims = [dim for dim, index in enumerate(indices) if index in depths]
        if data is None or len(dims) < 2 or data.size > _LARGEST_TRANSPOSED:
            return element
        last = max(dims, key=lambda dim: depths[indices[dim]])  # type: ignore[index]
        if last == dims[-1] or any(isinstance(i, Sym) and i.reads_memory for i in indices):
            return element
        moved = np.moveaxis(data, last, -1)
        constant = Value(f"{element.tensor.name}.moved", element.dtype, moved.shape, moved)
        return load(constant, (*indices[:last], *indices[last + 1 :], indices[last]))

    return replace(pending, body=replace_loads(pending.body, reordered))


def natural_order(position: Shape, loops: Sequence[Sym]) -> Order:
    """The layout in which a value that `loops` write at `position` is written front to back."""

    def pace(dim: int) -> tuple[int, int]:
        """Higher for a dim whose index changes more often."""
        used = free_variables(position[dim])
        depth = max(depth for depth, axis in enumerate(loops) if axis in used)
        divisors = [
            estimate(atom.divisor) if atom.op is Op.FLOORDIV else 1
            for monomial in sizes.monomials_of(position[dim])
            for atom in monomial
            if loops[depth] in atom.variables
        ]
        return depth, -min(divisors)

    dims = range(len(position))
    moving = [dim for dim in dims if not free_variables(position[dim]).isdisjoint(loops)]
    ordered = iter(sorted(moving, key=pace))
    return tuple(next(ordered) if dim in moving else dim for dim in dims)
