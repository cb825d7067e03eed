"""The engines under test, behind one interface. Each imports its library only when it is made.

All keep their default optimisations, compute in float32 wherever the model does, and return arrays
that the caller owns.
"""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Feed: TypeAlias = dict[str, Array]


class Engine(Protocol):
    def run(self, feed: Feed) -> Sequence[Array]: ...


class Pliant:
    def __init__(self, path: Path, threads: int) -> None:
        import pliant

        self.executable = pliant.load(path)
        self.vm = pliant.VirtualMachine(self.executable, threads=threads)

    def run(self, feed: Feed) -> Sequence[Array]:
        return list(self.vm.run(feed).values())


class OnnxRuntime:
    def __init__(self, path: Path, threads: int) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3
        self.session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])

    def run(self, feed: Feed) -> Sequence[Array]:
        results: Sequence[Array] = self.session.run(None, feed)
        return results


class OpenVino:
    def __init__(self, path: Path, threads: int) -> None:
        sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # Blocks the import.
        import openvino

        # The precision hint only rules out bfloat16 and float16. The int8 kernels stay on, and so
        # does the quantisation of activations for MatMulNBits. The accuracy mode would stop that.
        settings = {
            "INFERENCE_NUM_THREADS": threads,
            "INFERENCE_PRECISION_HINT": "f32",
            "PERFORMANCE_HINT": "LATENCY",
        }
        self.request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()

    def run(self, feed: Feed) -> Sequence[Array]:
        return list(self.request.infer(feed, share_inputs=True).values())


ENGINES: dict[str, Callable[[Path, int], Engine]] = {
    "pliant": Pliant,
    "onnxruntime": OnnxRuntime,
    "openvino": OpenVino,
}
RIVALS = ("onnxruntime", "openvino")


def relative_error(results: Sequence[Array], references: Sequence[Array]) -> float:
    """The worst error in any output, relative to that output's largest value."""
    if [got.shape for got in results] != [want.shape for want in references]:
        return math.inf
    worst = 0.0
    for got, want in zip(results, references):
        error = float(np.abs(got.astype(np.float64) - want).max(initial=0))
        if error:
            scale = float(np.abs(want).max())
            worst = max(worst, error / scale if scale and math.isfinite(error) else math.inf)
    return worst


def rms_distance(got: Array, want: Array) -> float:
    """The RMS of the difference, relative to that of `want`."""
    if got.shape != want.shape or not np.isfinite(got).all():
        return math.inf
    exact = want.astype(np.float64)
    error, scale = float(np.linalg.norm(got - exact)), float(np.linalg.norm(exact))
    return error / scale if scale else math.inf if error else 0.0
