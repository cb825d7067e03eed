"""Where a run's time and memory went."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import field

from pliant.kernels.base.record import Record
from pliant.vm.encoder import EncodedProgram
from pliant.vm.io.arguments import bytes_touched, evaluate_polynomial
from pliant.vm.program.bytecode import Opcode
from pliant.vm.program.program import PackedFunction, Program


class Event(Record):
    """One packed call, or with no `function` a device copy. `start` is seconds into the run."""

    function: PackedFunction | None
    start: float
    seconds: float
    flops: int
    bytes: int


class Calls(Record):
    """The totals for one packed function. `bytes` is the size of its inputs and outputs."""

    function: PackedFunction
    count: int
    seconds: float
    flops: int
    bytes: int


class Profile(Record):
    """`calls` has an entry for each packed function that ran, in the order of their first calls."""

    seconds: float
    peak_bytes: int
    copied_bytes: int
    device_copies: int
    calls: tuple[Calls, ...] = field(repr=False)
    events: tuple[Event, ...] = field(repr=False)


def read_log(
    program: Program,
    code: EncodedProgram,
    log: Sequence[int],
    began: int,
    ended: int,
    peak_bytes: int,
    device_times: Sequence[tuple[int, int]] = (),
) -> Profile:
    """Makes a profile from the native loop's log.

    A timed instruction logs its offset, its operands and the time before it runs, and an offset and
    the time after. For work on a device those only say when it was queued, so `device_times` gives
    how long each piece of it waited and ran.
    """
    on_device = iter(device_times)
    events: list[Event] = []
    by_row: dict[int, list[Event]] = {}
    costs: dict[tuple[int, ...], tuple[int, int, int]] = {}  # Loops repeat the same few calls.
    copied_bytes = position = 0
    while position < len(log):
        instruction = code.sources[log[position]]
        end = position + len(instruction.operands) + 4
        _, *words, start, _, stop = log[position:end]
        position = end
        is_copy = instruction.opcode == Opcode.DEVICE_COPY
        wait, length = 0, stop - start
        if is_copy or program.packed_functions[instruction.immediate].device != "cpu":
            wait, length = next(on_device)
        times = (start + wait - began) / 1e9, length / 1e9
        if is_copy:
            events.append(Event(None, *times, 0, words[2]))
            continue
        row = program.packed_functions[instruction.immediate]
        key = (row.index, *words)
        if key not in costs:
            touched = bytes_touched(row, words)
            costs[key] = (
                evaluate_polynomial(row.flops, words),
                touched,
                evaluate_polynomial(row.copied_bytes, words),
            )
        flops, touched, copied = costs[key]
        copied_bytes += copied
        events.append(Event(row, *times, flops, touched))
        by_row.setdefault(row.index, []).append(events[-1])
    calls = tuple(_total(program.packed_functions[index], own) for index, own in by_row.items())
    device_copies = sum(event.function is None for event in events)
    seconds = (ended - began) / 1e9
    return Profile(seconds, peak_bytes, copied_bytes, device_copies, calls, tuple(events))


def _total(row: PackedFunction, events: Sequence[Event]) -> Calls:
    return Calls(
        row,
        count=len(events),
        seconds=sum(event.seconds for event in events),
        flops=sum(event.flops for event in events),
        bytes=sum(event.bytes for event in events),
    )
