"""A value that has no kernel yet, as an expression on values that do."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import TypeAlias

from pliant.compiler.ir.graph import Node, Value
from pliant.compiler.ir.tensors import reshaped_indices
from pliant.kernels.base.process import cached_property
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr, loads
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Shape, Sym
from pliant.kernels.ir.terms import substitute, walk

# Takes an element's indices in an operand to the indices of the one element that reads it.
Route: TypeAlias = tuple[Callable[[Shape], Shape], ...]

_FREE_OPERATORS = frozenset([Op.LOAD, Op.CONST, Op.INDEX, Op.TEST, Op.GUARD])


@dataclass(eq=False)
class PendingExpr:
    """value[axes] = body. `nodes` are inlined in it, and `depth` is their longest chain.

    `routes` has the operands that it reads one to one. If it has a `column`, the body is a sum of
    left * right, and that is the axis to vectorise.
    """

    value: Value
    axes: Shape
    body: Expr
    nodes: tuple[Node, ...]
    depth: int = 1
    routes: dict[Value, Route] = field(default_factory=dict)
    column: Sym | None = None
    note: str = ""

    @cached_property
    def loads(self) -> list[Expr]:
        return loads(self.body)

    @cached_property
    def reads(self) -> tuple[Value, ...]:
        return tuple(dict.fromkeys(element.tensor for element in self.loads))

    @cached_property
    def reduces(self) -> bool:
        return any(term.op is Op.REDUCE for term in _expressions(self.body))

    @cached_property
    def cost(self) -> int:
        """Operations for each element. At 0 it is a view, perhaps padded, or a constant."""
        return sum(term.op not in _FREE_OPERATORS for term in _expressions(self.body)) + max(
            len(self.loads) - 1, 0
        )

    @property
    def variables(self) -> tuple[Sym, ...]:
        return tuple(axis for axis in self.axes if isinstance(axis, Sym))

    def at(self, indices: Shape) -> Expr:
        return substitute(
            self.body, {a: i for a, i in zip(self.axes, indices) if isinstance(a, Sym)}
        )


def direct_route(element: Expr, axes: Shape, shape: Shape, is_reshape: bool) -> Route | None:
    """The route through a load that is a reshape, or that only permutes the reader's axes."""
    if is_reshape:
        return (partial(reshaped_indices, shape=element.tensor.shape, to=shape),)
    pairs = [(i, n) for i, n in zip(element.indices, element.tensor.shape) if n != 1]
    variables = [axis for axis in axes if isinstance(axis, Sym)]
    if len(pairs) != len(variables) or any((a, a.extent) not in pairs for a in variables):
        return None
    if element.indices == axes:
        return ()
    dims = [element.indices.index(axis) if isinstance(axis, Sym) else None for axis in axes]
    return (lambda indices: tuple(0 if dim is None else indices[dim] for dim in dims),)


def follow(route: Route, indices: Shape) -> Shape:
    for step in route:
        indices = step(indices)
    return indices


def count_arguments(values: Iterable[Value]) -> int:
    """About how many arguments a kernel on `values` takes, with its sizes and its scratch."""
    tensors = set(values)
    terms = (sizes.monomials_of(dim) for value in tensors for dim in value.shape)
    return len(tensors) + len({a for term in terms for monomial in term for a in monomial}) + 1


def _expressions(body: Expr) -> Iterable[Expr]:
    return walk(body, lambda term: isinstance(term, Expr))
