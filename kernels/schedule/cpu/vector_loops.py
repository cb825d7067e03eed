"""Rewrites of the innermost loops round one store, made as a schedule is lowered."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from pliant.kernels.base.target import Cpu
from pliant.kernels.ir import access, sizes
from pliant.kernels.ir.expr import Expr, Tensor, holds, loads
from pliant.kernels.ir.kernel import reductions
from pliant.kernels.ir.loops import (
    Body,
    For,
    If,
    Prefetch,
    Statement,
    Store,
    address,
    element_at,
    merged,
)
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size, Sym
from pliant.kernels.ir.terms import free_variables, rewrite, substitute, walk
from pliant.kernels.schedule.cpu.operands import CACHE_LINE

_BORDER_LANES = 8
_LONGEST_PREFETCHED = 1024  # Elements of a strip. The CPU follows longer ones by itself.


def jammed(var: Sym, slack: Sequence[Size], body: Body, serial: Body) -> Body | None:
    """Unroll and jam: the copies of a store become one, in which they share their loads.

    A last block that is not whole, as `slack` tells, runs as `serial`.
    """
    copies, inner = var.extent, body[0] if len(body) == 1 else None
    store = inner.body[0] if isinstance(inner, For) and inner.kind == "vectorize" else inner
    if not isinstance(store, Store) or not isinstance(copies, int) or copies < 2:
        return None
    if isinstance(inner, For) and var in free_variables(inner.stop):
        return None
    if any(access.step(size, var) != -1 for size in slack):
        return None
    one = merged(Store(*substitute(store.terms(), {var: number})) for number in range(copies))
    whole: Body = (replace(inner, body=(one,)) if isinstance(inner, For) else one,)
    if isinstance(inner, For) and reductions(store.values):
        whole = (*_prefetches(store, var, inner.var), *whole)
    fits = sizes.product(sizes.non_negative(substitute(size, {var: copies - 1})) for size in slack)
    return whole if fits == 1 else (If(holds(fits), whole, serial),)


def _prefetches(store: Store, var: Sym, lane: Sym) -> Iterator[For]:
    """The next block's memory. It is visited in strips, which the CPU takes for no stream."""
    taps = {tap: tap.extent - 1 for term in reductions(store.values) for tap in term.axes}
    for element in loads(store.terms()):
        place, per_line = address(element), CACHE_LINE // element.dtype.itemsize
        step = access.step(place, var)
        if (
            step is not None
            and step != 0
            and lane in element.variables
            and len(loads(element)) == 1
        ):
            count = sizes.ceildiv(step * var.extent, per_line) * (step <= _LONGEST_PREFETCHED)
            line = sizes.axis("line", sizes.maximum(count, 0))
            start = substitute(place, {**taps, var: var.extent, lane: 0})
            ahead = element_at(element.tensor, start + line * per_line)
            yield For(line, line.extent, (Prefetch((ahead,)),))


def vectorized(body: Body, cpu: Cpu) -> Body:
    """An op's own loops, with vectors for each innermost one that fills a run of memory."""

    def changed(statement: Statement) -> Body:
        if isinstance(statement, For) and (store := _independent_store(statement)) is not None:
            width = access.vector_width(statement.var, store.terms(), cpu)
            loop = replace(statement, body=(store,), kind="vectorize", width=width)
            return partitioned(loop) or (loop,)
        blocks = (name for name in ("body", "otherwise") if hasattr(statement, name))
        inner: dict[str, Any] = {name: vectorized(getattr(statement, name), cpu) for name in blocks}
        return (replace(statement, **inner),)

    return tuple(new for statement in body for new in changed(statement))


def _independent_store(loop: For) -> Store | None:
    """The whole of a loop's body as one store, if no trip needs what another has written."""
    store = loop.body[0] if loop.kind == "serial" and len(loop.body) == 1 else None
    if isinstance(store, For) and store.kind == "unroll":
        (store,) = jammed(store.var, (), store.body, ()) or (None,)
    if not isinstance(store, Store) or sizes.bounds(loop.stop)[1] < _BORDER_LANES:
        return None
    written: dict[Tensor, list[Size]] = {}
    for target in store.targets:
        written.setdefault(target.tensor, []).append(address(target))
    for first, *others in written.values():
        is_run = access.step(first, loop.var) == 1 + len(others)
        if not is_run or any(place != first + turn for turn, place in enumerate(others, 1)):
            return None
    read = loads((store.values, tuple(target.indices for target in store.targets)))
    if any(element.tensor in written and element not in store.targets for element in read):
        return None
    is_plain = not any(term.op in (Op.FAIL, Op.REDUCE) for term in walk(store.values))
    return store if is_plain and not access.scattered_loads(store.values, loop.var) else None


def partitioned(loop: For) -> Body | None:
    """A vector loop that pads, as a plain loop over the inside and another over both borders."""
    store, var = loop.body[0], loop.var
    if not isinstance(store, Store) or reductions(store.values):
        return None
    borders = [term for term in walk(store.values) if _is_border(term, var)]
    tests = {atom for border in borders for atom in _conjuncts(border.condition.size)}
    first: Size = 0
    end, passed = loop.stop, {}
    for test in sorted(tests, key=lambda test: test.key):
        slope, rest = sizes.split_linear(access.undivided(test, var), var) or (0, 0)
        if slope in (1, -1):
            passed[test] = 1
            first = sizes.maximum(first, -rest) if slope == 1 else first
            end = end if slope == 1 else sizes.minimum(end, rest + 1)
    if not passed:
        return None
    first = sizes.opaque(sizes.minimum(first, loop.stop))
    end = sizes.opaque(sizes.maximum(end, first))

    def part(name: str, start: Size, count: Size, store: Store, width: Size) -> For:
        axis = sizes.axis(f"{var.name}.{name}", sizes.maximum(count, 0))
        moved = Store(*substitute(store.terms(), {var: start + axis}))
        return For(axis, axis.extent, (moved,), "serial" if width == 1 else "vectorize", width)

    side = sizes.axis(f"{var.name}.side", 2)
    # A gather costs more than the few elements that a border repeats.
    repeats = any(border.otherwise.reads_memory for border in borders)
    width = 1 if repeats else sizes.minimum(loop.width, _BORDER_LANES)
    outside = part("border", side * end, sizes.choose(side, loop.stop - end, first), store, width)
    plain = Store(*rewrite(store.terms(), replacements=passed))
    return part("inside", first, end - first, plain, loop.width), For(side, 2, (outside,))


def _is_border(term: Expr | Sym, var: Sym) -> bool:
    """Whether it is a load, with a constant or a looked-up element to either side."""
    if not isinstance(term, Expr) or term.op is not Op.GUARD or term.condition.op is not Op.TEST:
        return False
    if var not in term.condition.variables or term.condition.reads_memory:
        return False
    beyond = term.otherwise
    return term.then.op is Op.LOAD and (
        beyond.op is Op.CONST or access.scattered_loads(beyond, var) > 0
    )


def _conjuncts(condition: Size) -> Sequence[Sym]:
    terms = list(sizes.monomials_of(condition))
    return [atom for atom in terms[0] if atom.op is Op.GE] if len(terms) == 1 else ()
