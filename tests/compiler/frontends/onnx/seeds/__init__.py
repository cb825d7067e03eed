"""For the ops that ONNX's node tests leave out: the inputs of a valid model, and its node."""

import importlib
import pkgutil

WRITTEN = [
    seed
    for module in pkgutil.iter_modules(__path__)
    for seed in importlib.import_module(f"{__name__}.{module.name}").SEEDS
]
