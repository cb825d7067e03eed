"""What follows a contraction: the loops that turn a panel's sums into the stage's results."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from pliant.kernels.ir import access, sizes
from pliant.kernels.ir.contraction import Contraction
from pliant.kernels.ir.estimates import estimate
from pliant.kernels.ir.expr import Expr, loads
from pliant.kernels.ir.kernel import Stage, extent_of
from pliant.kernels.ir.loops import BodyBuilder, Buffer, Prefetch, Store, address
from pliant.kernels.ir.sizes import Size, Sym, ceildiv, maximum, minimum
from pliant.kernels.ir.terms import rewrite, substitute
from pliant.kernels.schedule.cpu.operands import CACHE_LINE, Rows
from pliant.kernels.schedule.cpu.stages import emit_store
from pliant.kernels.schedule.form import Index

SQUARE = 8  # The most rows that are transposed at once.


def is_turned(stage: Stage) -> bool:
    """Whether a product's results lie along its rows, as the planes of an image do."""
    product = Contraction.of(stage.product)
    if product is None or len(stage.axes) < 2 or (row := stage.axes[-2]) in product.right.variables:
        return False
    step = access.step(address(stage.store.targets[0]), row)
    return step == 1 and estimate(row.extent) >= SQUARE // 2


class Epilogue:
    """For panels of `width` columns, in vectors of `lanes`. `finished` gives a sum its value."""

    def __init__(
        self, stage: Stage, width: int, lanes: int, finished: Callable[[Expr], Expr]
    ) -> None:
        assert stage.product is not None
        self.store, self.sum, self.finished = stage.store, stage.product, finished
        self.width, self.lanes = width, lanes
        *self.outer, self.column = stage.axes
        self.rest = self.of(self.sum.like(0)).terms()
        self.is_turned = is_turned(stage)

    def of(self, total: Expr) -> Store:
        values = rewrite(self.store.values, replacements={self.sum: self.finished(total)})
        return Store(self.store.targets, values)

    def columns(self, panel: Size) -> Size:
        columns = self.column.extent
        if columns % self.width == 0:
            return self.width
        return minimum(self.width, columns - panel * self.width)

    def prefetch(self, code: BodyBuilder, index: Index, panel: Size) -> None:
        """What one row reads and writes, before the microkernel runs."""
        lines = tuple(
            substitute(element, {**index, self.column: panel * self.width + column})
            for element in loads(self.rest)
            if access.step(address(element), self.column) == 1
            if not element.variables.isdisjoint(self.outer)
            if not any(isinstance(i, Sym) and i.reads_memory for i in element.indices)
            for column in range(0, self.width, CACHE_LINE // element.dtype.itemsize)
        )
        if lines:
            code.emit(Prefetch(lines))

    def of_row(
        self, code: BodyBuilder, index: Index, panel: Size, total: Callable[[Size], Expr]
    ) -> None:
        with code.loop(self.columns(panel), "vectorize", self.lanes) as c:
            emit_store(code, self.of(total(c)), {**index, self.column: panel * self.width + c})

    def of_block(
        self,
        code: BodyBuilder,
        index: Index,
        rows: Rows,
        panel: Size,
        total: Callable[[Size, Size], Expr],
        turned: Buffer,
    ) -> None:
        """Transposes the sums into `turned`, and then stores each column's runs of rows."""
        side = math.gcd(self.width, SQUARE)
        with (
            code.loop(self.width // side) as square,
            code.loop(ceildiv(rows.count, side) * side, "vectorize", side) as r,
        ):
            columns = [square * side + c for c in range(side)]
            code.emit(Store(*zip(*((turned[c, r], total(r, c)) for c in columns))))
        with (
            self.runs(code, rows) as (start, count, row_at),
            code.loop(self.columns(panel)) as c,
            code.loop(count, "vectorize", self.lanes) as r,
        ):
            place = {**index, **row_at(r), self.column: panel * self.width + c}
            emit_store(code, self.of(turned[c, start + r]), place)

    @contextmanager
    def runs(
        self, code: BodyBuilder, rows: Rows, *read: Expr
    ) -> Iterator[tuple[Size, Size, Callable[[Size], Index]]]:
        """A loop over the runs of rows that are evenly spaced in the results and in what is `read`.

        Yields a run's first row, its length, and the index of each row in it.
        """
        first = rows.index(0)
        own = [axis for axis in self.outer if axis in first]
        axes = tuple(own[-access.fusable(own, (self.rest, read)) :])
        skipped = sizes.ravel([first[axis] for axis in axes], [axis.extent for axis in axes])
        length = extent_of(axes)
        with code.loop(ceildiv(skipped + rows.count, length)) as run:
            start = maximum(run * length - skipped, 0)
            count = minimum((run + 1) * length - skipped, rows.count) - start
            at = rows.index(start)
            yield start, count, lambda r: {**at, axes[-1]: at[axes[-1]] + r}
