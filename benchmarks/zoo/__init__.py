"""Real models with dynamic shapes, and inputs to run them on.

A model is the folder NAME, holding `model.onnx` and `cases/CASE.npz`. A quantised one also holds
`float/CASE.npy`, the first output of the float32 model that it was made from.
"""

from __future__ import annotations

import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.engines import Array, Feed

DEFAULT_FOLDER = Path("~/.cache/onnx-zoo").expanduser()
FLOAT = (
    *("minilm", "minilm-int8", "bert", "t5-encoder", "gpt2", "smollm"),
    *("resnet50", "mobilenet", "vit", "swin", "ssd"),
    *("lstm-loop", "lstm-op"),
    *("whisper-encoder", "piper", "silero-vad"),
)
# Each is made from the model whose name it starts with.
QUANTIZED = (
    *("resnet50-qdq", "resnet50-qop", "ssd-qdq"),
    *("minilm-qdq", "minilm-fp16", "bert-int8"),
    *("smollm-q4", "smollm-q8", "smollm-genai"),
)
GROUPS: dict[str, tuple[str, ...]] = {"float": FLOAT, "quantized": QUANTIZED}
TREES = ("lightgbm", "random-forest")  # They have a script of their own, so they are no group.
NAMES = (*FLOAT, *QUANTIZED, *TREES)


@dataclass(frozen=True)
class Model:
    """A model on disk, and the cases that were asked for."""

    folder: Path
    cases: tuple[str, ...]

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def path(self) -> Path:
        return self.folder / "model.onnx"

    @property
    def group(self) -> str:
        return "quantized" if (self.folder / "float").is_dir() else "float"

    @property
    def tolerance(self) -> float:
        """Quantised values flip in rounding, so that ONNX Runtime differs even from itself."""
        return 0.1 if self.name.endswith("int8") else 1e-3

    def case_path(self, case: str) -> Path:
        return self.folder / "cases" / f"{case}.npz"

    def feed(self, case: str) -> Feed:
        with np.load(self.case_path(case)) as arrays:
            return dict(arrays)

    def float_result(self, case: str) -> Array | None:
        path = self.folder / "float" / f"{case}.npy"
        return np.load(path) if path.exists() else None


def get(selection: str, zoo: Path = DEFAULT_FOLDER) -> Model:
    """The model NAME, or NAME/CASE for one case alone. It is built if it is not there yet.

    A folder of the same layout that someone put in `zoo` counts as a model too.
    """
    name, _, case = selection.partition("/")
    folder = zoo / name
    if not (folder / "model.onnx").exists():
        _build(folder)
    paths = sorted(folder.glob("cases/*.npz"), key=lambda path: (path.stat().st_size, path.name))
    cases = tuple(path.stem for path in paths)
    if case and case not in cases:
        sys.exit(f"{name} has no case {case!r}; choose from {', '.join(cases)}")
    return Model(folder, (case,) if case else cases)


def _build(folder: Path) -> None:
    if folder.name not in NAMES:
        sys.exit(f"unknown model {folder.name!r}; choose from {', '.join([*GROUPS, *NAMES])}")
    print(f"{folder.name}: building in {folder}", file=sys.stderr)
    folder.parent.mkdir(parents=True, exist_ok=True)
    try:
        from benchmarks.zoo.build import MODELS, build

        if folder.name in QUANTIZED:
            from benchmarks.zoo.quantized import quantized

            source = get(folder.name.rpartition("-")[0], folder.parent)
            build(partial(quantized, name=folder.name, source=source), folder)
        else:
            build(MODELS[folder.name], folder)
    except ModuleNotFoundError as error:
        sys.exit(f"building {folder.name} needs {error.name}: pip install -e '.[zoo]'")
