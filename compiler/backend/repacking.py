"""Finds how to make one level's packed weights from another's, so that a file holds them once.

Levels pack the same columns, but into panels of other widths, and perhaps for another instruction.
A few readings of each shape are tried, and one counts only if it gives the very same bytes.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pliant.kernels.base.dtypes import F16, F32, Array, DType, bits_type
from pliant.kernels.ir import sizes
from pliant.kernels.ir.evaluate import evaluate
from pliant.kernels.ir.expr import Expr, guard, scalar
from pliant.kernels.ir.kernel import Procedure
from pliant.kernels.ir.loops import BodyBuilder, Buffer
from pliant.kernels.ir.sizes import Size

_CHECKED_AT_ONCE = 1 << 20  # Elements.


class _Panels(NamedTuple):
    """A packed array's shape. A column has `group` elements side by side in each of its `lines`."""

    batch: int
    panels: int
    taps: int
    lines: int
    width: int
    group: int


@dataclass(frozen=True)
class Repacking:
    """Elements hold fields of `bits` bits, as in `WeightFormat`, whose sign may be `flipped`."""

    old: _Panels
    new: _Panels
    old_type: DType
    new_type: DType
    bits: int
    flipped: int = 0

    @property
    def run(self) -> int:
        """How many columns lie side by side in both."""
        return math.gcd(self.old.width, self.new.width)

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the result, with one axis for all its panels and two for a panel's columns."""
        batch, panels, taps, lines, width, group = self.new
        return batch * panels, taps, lines, width // self.run, self.run, group

    def procedure(self) -> Procedure:
        """It takes the stored array and then the one to fill."""
        source, result = self._source(), Buffer("packed", self.new_type, self.shape)
        code, (panels, *outer, run, group) = BodyBuilder(), self.shape
        with code.loop(panels, "parallel") as panel, code.loops(outer) as index:
            with code.loop(run, "vectorize", run) as lane:
                for slot in range(group):
                    place = (panel, *index, lane, slot)
                    code.set(result[place], self._element(*place))
        return Procedure((source, result), (), code.finish())

    def makes(self, result: Array, source: Array) -> bool:
        wanted, given = result.view(self.new_type).reshape(self.shape), source.view(self.old_type)
        given, step = given.reshape(self.old), max(1, _CHECKED_AT_ONCE // wanted[0].size)
        # One panel alone comes first, since most guesses fail there.
        for first, stop in itertools.pairwise([0, *range(1, len(wanted), step), len(wanted)]):
            axes = [sizes.axis(f"i{n}", size) for n, size in enumerate(wanted[first:stop].shape)]
            made = evaluate(self._element(first + axes[0], *axes[1:]), axes, lambda _: given)
            bits = bits_type(self.new_type)
            if not np.array_equal(made.view(bits), wanted[first:stop].view(bits)):
                return False
        return True

    def _source(self) -> Buffer:
        return Buffer("stored", self.old_type, self.old)

    def _element(
        self, panel: Size, tap: Size, line: Size, run: Size, lane: Size, slot: Size
    ) -> Expr:
        old, new, runs = self.old, self.new, self.old.width // self.run
        batch, panel = panel // new.panels, panel % new.panels
        # Columns past the old ones are padding, as the last of those is.
        run = sizes.minimum(panel * (new.width // self.run) + run, old.panels * runs - 1)
        column = run % runs * self.run + lane
        old_planes = 8 * self.old_type.itemsize // self.bits
        new_planes = 1 if self.old_type == F16 else 8 * self.new_type.itemsize // self.bits

        def field(plane: int) -> Expr:
            k = (line * new_planes + plane) * new.group + slot
            row, place = k // old.group, k % old.group
            old_line, old_plane = row // old_planes, row % old_planes
            stored = self._source()[batch, run // runs, tap, old_line, column, place]
            if old_planes > 1:
                shift = scalar(old_plane * self.bits, stored.dtype)
                stored = (stored >> shift) & (1 << self.bits) - 1
            value = guard(old_line < old.lines, stored, 0).cast(self.new_type)
            value = value ^ self.flipped if self.flipped else value
            return value << plane * self.bits if plane else value

        return sum(map(field, range(1, new_planes)), field(0))


def find_repacking(result: Array, source: Array) -> Repacking | None:
    return next((way for way in _guesses(result, source) if way.makes(result, source)), None)


def _guesses(result: Array, source: Array) -> Iterator[Repacking]:
    widens = (source.dtype, result.dtype) == (F16, F32)
    types = (F16, F32) if widens else (bits_type(source.dtype), bits_type(result.dtype))
    old_size, new_size = source.itemsize, source.itemsize if widens else result.itemsize
    fields = [(8 * old_size, 0)] * (old_size == new_size)
    if source.dtype.kind in "iu" and result.dtype.kind in "iu":
        fields += [(8, 0x80), *([(8, 0), (4, 0), (2, 0)] * (old_size != new_size))]
    for old, new in itertools.product(_readings(source.shape), _readings(result.shape)):
        columns = old.panels * old.width - new.panels * new.width
        depth = old.lines * old.group * old_size - new.lines * new.group * new_size
        are_alike = (old.batch, old.taps) == (new.batch, new.taps)
        if are_alike and abs(columns) < max(old.width, new.width) and abs(depth) < 4:
            yield from (Repacking(old, new, *types, *field) for field in fields)


def _readings(shape: Sequence[int]) -> list[_Panels]:
    """Any axes may be the batch, and a layout need have no taps or groups."""
    found = []
    for *outer, width, group in (shape, (*shape, 1)) if len(shape) > 2 else ():
        for at, panels in enumerate(outer):
            batch, rest = math.prod(outer[:at]), math.prod(outer[at + 1 :])
            for taps in (1, *outer[at + 1 : at + 2]):
                found.append(_Panels(batch, panels, taps, rest // taps, width, group))
    return [p for p in dict.fromkeys(found) if p.group <= 4 and p.width % 4 == 0]
