"""Loop functions: what a kernel computes (`Kernel`), and its loops once scheduled (`Procedure`)."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from pliant.kernels.base import abi
from pliant.kernels.base.dtypes import DType
from pliant.kernels.base.process import cached_property
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr, loads
from pliant.kernels.ir.loops import Body, Buffer, For, If, Store, statements, terms_of
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.printer import readable
from pliant.kernels.ir.sizes import Shape, Size, Sym
from pliant.kernels.ir.terms import walk


@dataclass(frozen=True)
class Stage:
    """`store`, at every index of `axes`, which are listed outermost first.

    `product` is a contraction within the stored values: a sum of left * right, where only `right`
    depends on the last of the axes, the column. The rest of the values is its epilogue.
    A stage with `when` is a fallback that recomputes an earlier stage's result. It runs only where
    that condition holds, which is rare, so its work is not counted in `flops`.
    """

    axes: tuple[Sym, ...]
    store: Store
    product: Expr | None = None
    when: Expr | None = None

    def terms(self) -> tuple[Any, ...]:
        return (self.axes, self.store.targets, self.store.values, self.product, self.when)

    @staticmethod
    def of(terms: tuple[Any, ...]) -> Stage:
        axes, targets, values, *rest = terms
        return Stage(axes, Store(targets, values), *rest)


@dataclass(frozen=True)
class Kernel:
    """For each index of `axes`, in any order: each of `stages` in order, or else `body`.

    A kernel with one stage has all its axes there. Later stages read what earlier ones wrote at the
    same index of `axes`. Buffers are named by position, so that equal kernels compare equal.
    `weights` are the inputs that are constants, each with the narrowest type that holds it exactly.
    """

    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    sizes: tuple[Sym, ...]
    axes: tuple[Sym, ...] = ()
    stages: tuple[Stage, ...] = ()
    body: Body = ()
    weights: tuple[tuple[Buffer, DType], ...] = ()
    seven_bit: tuple[Buffer, ...] = ()  # The int8 weights that lie within -64 to 64.
    # 1 on the odd trips of a model's loop, when a GEMM reads its weights backward so as to start
    # with those that are still in the cache. It does not change the results.
    reverse_panel_order: Size = 0
    typical: tuple[int, ...] = ()  # For each of `sizes`, if the user has stated any.

    def terms(self) -> tuple[Any, ...]:
        return (self.axes, tuple(stage.terms() for stage in self.stages), terms_of(self.body))

    @cached_property
    def flops(self) -> Size:
        """Two for each multiply-add of a reduction, and otherwise one for each element."""
        usual = (stage for stage in self.stages if stage.when is None)
        lengths = [(extent_of(stage.axes), reduction_length(stage)) for stage in usual]
        per_row = sizes.total(count * (1 if n == 0 else 2 * n) for count, n in lengths)
        return extent_of(self.axes) * per_row

    @cached_property
    def copied_bytes(self) -> Size | None:
        """How many bytes it copies, or None if it does anything but move data."""
        if len(self.stages) > 1:
            return None
        per_index = _bytes_moved(self._loops())
        return None if per_index is None else extent_of(self.axes) * per_index

    @property
    def overwrites(self) -> tuple[tuple[Buffer, Buffer], ...]:
        """Pairs of an output and an input that is only ever read at the element being written."""
        if len(self.stages) != 1:
            return ()
        store, read = self.stages[0].store, loads(self.stages[0].store.values)

        def place(element: Expr) -> tuple[Any, ...]:
            return (
                element.indices,
                element.dtype.itemsize,
                element.tensor.shape,
                element.tensor.strides,
            )

        return tuple(
            (target.tensor, element.tensor)
            for target in store.targets
            for element in read
            if place(element) == place(target)
            if all(other is element for other in read if other.tensor == element.tensor)
        )

    def loops(self) -> Body:
        """What it computes, as plain loops."""
        return _nest(self.axes, self._loops())

    def _loops(self) -> Body:
        """What it does for one index of `axes`."""

        def loops(stage: Stage) -> Body:
            body = _nest(stage.axes, (stage.store,))
            return body if stage.when is None else (If(stage.when, body),)

        return (*(statement for stage in self.stages for statement in loops(stage)), *self.body)


@dataclass(frozen=True)
class Pack:
    """Weights in the layout that a schedule wants: at each index of `axes`, `element` of them."""

    axes: Shape
    element: Expr


@dataclass(frozen=True, eq=False)
class Procedure:
    """A scheduled kernel. Its arguments are `buffers`, scratch if it needs any, then `sizes`.

    Where the weights are quantised, `formats` says in words what each of `packs` holds.
    """

    buffers: tuple[Buffer, ...]
    sizes: tuple[Sym, ...]
    body: Body
    packs: dict[Buffer, Pack] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    formats: tuple[str, ...] = ()

    @cached_property
    def text(self) -> str:
        return readable(self.body)

    @cached_property
    def scratch(self) -> dict[Buffer, Size]:
        """Where each scratch buffer ends within a thread's share, in bytes."""
        ends: dict[Buffer, Size] = {}
        end: Size = 0
        for buffer in buffers_in(self.body, "scratch"):
            ends[buffer] = end = end + aligned(buffer.size * buffer.dtype.itemsize)
        return ends

    @property
    def scratch_per_thread(self) -> Size:
        return next(reversed(self.scratch.values()), 0)

    @property
    def scratch_bytes(self) -> Size:
        threaded = any(isinstance(s, For) and s.kind == "parallel" for s in statements(self.body))
        return self.scratch_per_thread * (sizes.THREADS if threaded else 1)


@dataclass(frozen=True)
class Check:
    """A condition on sizes. With `is_limit`, it also fails if earlier arithmetic overflowed."""

    condition: Size
    details: Shape = ()
    is_limit: bool = False


@dataclass(frozen=True)
class ShapeFunction:
    """Takes `buffers` and `sizes`, sets the symbols in `reads`, checks, and returns `results`."""

    buffers: tuple[Buffer, ...]
    sizes: tuple[Sym, ...]
    reads: tuple[tuple[Sym, Expr], ...]
    checks: tuple[Check, ...]
    results: tuple[Sym, ...]


def aligned(count: Size) -> Size:
    return sizes.ceildiv(count, abi.ALIGNMENT) * abi.ALIGNMENT


def extent_of(axes: tuple[Sym, ...]) -> Size:
    return sizes.product(axis.extent for axis in axes)


def unravel_axes(flat: Size, axes: tuple[Sym, ...]) -> dict[Sym, Size]:
    """Each axis's value in iteration `flat` of their nest."""
    return dict(zip(axes, sizes.unravel(flat, [axis.extent for axis in axes])))


def only_moves(element: Expr) -> bool:
    """Whether `element` only copies, perhaps with padding or from pieces. A gather does not."""
    terms = list(walk(element))
    plain = all(
        t.op in (Op.LOAD, Op.GUARD, Op.TEST, Op.CONST) for t in terms if isinstance(t, Expr)
    )
    return plain and element.reads_memory and all(term.op is not Op.DATA for term in terms)


def _nest(axes: tuple[Sym, ...], body: Body) -> Body:
    return (For(axes[0], axes[0].extent, _nest(axes[1:], body)),) if axes else body


def _bytes_moved(body: Body) -> Size | None:
    """The bytes that `body` copies, or None unless it is only copies in loops of known length."""
    total: Size = 0
    for statement in body:
        if isinstance(statement, Store) and all(map(only_moves, statement.values)):
            total += sum(value.dtype.itemsize for value in statement.values)
        elif isinstance(statement, For) and (inner := _bytes_moved(statement.body)) is not None:
            if any(
                t.op is Op.DATA or t.is_axis for t in walk(statement.stop) if isinstance(t, Sym)
            ):
                return None
            total += statement.stop * inner
        else:
            return None
    return total


def reductions(root: Any) -> list[Expr]:
    return [term for term in walk(root, lambda t: isinstance(t, Expr)) if term.op is Op.REDUCE]


def reduction_length(stage: Stage) -> Size:
    """How many terms are combined for each index of the stage."""
    found = reductions(stage.store.values)
    inner = {term: reductions(term.element) for term in found}
    return sizes.total(
        extent_of(term.axes) * sizes.product(extent_of(nested.axes) for nested in inner[term])
        for term in found
        if not any(term in others for others in inner.values())
    )


def buffers_in(body: Body, scope: str) -> list[Buffer]:
    found = (term.tensor for term in walk(terms_of(body)) if term.op is Op.LOAD)
    return [buffer for buffer in dict.fromkeys(found) if buffer.scope == scope]
