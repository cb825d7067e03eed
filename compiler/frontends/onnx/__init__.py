"""From an ONNX file to a graph module."""

from pliant.compiler.frontends.onnx.model import import_model

__all__ = ["import_model"]
