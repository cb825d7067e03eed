"""Loads and stores that step across rows, done as whole rows that are transposed in registers."""

from __future__ import annotations

from collections.abc import Sequence

from pliant.kernels.base.dtypes import BOOL
from pliant.kernels.base.llvm_builder import Value
from pliant.kernels.base.llvm_types import memory_type
from pliant.kernels.codegen.llvm.expressions import ExpressionEmitter
from pliant.kernels.ir import access, sizes
from pliant.kernels.ir.expr import Expr, Tensor
from pliant.kernels.ir.loops import address
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size
from pliant.kernels.ir.terms import substitute, walk


def load_squares(emitter: ExpressionEmitter, values: Sequence[Expr]) -> None:
    """Loads ahead each run of neighbouring elements that is as long as a vector is wide."""
    lane, width = emitter.lane, emitter.width
    if lane is None or emitter.mask is not None or len(values) < width or width & (width - 1):
        return
    runs: dict[tuple[Tensor, Size], dict[int, Expr]] = {}
    for element in walk(tuple(values), lambda term: term.op not in (Op.GUARD, Op.REDUCE)):
        if element.op is Op.LOAD and element.dtype != BOOL and emitter.varies(address(element)):
            if access.step(place := address(element), lane) != 1:
                offset = sizes.monomials_of(place).get((), 0)
                runs.setdefault((element.tensor, place - offset), {})[offset] = element
    for run in runs.values():
        for start in range(min(run), min(run) + len(run), width):
            if all(start + offset in run for offset in range(width)):
                first = run[start]
                kind = memory_type(first.dtype).vector(width)
                places = (substitute(address(first), {lane: row}) for row in range(width))
                rows = [emitter.f.load(kind, emitter.pointer(first, place)) for place in places]
                for offset, column in enumerate(_transposed(rows), start):
                    emitter.known[run[offset]] = column


def store_interleaved(
    emitter: ExpressionEmitter, targets: Sequence[Expr], values: Sequence[Value]
) -> bool:
    """If the targets take turns through one run of memory, as RGB does, one store fills it."""
    lane, width, count, first = emitter.lane, emitter.width, len(targets), targets[0]
    if lane is None or emitter.mask is not None or count < 2 or first.dtype == BOOL:
        return False
    places = [(target.tensor, address(target) - turn) for turn, target in enumerate(targets)]
    if len(set(places)) > 1 or access.step(address(first), lane) != count:
        return False
    whole = emitter.f.constant(values[0].type.vector(count * width), 0)
    for turn, value in enumerate(value.splat(width) for value in values):
        spread = value.shuffle(value, [i // count for i in range(count * width)])
        picks = [i + count * width * (i % count == turn) for i in range(count * width)]
        whole = whole.shuffle(spread, picks)
    emitter.f.store(whole, emitter.pointer(first, substitute(address(first), {lane: 0})))
    return True


def _transposed(rows: list[Value]) -> list[Value]:
    """Each round swaps one bit of an element's row with that bit of its lane."""
    width = len(rows)
    for bit in (1 << power for power in range(width.bit_length() - 1)):
        low = [width + lane - bit if lane & bit else lane for lane in range(width)]
        for row in (row for row in range(width) if not row & bit):
            a, b = rows[row], rows[row + bit]
            rows[row], rows[row + bit] = a.shuffle(b, low), a.shuffle(b, [i + bit for i in low])
    return rows
