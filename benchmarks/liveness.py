"""The largest set of tensors that are live at once: what a perfect memory plan would need.

It is worked out from the bytes that a hook sees each kernel read and write, not from the plan.
"""

from __future__ import annotations

import bisect
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.lib.array_utils import byte_bounds

from benchmarks.engines import Array, Feed, Pliant

if TYPE_CHECKING:
    from pliant.vm.io.arguments import HookCall


@dataclass(frozen=True)
class Footprint:
    """The bytes of one view, whose last axis counts the bytes of an element."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    low: int
    high: int

    @staticmethod
    def of(view: Array) -> Footprint:
        axes = [(size, stride) for size, stride in zip(view.shape, view.strides) if stride]
        shape, strides = zip(*axes, (view.itemsize, 1))
        return Footprint(view.ctypes.data, shape, strides, *byte_bounds(view))


class ByteSet:
    """A flag for each byte of the given address ranges, and a count of those that are set."""

    def __init__(self, ranges: Iterable[tuple[int, int]]) -> None:
        merged: list[list[int]] = []
        for low, high in sorted(ranges):
            if merged and low <= merged[-1][1]:
                merged[-1][1] = max(merged[-1][1], high)
            else:
                merged.append([low, high])
        self._starts = [low for low, _ in merged]
        self._flags = [np.zeros(high - low, bool) for low, high in merged]
        self.count = 0

    def mark(self, place: Footprint, value: bool) -> None:
        block = bisect.bisect_right(self._starts, place.low) - 1
        start, flags = self._starts[block], self._flags[block]
        span = flags[place.low - start : place.high - start]
        self.count -= int(np.count_nonzero(span))
        np.ndarray(place.shape, bool, flags.data, place.address - start, place.strides)[...] = value
        self.count += int(np.count_nonzero(span))


def peak_and_live_bytes(engine: Pliant, feed: Feed) -> tuple[int, int]:
    """What a run holds at most, and the most that it must. A byte is live from its write to its
    last read. Inputs, outputs, constants and scratch do not count as live."""
    calls: list[tuple[list[Footprint], list[Footprint]]] = []

    def record(call: HookCall) -> None:
        def places(role: str) -> list[Footprint]:
            views = (view for arg, view in call.arguments if arg.role in (role, "inout"))
            return [Footprint.of(v) for v in views if isinstance(v, np.ndarray) and v.size]

        if call.when == "after":
            calls.append((places("input"), places("output")))

    outputs = engine.vm.run(feed, hook=record)
    constants = (constant.data for constant in engine.executable._program.constants)
    others = [byte_bounds(array) for array in (*feed.values(), *outputs.values(), *constants)]
    lows, highs = np.array(others).T

    def intermediate(places: list[Footprint]) -> list[Footprint]:
        return [p for p in places if not ((lows <= p.low) & (p.low < highs)).any()]

    calls = [(intermediate(reads), intermediate(writes)) for reads, writes in calls]
    live = ByteSet((p.low, p.high) for reads, writes in calls for p in (*reads, *writes))
    most = 0
    for reads, writes in reversed(calls):
        for place in *reads, *writes:
            live.mark(place, True)
        most = max(most, live.count)
        for place in writes:
            live.mark(place, False)
        for place in reads:
            live.mark(place, True)
    return engine.vm.profile(feed).peak_bytes, most
