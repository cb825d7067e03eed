"""Tree ensembles, trained on made-up tables."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import onnx

from benchmarks.engines import Array
from benchmarks.zoo.sources import Built

_FEATURES, _TRAINED, _TIMED = 40, 20_000, 10_000


def lightgbm(path: Path) -> Built:
    """500 trees of 31 leaves, for two classes. A twentieth of the values are missing."""
    from lightgbm import LGBMClassifier
    from onnxmltools import convert_lightgbm
    from onnxmltools.convert.common.data_types import FloatTensorType

    x, y = _table(classes=2)
    x[np.random.default_rng(0).random(x.shape) < 0.05] = np.nan
    model = LGBMClassifier(n_estimators=500, random_state=0, verbose=-1)
    model.fit(x[:_TRAINED], y[:_TRAINED])
    types = [("X", FloatTensorType([None, _FEATURES]))]
    exported = convert_lightgbm(model, initial_types=types, zipmap=False)
    onnx.save(exported, path)
    return _built(x)


def random_forest(path: Path) -> Built:
    """100 trees that are grown until their leaves are pure, for three classes."""
    from skl2onnx import to_onnx
    from sklearn.ensemble import RandomForestClassifier

    x, y = _table(classes=3)
    model = RandomForestClassifier(100, random_state=0, n_jobs=-1).fit(x[:_TRAINED], y[:_TRAINED])
    onnx.save(to_onnx(model, x[:1], options={"zipmap": False}), path)
    # ONNX Runtime breaks a tie between classes by its rounding, which depends on its threads.
    votes = np.sort(model.predict_proba(x), 1)
    return _built(x[votes[:, -1] > votes[:, -2]])


def _table(classes: int) -> tuple[Array, Array]:
    from sklearn.datasets import make_classification

    x, y = make_classification(
        _TRAINED + 2 * _TIMED, _FEATURES, n_informative=20, n_classes=classes, random_state=0
    )
    return x.astype(np.float32), y


def _built(x: Array) -> Built:
    return Built({str(rows): {"X": x[-rows:]} for rows in (1, 100, _TIMED)})
