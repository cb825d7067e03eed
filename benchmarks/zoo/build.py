"""Which function makes which model, and the check that a model passes before it is kept."""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.engines import OnnxRuntime, relative_error, rms_distance
from benchmarks.worker import ROOT
from benchmarks.zoo.audio import piper, silero_vad, whisper_encoder
from benchmarks.zoo.recurrent import lstm
from benchmarks.zoo.sources import Built
from benchmarks.zoo.text import SMOLLM_REPO, bert, causal_lm, minilm, t5_encoder
from benchmarks.zoo.trees import lightgbm, random_forest
from benchmarks.zoo.vision import mobilenet, resnet50, ssd, swin, vit

Builder = Callable[[Path], Built]

MODELS: dict[str, Builder] = {
    "minilm": partial(minilm, filename="onnx/model.onnx"),
    "minilm-int8": partial(minilm, filename="onnx/model_quantized.onnx"),
    "bert": bert,
    "t5-encoder": t5_encoder,
    "gpt2": partial(causal_lm, repo="distilbert/distilgpt2", exporter="torchscript"),
    "smollm": partial(causal_lm, repo=SMOLLM_REPO, exporter="dynamo"),
    "resnet50": resnet50,
    "mobilenet": mobilenet,
    "vit": vit,
    "swin": swin,
    "whisper-encoder": whisper_encoder,
    "lstm-loop": partial(lstm, loop=True),
    "lstm-op": partial(lstm, loop=False),
    "piper": piper,
    "silero-vad": silero_vad,
    "ssd": ssd,
    "lightgbm": lightgbm,
    "random-forest": random_forest,
}

TOLERANCE = 1e-3  # Largest error allowed, relative to the largest value in the reference output.


def check(model: Path, built: Built) -> None:
    """Run every case in ONNX Runtime; raise unless it is finite and matches the reference."""
    runner = OnnxRuntime(model, threads=1)
    for case, feed in built.cases.items():
        results = runner.run(feed)
        if not all(np.isfinite(result).all() for result in results):
            raise ValueError(f"{case}: an output is not finite")
        note = ""
        if built.reference is not None:
            error = relative_error(results, built.reference(feed))
            if not error <= TOLERANCE:
                raise ValueError(f"{case}: differs from the reference by {error:.1e}")
            note = f", error {error:.1e}"
        if case in built.float_results:
            note = f", {rms_distance(results[0], built.float_results[case]):.2g} from float32"
        print(f"  {case}: first output {results[0].shape}{note}", file=sys.stderr)


@contextmanager
def _repository_off_the_path() -> Iterator[None]:
    """transformers imports a package called `kernels`, and must not find our folder instead."""
    before = sys.path[:]
    sys.path[:] = [entry for entry in before if Path(entry).resolve() != ROOT]
    try:
        yield
    finally:
        sys.path[:] = before


def build(builder: Builder, folder: Path) -> None:
    """Build and check a model in a scratch folder, then move it to `folder`."""
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".partial-") as scratch:
        staged = Path(scratch, folder.name)
        (staged / "cases").mkdir(parents=True)
        with _repository_off_the_path():
            built = builder(staged / "model.onnx")
        check(staged / "model.onnx", built)
        for case, feed in built.cases.items():
            arrays: dict[str, Any] = {name: np.array(v, order="C") for name, v in feed.items()}
            np.savez(staged / "cases" / f"{case}.npz", **arrays)
        for case, result in built.float_results.items():
            (staged / "float").mkdir(exist_ok=True)
            np.save(staged / "float" / f"{case}.npy", result)
        staged.rename(folder)
