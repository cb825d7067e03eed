"""From PyTorch to the ONNX frontend, by its own exporter. Each layer imports only from later ones:

export                a module or a program, as an ONNX model with its assumptions
assumptions           the sizes that a trace is right for
tracing               runs the user's module
examples              the arguments that it is run on
graph, names          the exporter's graph as plain data, and what its ports are called

Only this file may be imported before it is known that PyTorch is there.
"""

from __future__ import annotations

import importlib
import sys
from typing import TYPE_CHECKING

from pliant.kernels.base.errors import Error
from pliant.kernels.base.process import NO_FORK

if TYPE_CHECKING:
    from pliant.compiler.frontends.torch.export import Exported

_KINDS = (
    ("torch.nn", "Module"),
    ("torch.export", "ExportedProgram"),
    ("torch.onnx", "ONNXProgram"),
)


def from_torch(
    model: object, example_inputs: object = None, dynamic_shapes: object = None
) -> Exported | None:
    """None if `model` is not PyTorch's. If it is, then its class has been imported already."""
    kinds = (n for home, n in _KINDS if isinstance(model, getattr(sys.modules.get(home), n, ())))
    kind = next(kinds, None)
    if kind != "Module" and not (example_inputs is None and dynamic_shapes is None):
        raise Error(
            "`example_inputs` and `dynamic_shapes` are only for a torch.nn.Module",
            "other models have their shapes already, and `shapes` changes those",
        )
    if kind is None:
        return None
    try:
        with NO_FORK:
            importlib.import_module("onnxscript")
    except ImportError as error:
        message = f"PyTorch's exporter needs onnxscript, which cannot be imported ({error})"
        raise Error(message, "pip install 'pliant[torch]'") from None
    with NO_FORK:
        from pliant.compiler.frontends.torch.export import export
    return export(model, example_inputs, dynamic_shapes)
