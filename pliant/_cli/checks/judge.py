"""Whether a difference is rounding, the reference's own error, or a fault."""

from __future__ import annotations

import contextlib
import enum
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
from onnx import NodeProto

from pliant._cli.checks import opinions
from pliant._cli.checks.graph import Graph, multiplies
from pliant._cli.checks.levels import rounds
from pliant._cli.values import Feed, Value
from pliant.kernels.base.dtypes import BF16, F16, FLOATS, INTEGERS, NARROW_FLOATS, DType
from pliant.vm.debug.comparison import Difference, difference

# Shares of a tensor's largest value. Those of the halves are two units in the last place.
_TOLERANCES = {F16: 2**-9, BF16: 2**-6}
_FLOAT_TOLERANCE = 1e-4
_PILING_UP = 10  # So much more is allowed of a whole model, a loop or a function.
_RECURRENT = ("RNN", "GRU", "LSTM")
_FEW = 1 / 500  # The share of a quantised tensor that may be off by a level without a reason.
_NUDGE = 1 / 256  # Of a level. Well above float32's errors, and well below any fault's.
_SMALL = 100  # A tensor with fewer elements says little in one trial.
_UNMEASURED = 0.05  # The spread that stands in for that of quantisers in a body.
_UNMEASURED_INT4 = 0.25


class Verdict(enum.IntEnum):
    """From best to worst."""

    AGREES = enum.auto()
    ROUNDING = enum.auto()
    INEXACT_REFERENCE = enum.auto()
    FAULT = enum.auto()


@dataclass(frozen=True)
class Finding:
    """`difference` is from the reference. `exact` has ours and its own from the third opinion."""

    name: str
    verdict: Verdict
    difference: Difference
    exact: tuple[Difference, Difference] | None = None

    @property
    def gravity(self) -> tuple[Verdict, float]:
        return self.verdict, self.difference.share


@dataclass(frozen=True)
class _Allowance:
    """What is allowed of the largest error, and of the RMS error. `flips` counts whole levels."""

    error: float
    rms: float = math.inf
    flips: int = 0

    def admits(self, found: Difference) -> bool:
        if found.size == 1 and found.count <= self.flips:
            return True
        return found.share <= self.error and found.rms <= self.rms


@dataclass(frozen=True)
class Judge:
    """`tensors` are the inputs and all that the reference computed. `tolerance` is the user's.

    `quantize` is what the compiler was asked to round the weights to, if anything.
    """

    graph: Graph
    tensors: Feed
    tolerance: float | None
    quantize: str

    def outputs(self, ours: Feed, theirs: Feed) -> list[Finding]:
        """Those of a whole run, in which errors pile up."""
        trials = _Trials(self, self.graph.region(ours, self.graph.constants))
        return [
            self._judge(name, value, theirs.get(name), (), trials, _PILING_UP)
            for name, value in ours.items()
        ]

    def tensor(self, name: str, ours: Value, shared: Collection[str]) -> Finding:
        """One that was computed from the reference's values of the `shared` tensors."""
        nodes = self.graph.region([name], {*shared, *self.graph.constants})
        loops = any(node.op_type in _RECURRENT or any(self.graph.inside(node)) for node in nodes)
        trials = _Trials(self, nodes)
        return self._judge(name, ours, self.tensors[name], shared, trials, _PILING_UP**loops)

    def follows_from(self, own: Feed, name: str, ours: Value, shared: Collection[str]) -> bool:
        """Whether it is right, had it been computed from `own` values of some `shared` tensors."""
        nodes = self.graph.region([name], {*shared, *self.graph.constants})
        tensors = self.tensors | own
        try:
            exact = opinions.exactly(self.graph, nodes, tensors)[name]
        except opinions.NoOpinionError:
            return False
        if isinstance(exact, np.ndarray):
            exact = exact.astype(_dtype(self.tensors[name]))
        other = replace(self, tensors=tensors | {name: exact})
        return other.tensor(name, ours, shared).verdict is not Verdict.FAULT

    def _judge(
        self,
        name: str,
        ours: Value,
        theirs: Value,
        shared: Collection[str],
        trials: _Trials,
        slack: float,
    ) -> Finding:
        ours = _like(ours, theirs)
        found = difference(ours, theirs)
        if not found.count:
            return Finding(name, Verdict.AGREES, found)
        nodes = self.graph.region([name], {*shared, *self.graph.constants})
        dtype = _dtype(theirs)
        passed = {_dtype(self.tensors.get(each)) for node in nodes for each in node.output}
        coarsest = max(_TOLERANCES.get(each, _FLOAT_TOLERANCE) for each in (dtype, *passed))
        tolerance = self.tolerance or slack * coarsest
        plain = _Allowance(tolerance if dtype in FLOATS else 0)
        found = difference(ours, theirs, plain.error)
        if plain.admits(found):
            return Finding(name, Verdict.AGREES, found)

        allowances = [plain]
        roundings = sum(map(rounds, nodes))
        has_levels = bool(roundings) and dtype in INTEGERS and dtype.itemsize <= 2
        if has_levels:
            allowances.append(_Allowance(0, flips=max(2, int(_FEW * found.total))))

        def admitted(found: Difference) -> bool:
            return any(allowance.admits(found) for allowance in allowances)

        finding = Finding(name, Verdict.FAULT, found)
        with contextlib.suppress(opinions.NoOpinionError):
            if not admitted(found) and not (self.tolerance and dtype in FLOATS):
                if roundings:
                    allowances.append(trials.spread(name, has_levels and roundings == 1))
                allowances += self._unmeasured(nodes)
                if self.quantize and any(map(self.graph.has_weights, nodes)):
                    # What rounding does to a choice or a count has no bound.
                    is_float = dtype in FLOATS
                    allowances.append(trials.cost(name) if is_float else _Allowance(math.inf))
            if admitted(found):
                return replace(finding, verdict=Verdict.ROUNDING)
            exact = _like(trials.exact().get(name), theirs)
            mine, its = (difference(value, exact, plain.error) for value in (ours, theirs))
            finding = replace(finding, exact=(mine, its))
            if admitted(mine):
                blames = not admitted(its) or mine.rms < its.rms
                verdict = Verdict.INEXACT_REFERENCE if blames else Verdict.ROUNDING
                return replace(finding, verdict=verdict)
            # Where digits cancel, no engine is exact.
            if not self.tolerance and mine.share <= min(2 * its.share, _PILING_UP * plain.error):
                return replace(finding, verdict=Verdict.ROUNDING)
        return finding

    def _unmeasured(self, nodes: Sequence[NodeProto]) -> list[_Allowance]:
        """For what is rounded in a body or a function, where no trial reaches."""
        inner = [each for node in nodes for each in self.graph.inside(node)]
        spreads = [_UNMEASURED] if any(map(rounds, inner)) else []
        if self.quantize and any(map(multiplies, inner)):
            spreads.append(_UNMEASURED_INT4 if self.quantize == "int4" else _UNMEASURED)
        return [_Allowance(4 * spread, 2 * spread) for spread in spreads]


class _Trials:
    """Runs of some nodes, each made once and only if it is needed."""

    def __init__(self, judge: Judge, nodes: Sequence[NodeProto]) -> None:
        given = judge.graph, nodes, judge.tensors
        self._theirs = judge.tensors
        self.exact = cache(partial(opinions.exactly, *given))
        self._nudged = cache(partial(opinions.nudged, *given))
        self._quantised = cache(partial(opinions.quantised, *given, judge.quantize))

    def spread(self, name: str, rounds_last: bool) -> _Allowance:
        """How far two right engines can be apart, from how far tipping the close calls moves it."""

        def between(trial: int) -> Difference:
            nudge = _NUDGE * 2**trial
            return difference(self._nudged(nudge)[name], self._nudged(-nudge)[name])

        return _measured(between, rounds_last)

    def cost(self, name: str) -> _Allowance:
        """How far off `quantize` can be, from how far off plain rounding is."""

        def off(trial: int) -> Difference:
            return difference(self._quantised(1 + trial / 16)[name], self._theirs[name])

        return _measured(off, rounds_last=False)


def _measured(sample: Callable[[int], Difference], rounds_last: bool) -> _Allowance:
    samples = [sample(0)]
    total = samples[0].total
    if total < _SMALL:
        samples += map(sample, (1, 2, 3))
    finite = [each for each in samples if math.isfinite(each.share)]
    share = max((each.share for each in finite), default=0)
    rms = max((each.rms for each in finite), default=0)
    margin = 2 + 8 / math.sqrt(max(total, 1))
    # With nothing after the one rounding, no element can move by more than a level.
    return _Allowance(share * (1.5 if rounds_last else 2 * margin), rms * margin)


def _dtype(value: Value) -> DType:
    tensor = value[0] if isinstance(value, list) and value else value
    return tensor.dtype if isinstance(tensor, np.ndarray) else np.dtype(object)


def _like(value: Value, theirs: Value) -> Value:
    """A half-precision tensor is held in float32 between nodes, where it does not overflow."""
    if isinstance(value, np.ndarray) and value.dtype in FLOATS and _dtype(theirs) in NARROW_FLOATS:
        with np.errstate(over="ignore"):
            return value.astype(_dtype(theirs), copy=False)
    return value
