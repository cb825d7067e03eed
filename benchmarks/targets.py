"""What Pliant aims for on quantised models, and the check of a figure against its target."""

from __future__ import annotations

from dataclasses import dataclass

from benchmarks.harness import console
from pliant.vm.host import host_cpu

_HAS_VNNI = not {"avx512vnni", "avxvnni"}.isdisjoint(host_cpu().features)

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


def _printed(check: Check, side: str) -> Check:
    verdict = "met" if check.met else "MISSED"
    console.print(f"{verdict:7}{check.what}: {check.value:.4g}, for {side} {check.target:g}")
    return check
