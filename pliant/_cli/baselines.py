"""Other engines, to compare with. None is a dependency, and their telemetry stays off."""

from __future__ import annotations

import importlib.util
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from pliant._cli.values import Feed
from pliant.kernels.base.dtypes import STRING
from pliant.kernels.base.errors import Error
from pliant.vm.program.program import Port

if TYPE_CHECKING:
    from onnx import ModelProto

# From inputs to outputs, both by name.
Run: TypeAlias = Callable[[Feed], Feed]


@contextmanager
def blamed_on(engine: str) -> Iterator[None]:
    """Each engine has exceptions of its own, with no common base."""
    try:
        yield
    except ImportError as error:
        raise Error(f"{engine} cannot be imported ({error})", f"pip install {engine}") from None
    except Exception as error:
        raise Error(f"{engine} failed: {' '.join(str(error).split())}") from None


def exact_types(feed: Feed, ports: Sequence[Port]) -> Feed:
    """Inputs that Pliant has accepted, with the lossless casts that other engines do not make."""
    exact: Feed = {}
    for port in ports:
        value = feed.get(port.name)
        if isinstance(value, dict):
            exact[port.name] = value
        elif isinstance(value, list):
            exact[port.name] = [np.asarray(item, port.dtype, order="C") for item in value]
        elif value is not None or not port.has_default:
            exact[port.name] = None if value is None else np.asarray(value, port.dtype, order="C")
    return exact


def onnxruntime(path: Path, threads: int) -> Run:
    runtime = _import_onnxruntime()
    return _session(runtime, path, _options(runtime, threads))


def openvino(path: Path, threads: int) -> Run:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # Blocks the import.
    import openvino

    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
    }
    model = openvino.Core().compile_model(path, "CPU", settings)
    names = [output.get_names() for output in model.outputs]
    return lambda feed: {
        name: value for aliases, value in zip(names, model(feed).values()) for name in aliases
    }


def default_reference() -> str:
    return "onnxruntime" if importlib.util.find_spec("onnxruntime") else "reference"


def every_tensor(engine: str, path: Path, threads: int) -> Run:
    """Run the model node by node as it is written, and return what each top-level node computes."""
    import onnx

    model = onnx.load(path, load_external_data=engine == "reference")
    known = {output.name for output in model.graph.output} | {""}
    for node in model.graph.node:
        model.graph.output.extend(
            onnx.ValueInfoProto(name=n) for n in node.output if n not in known
        )
    return as_written(engine, model, threads, path.resolve().parent)


def as_written(engine: str, model: ModelProto, threads: int, folder: Path | None = None) -> Run:
    """With no optimisations. `folder` has the weights that are not in the model."""
    if engine == "reference":
        from onnx.reference import ReferenceEvaluator

        evaluator = ReferenceEvaluator(model)
        return lambda feed: _named(evaluator.output_names, evaluator.run(None, feed))
    runtime = _import_onnxruntime()
    options = _options(runtime, threads)
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    if folder:
        key = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(key, str(folder))
    return _session(runtime, model.SerializeToString(), options)


def _named(names: Sequence[str], values: Any) -> Feed:
    """ONNX's evaluator gives numpy scalars and fixed-width text, where others give arrays."""
    named: Feed = {}
    for name, value in zip(names, values):
        if not isinstance(value, list | dict | None):
            value = np.asarray(value)
            value = value.astype(STRING) if value.dtype.kind == "U" else value
        named[name] = value
    return named


def _import_onnxruntime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    return onnxruntime


def _options(runtime: Any, threads: int) -> Any:
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # Its errors reach us as exceptions.
    return options


def _session(runtime: Any, model: Path | bytes, options: Any) -> Run:
    session = runtime.InferenceSession(model, options, ["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda feed: dict(zip(names, session.run(names, feed)))
