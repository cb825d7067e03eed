"""ONNX Runtime's example models, which are files of its own package."""

import os

from pliant.onnxruntime._install import real_folder

__all__ = ["get_example"]


def get_example(name: str) -> str:
    if (folder := real_folder()) is None:
        raise FileNotFoundError(f"the example {name!r} comes with onnxruntime: install that")
    if not os.path.exists(path := os.path.join(folder, "datasets", name)):
        raise FileNotFoundError(f"there is no example {name!r}")
    return path
