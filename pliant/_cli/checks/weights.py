"""Kernels whose weights the compiler rounded, as `--quantize` asks it to."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable

from pliant._cli.checks.judge import Finding, Verdict
from pliant._cli.values import Value
from pliant.kernels.base.dtypes import FLOATS
from pliant.vm.debug.comparison import difference
from pliant.vm.program.program import PackedFunction

_FORMAT = re.compile(r"packed (u?int\d[^\[]*?) ?\[")
_QUANTISED_ALREADY = re.compile(r"Dequantize|QLinear|.*Integer")
# No rounding costs one kernel this RMS error. 8 bits cost about 0.01, and 4 bits about 0.1.
_MOST_AT_8_BITS, _MOST_AT_4_BITS = 0.25, 0.5


def formats(kernels: Iterable[PackedFunction], asked: bool) -> dict[PackedFunction, str]:
    """A .plx file does not say if rounding was `asked` for, but only then does it make blocks."""
    found = {}
    for kernel in kernels:
        if not any(map(_QUANTISED_ALREADY.match, kernel.op_types)):
            for match in filter(None, (_FORMAT.match(each.text) for each in kernel.arguments)):
                if asked or ("blocks" in match[1] and "MatMulNBits" not in kernel.op_types):
                    found[kernel] = match[1]
    return found


def limit(formats: Iterable[str]) -> float:
    return _MOST_AT_8_BITS if all("int8" in each for each in formats) else _MOST_AT_4_BITS


def cost(name: str, ours: Value, theirs: Value, most: float = math.inf) -> Finding:
    """It is rounding unless floats are off by an RMS of `most`, or are finite on one side only."""
    found = difference(ours, theirs)
    is_wrong = getattr(theirs, "dtype", None) in FLOATS and not found.rms < most
    return Finding(name, Verdict.FAULT if is_wrong else Verdict.ROUNDING, found)
