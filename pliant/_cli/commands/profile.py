"""show the time, GFLOP/s and GB/s of each kernel"""

from __future__ import annotations

import argparse
import json
import time
from collections.abc import Sequence
from pathlib import Path

import pliant
from pliant._cli import cases, files, models, options
from pliant._cli.text import counted, duration, print_json, say, size, table
from pliant.vm.debug.profile import Calls, Profile
from pliant.vm.replay import Replay

_MOST_RUNS = 15


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--trace", type=Path, metavar="FILE.json", help="write a trace for Perfetto")
    add("--top", type=options.positive, default=20, metavar="N", help="rows to show (default: 20)")
    add("--merge", action="store_true", help="add up the kernels that share their code")
    add("--json", action="store_true", help="print every row, for a program to read")
    options.add_threads(parser)
    cases.add_arguments(parser)
    models.add_arguments(parser)


def main(args: argparse.Namespace) -> int:
    files.require_writable(args.trace, args)
    executable = models.executable(args)
    vm = Replay(pliant.VirtualMachine(executable, args.threads))
    chosen = cases.collect(args, vm.inputs, vm.run, only_one_for="--trace" if args.trace else "")
    documents = []
    for case in chosen:
        profile = _typical_run(vm, case)
        if args.trace:
            args.trace.write_text(json.dumps(_trace(profile)))
        if args.json:
            documents.append(_document(case.label, profile))
        else:
            say(f"{case.label}, on {counted(vm.threads, 'thread')}", "bold")
            _print(profile, args.top, args.merge)
    if args.json:
        print_json({"threads": vm.threads, "cases": documents})
    elif args.trace:
        say(f"Wrote {args.trace}, which opens at https://ui.perfetto.dev")
    return 0


def _typical_run(vm: Replay, case: cases.Case) -> Profile:
    """The median of a second's runs, after one that brings the weights into memory."""
    with case.explaining_errors():
        vm.profile(case.feed)
    profiles: list[Profile] = []
    end = time.monotonic() + 1
    while not profiles or (len(profiles) < _MOST_RUNS and time.monotonic() < end):
        profiles.append(vm.profile(case.feed))
    return sorted(profiles, key=lambda profile: profile.seconds)[(len(profiles) - 1) // 2]


def _print(profile: Profile, top: int, merge: bool) -> None:
    groups: dict[object, list[Calls]] = {}
    for calls in profile.calls:
        key = calls.function.symbol if merge else calls.function.index
        groups.setdefault(key, []).append(calls)
    ranked = sorted(groups.values(), key=_seconds, reverse=True)
    headers = [">#", "kernel and nodes", ">calls", ">ms", ">%", ">GFLOP/s", ">GB/s"]
    table(headers, [_row(group, profile.seconds) for group in ranked[:top]])
    if rest := ranked[top:]:
        seconds = sum(map(_seconds, rest))
        say(f"... and {len(rest)} more, which take {duration(seconds)}. --top shows them.")
    for group in ranked[:top]:
        for note in group[0].function.notes:
            say(f"#{group[0].function.index}: {note}")
    kernels = [calls for calls in profile.calls if calls.function.kind != "shape_func"]
    launches = counted(sum(calls.count for calls in kernels), "kernel call")
    outside = 1 - _seconds(kernels) / profile.seconds
    say(f"{duration(profile.seconds)} for {launches}, with {outside:.1%} spent outside them.")
    copies = f", {profile.device_copies} device copies" if profile.device_copies else ""
    say(f"{size(profile.peak_bytes)} held at once, {size(profile.copied_bytes)} copied{copies}.")


def _seconds(group: Sequence[Calls]) -> float:
    return sum(calls.seconds for calls in group)


def _row(group: Sequence[Calls], whole: float) -> list[str]:
    function, seconds = group[0].function, _seconds(group)
    nodes = [node for calls in group for node in calls.function.nodes]
    more = f" +{len(nodes) - 1}" if len(nodes) > 1 else ""
    totals = sum(calls.flops for calls in group), sum(calls.bytes for calls in group)
    return [
        str(function.index),
        f"{function.name}\n{nodes[0]}{more}" if nodes else function.name,
        f"{sum(calls.count for calls in group):,}",
        f"{seconds * 1e3:.3f}",
        f"{100 * seconds / whole:.1f}",
        *(f"{total / seconds / 1e9:.1f}" if total and seconds else "-" for total in totals),
    ]


def _document(label: str, profile: Profile) -> object:
    return {
        "case": label,
        "seconds": profile.seconds,
        "peak_bytes": profile.peak_bytes,
        "copied_bytes": profile.copied_bytes,
        "device_copies": profile.device_copies,
        "calls": [
            {
                "index": calls.function.index,
                "name": calls.function.name,
                "kind": calls.function.kind,
                "nodes": calls.function.nodes,
                "notes": calls.function.notes,
                "count": calls.count,
                "seconds": calls.seconds,
                "flops": calls.flops,
                "bytes": calls.bytes,
            }
            for calls in profile.calls
        ],
    }


def _trace(profile: Profile) -> object:
    """Chrome's trace event format: complete events, timed in microseconds."""

    def span(name: str, kind: str, start: float, seconds: float, **details: object) -> object:
        times = {"ts": start * 1e6, "dur": seconds * 1e6}
        return {"name": name, "cat": kind, "ph": "X", "pid": 1, "tid": 1, **times, "args": details}

    spans = [span("run", "run", 0, profile.seconds)]
    for event in profile.events:
        times, work = (event.start, event.seconds), {"flops": event.flops, "bytes": event.bytes}
        if row := event.function:
            spans.append(span(row.name, row.kind, *times, index=row.index, nodes=row.nodes, **work))
        else:
            spans.append(span("device_copy", "device_copy", *times, **work))
    return {"traceEvents": spans}
