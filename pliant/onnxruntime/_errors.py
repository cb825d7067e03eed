"""ONNX Runtime's exceptions, and errors that can be caught both as those and as Pliant's."""

from __future__ import annotations

import functools
from typing import Any

from pliant.kernels.base.errors import (
    Error,
    FileError,
    InputError,
    ModelError,
    RunError,
    UnsupportedError,
)

__all__ = [
    "DeviceReset",
    "EPFail",
    "EngineError",
    "Fail",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "ModelLoadCanceled",
    "ModelLoaded",
    "ModelRequiresCompilation",
    "NoModel",
    "NoSuchFile",
    "NotFound",
    "NotImplemented",
    "RuntimeException",
]

_Kinds = tuple[type[Exception], ...]


class Fail(Exception): ...


class InvalidArgument(Exception): ...


class InvalidGraph(Exception): ...


class InvalidProtobuf(Exception): ...


class ModelLoadCanceled(Exception): ...


class NoSuchFile(Exception): ...


class NotImplemented(Exception): ...


class RuntimeException(Exception): ...


# Nothing raises the rest, but libraries name them in `except`.
class DeviceReset(Exception): ...


class EngineError(Exception): ...


class EPFail(Exception): ...


class ModelLoaded(Exception): ...


class ModelRequiresCompilation(Exception): ...


class NoModel(Exception): ...


class NotFound(Exception): ...


def also(error: Error, *kinds: type[Exception]) -> Error:
    """A copy of `error` that is an instance of `kinds` too."""
    if all(isinstance(error, kind) for kind in kinds):
        return error
    ours, theirs = getattr(error, "_parts", (type(error), ()))
    joined = _made(ours, tuple(dict.fromkeys((*kinds, *theirs))), error.message, error.hint)
    joined.__cause__ = error.__cause__
    return joined.with_traceback(error.__traceback__)


def refusal(what: str, hint: str = "") -> Error:
    error = UnsupportedError(f"{what} is not supported", hint)
    return also(error, NotImplemented, Fail, RuntimeError)


def of_loading(error: Error) -> Error:
    """Where ONNX Runtime's class depends on which of its checks comes first, this has them all."""
    text = error.message
    if isinstance(error, FileError):
        if not text.startswith("cannot "):
            return also(error, InvalidProtobuf, Fail)
        return also(error, NoSuchFile, Fail) if "No such file" in text else also(error, Fail)
    if isinstance(error, UnsupportedError):
        return also(error, NotImplemented, InvalidGraph, Fail)
    if not isinstance(error, ModelError):
        return also(error, Fail)
    if text.startswith("cannot compile a value of type"):
        return also(error, TypeError)
    if text.endswith((" is empty", "it holds no graph")):
        return also(error, InvalidArgument, InvalidProtobuf, Fail)
    if " is not an ONNX model" in text:
        return also(error, InvalidProtobuf)
    return also(error, InvalidGraph, InvalidArgument, Fail)


def of_running(error: Error) -> Error:
    """Its kernels each choose a class, and it is they that find two inputs' sizes unequal."""
    if isinstance(error, RunError) or " of input " in error.message:
        return also(error, Fail, InvalidArgument, RuntimeException)
    return also(error, InvalidArgument if isinstance(error, InputError) else Fail)


def _made(ours: type[Error], theirs: _Kinds, message: str, hint: str) -> Error:
    return _joined(ours, theirs)(message, hint)  # type: ignore[arg-type]


@functools.cache
def _joined(ours: type[Error], theirs: _Kinds) -> type[Error]:
    def reduce(error: Error) -> tuple[Any, ...]:  # Pickle cannot find the class by its name.
        return _made, (ours, theirs, error.message, error.hint)

    members = {"__reduce__": reduce, "__module__": "pliant.onnxruntime", "_parts": (ours, theirs)}
    return type(theirs[0].__name__, (ours, *theirs), members)
