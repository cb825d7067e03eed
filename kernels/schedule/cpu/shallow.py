"""Products whose sums are so short that calling the microkernel would cost much of their time.

Each tile is one store of the kernel's own, so its sums stay in registers through the epilogue.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from functools import partial

from pliant.kernels.base.dtypes import FLOATS, I32
from pliant.kernels.ir import access, sizes
from pliant.kernels.ir.expr import Expr, holds, loads, reduction
from pliant.kernels.ir.kernel import only_moves
from pliant.kernels.ir.loops import BodyBuilder, Store, address, merged
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Shape, Size, ceildiv, minimum
from pliant.kernels.ir.terms import free_variables, substitute
from pliant.kernels.schedule.cpu.epilogues import Epilogue
from pliant.kernels.schedule.cpu.operands import Operands, Rows
from pliant.kernels.schedule.form import Index

_DEEPEST = 128
_MOST_TAPS = 9
_TURNED_COLUMNS = 4
_FURTHEST_PIXEL = 4


class ShallowProduct:
    def __init__(self, operands: Operands, epilogue: Epilogue) -> None:
        self.operands, self.epilogue = operands, epilogue
        self.contraction, self.height = operands.contraction, operands.tile.rows

    def panels(self, rows: Rows, first: Size, count: Size) -> Size:
        """How many of the `count` panels from `first` on it takes. The microkernel has the rest."""
        if not self._applies():
            return 0
        operands, is_tall = self.operands, rows.count >= 2 * self.height
        if self.epilogue.is_turned:
            return count * is_tall
        if self.contraction.taps:
            is_tall *= operands.stage.axes[-2].extent >= 4 * self.height
        whole = operands.column.extent // operands.width  # Masks would take up registers.
        return sizes.opaque(sizes.maximum(minimum(count, whole - first), 0) * is_tall)

    def _applies(self) -> bool:
        operands, left = self.operands, self.contraction.left
        if not only_moves(left) or operands.packed.dtype != left.dtype or left.dtype not in FLOATS:
            return False
        if sizes.bounds(operands.taps * operands.depth)[1] > min(_DEEPEST, operands.tile.depth):
            return False
        if self.epilogue.is_turned:
            steps = (access.step(address(pixel), operands.stage.axes[-2]) for pixel in loads(left))
            return all(step in range(1, _FURTHEST_PIXEL) for step in steps)
        if (padded := self.contraction.padded_load()) is None or not operands.reads_left_in_place():
            return False
        if not self.contraction.taps:
            return left.op is Op.LOAD
        *rows, _ = operands.stage.axes
        is_small = sizes.bounds(operands.taps)[1] <= _MOST_TAPS and operands.is_packed
        along = rows[-1:] if is_small and not operands.batch else []
        return any(axis not in free_variables(padded[0]) for axis in along)

    def emit(self, code: BodyBuilder, index: Index, rows: Rows, panel: Size, at: Shape) -> None:
        """`at` is the panel's place among the packed ones."""
        operands, contraction, left = self.operands, self.contraction, self.contraction.left
        tap = sizes.ravel(contraction.taps, [axis.extent for axis in contraction.taps])

        def store(left: Expr, row: Index, c: Size) -> Store:
            right = operands.packed[*at, tap, contraction.depth, c, 0]
            right = contraction.right if operands.reads_right_in_place() else right
            total = reduction(Op.ADD, (*contraction.taps, contraction.depth), left * right)
            place = {**index, **row, operands.column: panel * operands.width + c}
            return Store(*substitute(self.epilogue.of(total).terms(), place))

        if self.epilogue.is_turned:
            self._turned(code, rows, panel, partial(store, left))
        elif not contraction.taps:
            self._tiles(code, rows.count, rows.index, partial(store, left))
        else:
            self._by_image_rows(code, index, rows, store)

    def _tiles(
        self,
        code: BodyBuilder,
        count: Size,
        row_at: Callable[[Size], Index],
        store: Callable[[Index, Size], Store],
    ) -> None:
        """The last tile may repeat a row."""
        width = self.operands.width
        lanes = width & -width  # LLVM handles only powers of two well.
        with code.loop(ceildiv(count, self.height)) as t, code.loop(lanes, "vectorize", lanes) as c:
            own = (minimum(t * self.height + r, count - 1) for r in range(self.height))
            places = itertools.product(map(row_at, own), range(0, width, lanes))
            code.emit(merged(store(row, c + more) for row, more in places))

    def _by_image_rows(
        self,
        code: BodyBuilder,
        index: Index,
        rows: Rows,
        store: Callable[[Expr, Index, Size], Store],
    ) -> None:
        """Along a row of an image, a window is in the padding throughout or not at all."""
        contraction = self.contraction
        padded = contraction.padded_load()
        assert padded is not None
        taps = reduction(Op.MIN, contraction.taps, holds(padded[0]).cast(I32))
        with self.epilogue.runs(code, rows, contraction.left) as (_, count, row_at):
            with code.when(substitute(taps, {**index, **row_at(0)}) > 0):
                self._tiles(code, count, row_at, partial(store, padded[1]))
            with code.otherwise(), code.loop(count) as r:
                with code.loop(self.operands.width, "vectorize", self.operands.lanes) as c:
                    code.emit(store(contraction.left, row_at(r), c))

    def _turned(
        self, code: BodyBuilder, rows: Rows, panel: Size, store: Callable[[Index, Size], Store]
    ) -> None:
        """Vectors run along the rows, and the last tile may repeat a column."""
        columns = self.epilogue.columns(panel)
        with (
            self.epilogue.runs(code, rows, self.contraction.left) as (_, count, row_at),
            code.loop(ceildiv(columns, _TURNED_COLUMNS)) as t,
            code.loop(count, "vectorize", 2 * self.operands.lanes) as r,
        ):
            own = (t * _TURNED_COLUMNS + c for c in range(_TURNED_COLUMNS))
            code.emit(merged(store(row_at(r), minimum(c, columns - 1)) for c in own))
