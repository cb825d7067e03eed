"""Builds a model with given schedules, checks its results and times it. It runs in the worker."""

from __future__ import annotations

import functools
import json
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

import numpy as np

from pliant.compiler.backend.machine_code import MachineCode
from pliant.compiler.backend.program import write_program
from pliant.compiler.frontends.onnx import import_model
from pliant.compiler.ir.graph import Module
from pliant.compiler.ir.lowered import ScheduledKernel
from pliant.compiler.options import Options
from pliant.compiler.passes.pack_weights import pack_weights
from pliant.compiler.passes.scheduling import scheduled, with_schedules, workloads_of
from pliant.compiler.pipeline import MEMORY_PASSES, lower_and_schedule, run_passes
from pliant.compiler.targets import parse_target
from pliant.kernels.base.dtypes import Array
from pliant.kernels.base.errors import ScheduleError
from pliant.kernels.schedule.databases.database import Record
from pliant.kernels.schedule.trace import TraceStep
from pliant.vm.debug.comparison import relative_error
from pliant.vm.levels import VerifiedProgram
from pliant.vm.machine import VirtualMachine
from pliant.vm.replay import Replay

Variant: TypeAlias = Mapping[str, list[TraceStep]]  # A trace for each workload.
Timing: TypeAlias = dict[str, Array]  # For each workload and for WHOLE, seconds by set of inputs.
WHOLE = "the whole model"
_TOLERANCE = 1e-3  # Of an output's largest value.
_RUNS_PER_ROUND = 3


@dataclass(frozen=True)
class Job:
    """What to compile and how to run it, in a form that can be sent to another process."""

    model: object
    feeds: Sequence[Mapping[str, Any]]
    threads: int | None
    target: object
    shapes: Mapping[str, Any] | None
    max_function_args: int | None
    quantize: str | None = None
    state: Mapping[str, str] | str | None = None
    last: frozenset[str] = frozenset()

    @property
    def options(self) -> Options:
        options = Options(parse_target(self.target), self.max_function_args)
        return replace(options, quantize=self.quantize, state=self.state, last=self.last)

    def lower(self) -> Module:
        module = import_model(self.model, self.shapes, state=self.state, last=self.last)
        return lower_and_schedule(module, self.options)[0]


class Bench:
    """Builds and times variants of one model. Only the kernels that differ are compiled again."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.module = job.lower()
        self.workloads = {str(w): w for w in workloads_of(self.module, job.options)}
        self.packed: WeakValueDictionary[Any, Array] = WeakValueDictionary()
        room = 4 * len(self.workloads) + 64
        self.scheduled = functools.lru_cache(room)(self._scheduled)
        self.code = MachineCode(job.options.target)
        self.machine = functools.lru_cache(4)(self._machine)
        self.expected = self._results(vm := self._build({}))
        self._default = vm  # It keeps the default's packed weights alive, for others to share.

    def measure(self, variants: Sequence[Variant], rounds: int, seconds: float) -> list[Timing]:
        """Time them in alternation, so that a change in the machine's load hits them all."""
        machines = [self.machine(json.dumps(variant, sort_keys=True)) for variant in variants]
        samples = [[defaultdict[str, list[float]](list) for _ in self.job.feeds] for _ in variants]
        end = time.perf_counter() + seconds
        while rounds > 0 or time.perf_counter() < end:
            for number, feed in enumerate(self.job.feeds):
                for vm, own in zip(machines, samples):
                    for key, value in _best_times(vm, feed, seconds / 20).items():
                        own[number][key].append(value)
            rounds -= 1
        keys = [*self.workloads, WHOLE]
        # Noise only adds time, but the very best round is luck.
        return [
            {key: np.array([np.quantile(f.get(key, 0.0), 0.25) for f in own]) for key in keys}
            for own in samples
        ]

    def _machine(self, variant: str) -> Replay:
        vm = self._build(json.loads(variant))
        for results, expected in zip(self._results(vm), self.expected):
            for name, value in results.items():
                if (error := relative_error(value, expected[name])) > _TOLERANCE:
                    raise ScheduleError(f"output {name!r} is off by {error:.2g} of its range")
        return vm

    def _results(self, vm: Replay) -> list[dict[str, Any]]:
        return [vm.run(feed) for feed in self.job.feeds]

    def _build(self, variant: Variant) -> Replay:
        kernels = {
            workload.kernel: self.scheduled(key, json.dumps(variant.get(key, [["default"]])))
            for key, workload in self.workloads.items()
        }
        options = self.job.options
        packed = pack_weights(with_schedules(self.module, kernels), options, self.packed)
        if len(self.code) > 16 * len(self.workloads) + 256:  # Most are of variants that have lost.
            self.code = MachineCode(options.target)
        with self.code:
            program = write_program(run_passes(packed, MEMORY_PASSES, options), options, self.code)
        return Replay(VirtualMachine(VerifiedProgram(program), self.job.threads, seed=0))

    def _scheduled(self, key: str, trace: str) -> ScheduledKernel:
        return scheduled(self.workloads[key], Record(key, "", json.loads(trace)))


def _best_times(vm: Replay, feed: Mapping[str, Any], patience: float) -> dict[str, float]:
    """The best of a few runs, since the first finds the caches as another variant left them."""
    best: dict[str, float] = {}
    for _ in range(_RUNS_PER_ROUND):
        profile = vm.profile(feed)
        seconds = defaultdict(float, {WHOLE: profile.seconds})
        for calls in profile.calls:
            seconds[calls.function.workload] += calls.seconds
        best = {key: min(value, best.get(key, value)) for key, value in seconds.items()}
        if profile.seconds > max(patience, 0.05):  # So long a run has replaced the caches anyway.
            break
    return best
