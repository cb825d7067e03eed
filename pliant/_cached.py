"""The one way in which a session compiles an ONNX model."""

from __future__ import annotations

from typing import Any

from pliant._executable import Executable
from pliant.kernels.base.process import NO_FORK


def compiled(model: object, **options: Any) -> Executable:
    """`options` are those of `pliant.compile`, as plain data."""
    with NO_FORK:  # Only now, so that a session on a .plx file never waits for the compiler.
        from pliant._compile import compile

    return compile(model, **options)
