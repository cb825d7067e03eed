"""A kernel in the making, and the two ways in which a value can join it.

A value joins the last stage if each of its elements needs one element of that stage: an epilogue.
It starts a further stage if each of its rows needs one row of the earlier ones: that is how
softmax, the norms and attention become one kernel, however they were spelled.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field

from pliant.compiler.ir.graph import Compute, Node, Value
from pliant.compiler.ir.lowered import Fused
from pliant.compiler.passes.fusion.pending import PendingExpr, follow
from pliant.compiler.passes.fusion.placement import Placements, strides_in_order
from pliant.kernels.ir import sizes
from pliant.kernels.ir.estimates import estimate
from pliant.kernels.ir.expr import Expr, load, loads, replace_loads
from pliant.kernels.ir.kernel import Stage
from pliant.kernels.ir.loops import Buffer, Store
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Shape, Size, Sym
from pliant.kernels.ir.terms import free_variables, substitute, walk

_MAX_PRIVATE_ELEMENTS = 2048
_VECTOR = 16  # The most lanes of float32 that any CPU has.
_MAX_STACK_BYTES = 24 << 10  # For all of a kernel's rows. musl gives a thread only 128 kB.


@dataclass(eq=False)
class StageBuilder:
    """A stage that is being put together. Further stages may follow it if it works `by_rows`.

    `axes` include the group's rows, and `depth` is its longest chain of inlined ops.
    """

    axes: tuple[Sym, ...]
    by_rows: bool
    product: Expr | None = None
    depth: int = 0


@dataclass(frozen=True)
class Member:
    """value[position] = element, at each index of its stage."""

    stage: StageBuilder
    position: Shape
    element: Expr


@dataclass(eq=False)
class Group:
    """The values that one kernel will compute, its `members`.

    It runs at `time`. While it `is_open`, nothing else has read from it, so it can take members
    that need later operands, and move later with them. `rows` are the axes that all its stages
    share. `prelude` are stages that an earlier pass wrote, which run first.
    """

    time: int
    region: int
    stages: list[StageBuilder] = field(default_factory=list)
    members: dict[Value, Member] = field(default_factory=dict)
    rows: tuple[Sym, ...] | None = None
    reads: dict[Value, None] = field(default_factory=dict)
    nodes: dict[Node, None] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    prelude: tuple[Stage, ...] = ()
    reduces: bool = False
    is_open: bool = True

    def add(self, pending: PendingExpr, member: Member) -> None:
        if member.stage not in self.stages:
            self.stages.append(member.stage)
        member.stage.depth += pending.depth
        self.reads.update(dict.fromkeys(v for v in pending.reads if v not in self.members))
        self.members[pending.value] = member
        self.nodes.update(dict.fromkeys(pending.nodes))
        self.notes += (n.note for n in pending.nodes if isinstance(n, Compute) and n.note)
        self.reduces |= pending.reduces and pending.column is None

    def as_epilogue(self, pending: PendingExpr) -> Member | None:
        stage = self.stages[-1]
        local = [v for v in pending.routes if v in self.members and self.members[v].stage is stage]
        if pending.reduces or not local:
            return None
        source = self.members[local[0]]
        position = follow(pending.routes[local[0]], source.position)
        if pending.body.op is Op.LOAD and pending.body.tensor is local[0]:
            return Member(stage, position, source.element)
        body = pending.at(position)
        for element in loads(body):
            member = self.members.get(element.tensor)
            if member is None:
                continue
            if member.stage is stage and element.indices != member.position:
                return None
            if member.stage is not stage and not self._stays_in_row(element):
                return None

        def inlined(element: Expr) -> Expr:
            member = self.members.get(element.tensor)
            return member.element if member and member.stage is stage else element

        return Member(stage, position, replace_loads(body, inlined))

    def _stays_in_row(self, element: Expr) -> bool:
        dims = _row_dims(self.members[element.tensor].position, self.rows or ())
        return dims is not None and all(element.indices[dim] is row for row, dim in dims.items())

    def as_stage(
        self, pending: PendingExpr, loops: tuple[Sym, ...], by_rows: bool
    ) -> tuple[Member, tuple[Sym, ...]] | None:
        """`pending` as a further stage, if it can be one, and the rows that the group then has."""
        first = self.stages[0]
        if not first.by_rows or not by_rows or not (self.reduces or pending.reduces):
            return None
        read = [element for element in pending.loads if element.tensor in self.members]
        shared = {row: axis for row in first.axes if (axis := self._partner(row, read, loops))}
        rows = tuple(shared) if self.rows is None else self.rows
        renamed: dict[Sym, Size] = {shared[row][0]: row for row in rows if row in shared}
        inner = [axis for axis in loops if axis not in renamed]
        first_inner = [axis for axis in first.axes if axis not in rows]
        if len(renamed) != len(rows) or (inner and inner[-1] is not loops[-1]):
            return None
        if first_inner and first_inner[-1] is not first.axes[-1]:
            return None
        if first.product is not None and len(first_inner) != 1:
            return None
        if pending.column is not None:
            right = pending.body.element.right
            independent = all(element.tensor not in self.members for element in loads(right))
            if len(inner) != 1 or not self.reduces or not independent:
                return None
        if not rows and estimate(sizes.product(a.extent for a in inner + first_inner)) > 1 << 16:
            return None  # With no rows to share out, it would all run on one thread.
        if any(_row_dims(self.members[e.tensor].position, rows) is None for e in read):
            return None
        own = {a: sizes.axis(f"{a.name}_{len(self.stages)}", a.extent) for a in inner}
        position, body = substitute((pending.axes, pending.body), renamed | own)
        stage = StageBuilder((*rows, *own.values()), True, None if pending.column is None else body)
        return Member(stage, position, body), rows

    def _partner(self, row: Sym, read: list[Expr], loops: tuple[Sym, ...]) -> tuple[Sym] | None:
        """The reader's axis that stands wherever the members it reads have `row`."""
        found: set[Size] = set()
        for element in read:
            position = self.members[element.tensor].position
            if row not in position:
                return None
            found.add(element.indices[position.index(row)])
        axis = found.pop() if len(found) == 1 else None
        fits = isinstance(axis, Sym) and axis in loops and axis.extent == row.extent
        return (axis,) if fits and isinstance(axis, Sym) else None

    def finish(self, stored: Collection[Value], placements: Placements) -> Fused:
        """The kernel. A member that only later stages read gets a buffer the size of one row."""
        rows = self.rows or ()
        wanted = {value for value in self.members if value in stored}
        temporaries: dict[Value, Buffer] = {}

        def scope_of(shape: Shape, itemsize: int) -> str:
            size = sizes.product(shape)
            if not all(isinstance(n, int) for n in shape) or size > _MAX_PRIVATE_ELEMENTS:
                return "scratch"
            private = (b for b in temporaries.values() if b.scope == "private")
            used = sizes.total(b.size * b.dtype.itemsize for b in private)
            return "private" if used + size * itemsize <= _MAX_STACK_BYTES else "scratch"

        def localised(element: Expr) -> Expr:
            value = element.tensor
            if value not in self.members or value in stored:
                return element
            row_dims = _row_dims(self.members[value].position, rows)
            assert row_dims is not None
            shape = tuple(1 if d in row_dims.values() else n for d, n in enumerate(value.shape))
            if value not in temporaries:
                scope = scope_of(shape, value.dtype.itemsize)
                strides = strides_in_order(shape, placements.order(value))
                name = f"row{len(temporaries)}"
                temporaries[value] = Buffer(name, value.dtype, shape, strides, scope)
                wanted.add(value)
            return temporaries[value][element.indices]

        stages = []
        for stage in reversed(self.stages):
            own = {v: m for v, m in self.members.items() if m.stage is stage and v in wanted}
            if own:
                targets = tuple(load(value, member.position) for value, member in own.items())
                values = tuple(member.element for member in own.values())
                axes = tuple(axis for axis in stage.axes if axis not in rows)
                terms = replace_loads((axes, targets, values, stage.product), localised)
                stages.append(Stage.of(terms))
        stages += reversed(self.prelude)
        if len(stages) == 1:
            alone = Stage((*rows, *stages[0].axes), stages[0].store, stages[0].product)
            stages, rows = [_unmerged(alone)], ()
        outputs = tuple(value for value in self.members if value in stored)
        unstored = (v for node in self.nodes for v in node.outputs if v not in stored)
        hidden = tuple(label for value in unstored for label in value.labels)
        notes = tuple(dict.fromkeys(self.notes))
        return Fused(rows, tuple(reversed(stages)), hidden, notes, outputs=outputs)


def _unmerged(stage: Stage) -> Stage:
    """Splits a last axis that a reshape made out of two, since a division would spoil its vectors.

    Whole vectors lie between the multiples of some divisors, and those do no harm.
    """
    if stage.product is not None or not stage.axes:
        return stage
    *outer, last = stage.axes
    for term in walk(stage.store.values):
        if term.op is Op.FLOORDIV and isinstance(term, Sym) and term.dividend is last:
            run = term.divisor
            count, rest = sizes.divide(last.extent, run)
            is_length = rest == 0 and count != 1 and sizes.proves_non_negative(run)
            if is_length and estimate(run) >= _VECTOR and run % _VECTOR != 0:
                parts = sizes.axis(f"{last.name}_run", count), sizes.axis(f"{last.name}_in", run)
                terms = substitute(stage.store.terms(), {last: parts[0] * run + parts[1]})
                return Stage((*outer, *parts), Store(*terms))
    return stage


def _row_dims(position: Shape, rows: tuple[Sym, ...]) -> dict[Sym, int] | None:
    """Which dim each row axis indexes, if each has one to itself."""
    others = tuple(index for index in position if index not in rows)
    if len(others) + len(rows) != len(position) or not free_variables(others).isdisjoint(rows):
        return None
    return {row: position.index(row) for row in rows}
