"""From a model and a session's options to an executable."""

from __future__ import annotations

import importlib
import os
from typing import Any

from pliant._cached import compiled
from pliant._executable import Executable
from pliant._session import _executable, _is_executable
from pliant.kernels.base.errors import Error
from pliant.kernels.base.process import NO_FORK
from pliant.onnxruntime._errors import ModelLoadCanceled, also, refusal
from pliant.onnxruntime._options import SessionOptions
from pliant.onnxruntime._shapes import pinned_dims

_DATA_FOLDER = "session.model_external_initializers_file_folder_path"
_USE_ONNX = "make the session from the ONNX model"


def load(model: object, options: SessionOptions) -> tuple[object, Executable, dict[str, Any]]:
    """The model as it was compiled, the result, and the options that it was compiled with."""
    _check_not_cancelled(options)
    is_compiled, folder = _is_executable(model), options._entries.get(_DATA_FOLDER)
    if is_compiled and (options._initializers or options._files):
        raise refusal("replacing the initializers of a compiled model", _USE_ONNX)
    if not is_compiled and (options._initializers or options._files or folder):
        model = _editing().whole_model(model, options, folder)
    # Only the executable says which dims there are, without the ONNX file being read again.
    exe, settings = _executable(model), {}
    if pins := pinned_dims(exe._program, options._sizes_by_name, options._sizes_by_denotation):
        if is_compiled:
            raise refusal(f"overriding the dim {min(pins)!r} of a compiled model", _USE_ONNX)
        settings = {"shapes": pins}
        exe = compiled(model, **settings)
    _check_not_cancelled(options)
    if options.optimized_model_filepath:
        _write(os.fsdecode(options.optimized_model_filepath), model, exe, options)
    return model, exe, settings


def _write(path: str, model: object, exe: Executable, options: SessionOptions) -> None:
    """Tools read the file back with onnx, so unless it is a .plx it is the model itself."""
    suffix, hint = os.path.splitext(path)[1].lower(), "end `optimized_model_filepath` in .plx"
    form = options._entries.get("session.save_model_format", "ORT" if suffix == ".ort" else "ONNX")
    if suffix == ".plx":
        exe.save(path)
    elif form == "ORT":
        raise refusal("writing ONNX Runtime's own format", hint)
    elif _is_executable(model):
        raise refusal("writing a compiled model as ONNX", hint)
    else:
        _editing().save(_editing().whole_model(model, options, None), path, options._entries)


def _check_not_cancelled(options: SessionOptions) -> None:
    if options._is_cancelled:
        raise also(Error("loading the model was cancelled"), ModelLoadCanceled)


def _editing() -> Any:
    with NO_FORK:
        return importlib.import_module("pliant.onnxruntime._editing")
