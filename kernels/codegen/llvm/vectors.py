"""Loads and stores of vectors whose elements lie close together. A mask of None is all on."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

from pliant.kernels.base.llvm_builder import I32, I64, VOID, Type, Value
from pliant.kernels.base.target import Cpu


def load(pointer: Value, mask: Value | None, fill: Value, cpu: Cpu) -> Value:
    """Neighbouring elements, with `fill` in the lanes that are off."""
    f, kind = pointer.function, fill.type
    if mask is None:
        return f.load(kind, pointer)
    result = f.variable(fill)
    for is_whole in _cases(mask, kind, cpu):
        name = f"llvm.masked.load.{kind.suffix}.p0"
        masked = pointer, alignment(fill), mask, fill
        result.set(f.load(kind, pointer) if is_whole else f.call(kind, name, *masked))
    return result.get()


def load_picked(
    pointer: Value, offsets: Sequence[int], mask: Value | None, fill: Value, cpu: Cpu
) -> Value:
    """Lane i gets element `offsets[i]`. They differ, and `fill`'s lanes do not."""
    low, kind = min(offsets), fill.type
    picks = [offset - low for offset in offsets]
    if picks == [*range(kind.lanes)]:
        return load(pointer.at(low, kind.vector(1)), mask, fill, cpu)
    f, count, start = pointer.function, max(picks) + 1, pointer.at(low, kind.vector(1))
    if mask is None and count > kind.lanes:
        return _from_whole_vectors(start, picks, fill)
    if mask is None:
        span = f.load(kind.vector(count), start)
        return span.shuffle(span, picks)
    count = -(-count // kind.lanes) * kind.lanes
    span = load(start, _spread(mask, picks, count), fill.lane(0).splat(count), cpu)
    picked = span.shuffle(span, picks)
    return picked if len(set(picks)) == len(picks) else mask.select(picked, fill)


def _from_whole_vectors(start: Value, picks: Sequence[int], result: Value) -> Value:
    """The last load overlaps the one before, so as to end on the last element that is picked."""
    kind, lanes = result.type, result.type.lanes
    last = max(picks) + 1 - lanes
    for first in (*range(0, last, lanes), last):
        part = start.function.load(kind, start.at(first, kind.vector(1)))
        taken = [lanes + p - first if 0 <= p - first < lanes else i for i, p in enumerate(picks)]
        result = result.shuffle(part, taken)
    return result


def _spread(mask: Value, picks: Sequence[int], count: int) -> Value:
    """For each of `count` elements, whether a lane that picks it is on."""
    lanes = len(picks)
    takers = [[lane for lane, pick in enumerate(picks) if pick == place] for place in range(count)]
    wide = mask.convert("sext", I32.vector(lanes))  # LLVM shuffles single bits slowly.
    rounds = (
        wide.shuffle(wide.like(0), [own[turn] if turn < len(own) else lanes for own in takers])
        for turn in range(max(map(len, takers)))
    )
    return functools.reduce(Value.__or__, rounds) < 0


def store(value: Value, pointer: Value, mask: Value | None, cpu: Cpu) -> None:
    f = value.function
    if mask is None:
        f.store(value, pointer)
        return
    for is_whole in _cases(mask, value.type, cpu):
        if is_whole:
            f.store(value, pointer)
        else:
            name = f"llvm.masked.store.{value.type.suffix}.p0"
            f.call(VOID, name, value, pointer, alignment(value), store_mask(value, mask, cpu))


def store_mask(value: Value, mask: Value, cpu: Cpu) -> Value:
    """The mask, made opaque: LLVM 22 miscompiles a narrowing store with one lane plainly on."""
    if value.type.is_float or cpu.lanes < 16 or mask.type.lanes > 64:
        return mask
    bits = lane_bits(mask)
    hidden = value.function.emit(I64, f'call i64 asm "", "=r,0"({bits.convert("zext", I64)})')
    return hidden.convert("trunc", bits.type).convert("bitcast", mask.type)


def _cases(mask: Value, kind: Type, cpu: Cpu) -> Iterator[bool]:
    """Without an instruction for masks each lane takes a branch, so whole vectors go round that."""
    if cpu.masks(kind.bits // 8):
        return iter([False])
    return mask.function.branch(lane_bits(mask).eq(-1))


def lane_bits(mask: Value) -> Value:
    return mask.convert("bitcast", Type(f"i{mask.type.lanes}"))


def alignment(vector: Value) -> Value:
    return vector.function.constant(I32, vector.type.bits // 8)
