"""Running each kernel on the reference's own tensors, so that errors do not pile up."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

import numpy as np

import pliant
from pliant._cli import hooks
from pliant._cli.checks.judge import Judge
from pliant._cli.values import Feed, Value
from pliant.kernels.base.dtypes import FLOATS, STRING
from pliant.vm.io.arguments import HookCall
from pliant.vm.program.program import PackedFunction


@dataclass(frozen=True)
class Result:
    """A tensor as Pliant computed it, when it had been given the reference's `shared` tensors."""

    name: str
    value: Value
    kernel: PackedFunction | None
    shared: tuple[str, ...]


def results(vm: pliant.VirtualMachine, feed: Feed, judge: Judge) -> list[Result]:
    """Each tensor that can be seen, with producers before their readers."""
    writes = Counter[str]()

    def count(call: HookCall) -> None:
        if call.when == "after":
            writes.update(name for name, _ in hooks.tensors(call, hooks.WRITTEN))

    vm.run(feed, hook=count)
    hook = _Substitution({name: judge.tensors[name] for name in judge.graph.producers}, writes)
    outputs = vm.run(feed, hook=hook)
    # A kernel's own result comes first, since an output that it wrote has been replaced.
    values = outputs | hook.values
    return [
        Result(name, values[name], hook.writers.get(name), hook.shared_at(name))
        for name in judge.graph.producers
        if name in values
    ]


class _Substitution(hooks.Recorder):
    """Records each result, and then puts the reference's in its place.

    A tensor that is written in several goes is replaced after the last, which `writes` counts to.
    """

    def __init__(self, theirs: Feed, writes: Counter[str]) -> None:
        super().__init__(theirs)
        self._theirs, self._writes_left = theirs, writes
        self._replaced: list[str] = []
        self._replaced_before: dict[str, int] = {}

    def shared_at(self, name: str) -> tuple[str, ...]:
        return tuple(self._replaced[: self._replaced_before.get(name)])

    def __call__(self, call: HookCall) -> None:
        super().__call__(call)
        if call.when == "before":
            return
        before = len(self._replaced)
        for position, (argument, ours) in enumerate(call.arguments):
            if argument.role not in hooks.WRITTEN or not isinstance(ours, np.ndarray):
                continue
            name, theirs = argument.name, self._theirs.get(argument.name)
            self._replaced_before[name] = before
            self._writes_left[name] -= 1
            if self._writes_left[name] or not isinstance(theirs, np.ndarray):
                continue
            fits = ours.dtype == theirs.dtype != STRING or {ours.dtype, theirs.dtype} <= FLOATS
            if fits and ours.shape == theirs.shape and call._overwrite:
                call._overwrite(position, theirs)
                self._replaced.append(name)
