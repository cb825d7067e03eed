"""What Pliant aims for, and the check of a figure against its target."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from benchmarks.harness import console
from pliant.vm.host import host_cpu

_HAS_VNNI = not {"avx512vnni", "avxvnni"}.isdisjoint(host_cpu().features)

# The zoo's float32 models, beside the faster rival.
FLOAT_WORST_RATIO = 1.05

# The zoo's quantised files, beside the faster rival.
FILES_MEAN_RATIO = 1.4 if _HAS_VNNI else 1.2
FILES_WORST_RATIO = 1.0
FILES_SIZE_RATIO = 1.15

# `pliant.compile(quantize=...)`, beside Pliant's own float32. The keys are a model and a mode.
_ENCODERS = [(name, "int8") for name in ("bert", "minilm", "vit")]
SPEED_RATIO = dict.fromkeys(_ENCODERS, 1.8 if _HAS_VNNI else 1.3)
RMS_ERROR = dict.fromkeys(_ENCODERS, 0.05)
KL_DIVERGENCE = {("smollm", "int8"): 0.01, ("smollm", "int4"): 0.25}
MEGABYTES = {("smollm", "int4"): 110.0}

# Generating text, beside the faster of onnxruntime-genai and llama.cpp.
DECODE_RATIO = 1.5
PROMPT_RATIO = 2.0
OUTSIDE_KERNELS = 0.03

# Tree ensembles beside ONNX Runtime, by the number of rows, and the seconds that compiling takes.
TREES_RATIO = {"1": 1.0, "10000": 2.0}
TREES_COMPILE = 10.0

# Single ops beside ONNX Runtime. At ten times the size, a time may grow this much more than ORT's.
OPS_WORST_RATIO = 0.67
OPS_GROWTH = 3

# A file for every level beside the host's build, and the start of a C process.
FLEET_MODELS = ("minilm", "minilm-int8", "resnet50")
C_START_MODELS = ("silero-vad",)


def start_lag(model: str) -> float:
    """How many seconds later than ONNX Runtime's a session may be ready."""
    return 0.05 if model in ("lstm-loop", "lstm-op", "silero-vad") else 0.0


@dataclass(frozen=True)
class Check:
    what: str
    value: float
    target: float
    met: bool


def at_least(what: str, value: float, target: float) -> Check:
    return _printed(Check(what, value, target, value >= target), "at least")


def at_most(what: str, value: float, target: float) -> Check:
    return _printed(Check(what, value, target, value <= target), "at most")


def deployment(figures: Mapping[str, Mapping[str, Any]]) -> list[Check]:
    checks = []
    for name, own in figures.items():
        checks.append(at_least(f"{name} from C, over Python's speed", own["C"], 0.98))
        if "all" in own:
            checks.append(at_least(f"{name} for all levels, speed", own["all"], 0.97))
            checks.append(at_most(f"{name} for all levels, size", own["all size"], 1.2))
        if "start" in own:
            checks.append(at_most(f"{name} from C, ms to a result", own["start"] * 1e3, 10))
            checks.append(at_most(f"{name} from C, MB", own["peak"] / 1e6, 10))
        if name == "minilm":
            checks.append(at_most("minilm's library, MB", own["library"] / 1e6, 1))
    return checks


def _printed(check: Check, side: str) -> Check:
    verdict = "met" if check.met else "MISSED"
    console.print(f"{verdict:7}{check.what}: {check.value:.4g}, for {side} {check.target:g}")
    return check
