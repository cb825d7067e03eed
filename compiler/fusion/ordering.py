"""Chooses the order of a kernel's loops from its operands' layouts, and its results' from that."""

from __future__ import annotations

from collections.abc import Sequence

from pliant.compiler.fusion.formula import Formula
from pliant.compiler.lowered import Layouts, Order
from pliant.kernels import sizes
from pliant.kernels.expr import Expr
from pliant.kernels.sizes import Shape, Sym
from pliant.kernels.terms import free_variables


def loop_order(formula: Formula, layouts: Layouts) -> tuple[Sym, ...]:
    """Outermost first: the order in which the main operand lies in memory."""
    axes = formula.variables
    if formula.column is not None:
        return (*(axis for axis in axes if axis is not formula.column), formula.column)
    depths = _memory_depths(formula, layouts)
    used = iter(sorted((axis for axis in axes if axis in depths), key=depths.__getitem__))
    return tuple(next(used) if axis in depths else axis for axis in axes)


def reduces_along_memory(formula: Formula, layouts: Layouts) -> bool:
    """Whether it sums neighbours, and so works a row at a time."""
    depths = _memory_depths(formula, layouts)
    deepest = max(depths.values(), default=0)
    return all(depths.get(axis, -1) < deepest for axis in formula.variables)


def _memory_depths(formula: Formula, layouts: Layouts) -> dict[Sym, int]:
    def importance(element: Expr) -> tuple[bool, int, bool]:
        order = layouts.order(element.tensor)
        axes = sum(variable.is_axis for variable in element.variables)
        return element.tensor.data is None, axes, order != tuple(sorted(order))

    main = max(formula.loads, key=importance, default=None)
    if main is None:
        return {}
    return {
        axis: depth
        for depth, dim in enumerate(layouts.order(main.tensor))
        for axis in free_variables(main.indices[dim])
        if axis.is_axis
    }


def natural_order(position: Shape, loops: Sequence[Sym]) -> Order:
    """The layout in which a value that `loops` write at `position` is written front to back."""

    def pace(dim: int) -> tuple[int, int]:
        used = free_variables(position[dim])
        depth = max(depth for depth, axis in enumerate(loops) if axis in used)
        divisors = [
            sizes.estimate(atom.args[1]) if atom.op == "floordiv" else 1
            for monomial in sizes.terms_of(position[dim])
            for atom in monomial
            if loops[depth] in atom.variables
        ]
        return depth, -min(divisors)

    dims = range(len(position))
    moving = [dim for dim in dims if not free_variables(position[dim]).isdisjoint(loops)]
    ordered = iter(sorted(moving, key=pace))
    return tuple(next(ordered) if dim in moving else dim for dim in dims)
