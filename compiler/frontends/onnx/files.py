"""Reads a model's file and the tensors in it, or says what else the file is."""

from __future__ import annotations

import math
import mmap
import os
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from onnx import numpy_helper

from pliant.compiler.frontends.onnx.element_types import dtype_of
from pliant.kernels.base.dtypes import BOOL, NARROW, STRING, Array, DType, dtype_name
from pliant.kernels.base.errors import FileError, ModelError, UnsupportedError
from pliant.kernels.base.system.host import map_file
from pliant.serialization import container

_PROTOBUF_LIMIT = 1 << 31
_MAX_SPARSE_ELEMENTS = 1 << 30
_SMALLEST_MAPPED = 1 << 20  # A process may have only about 65,000 mappings.
_EXPORT = "export the model to ONNX first"
_OTHER_FORMATS = (  # The offset of a mark, the mark, what it shows, and what to do.
    (0, b"version https://git-lfs", "a Git LFS pointer", "fetch the model with `git lfs pull`"),
    (0, b"PK\x03\x04", "a zip archive, such as a PyTorch checkpoint", _EXPORT),
    *(
        (0, bytes([0x80, n]), "a pickle, such as a PyTorch checkpoint", _EXPORT)
        for n in range(2, 6)
    ),
    (8, b'{"', "a safetensors checkpoint, which holds weights but no graph", _EXPORT),
    (0, b"\x89HDF", "an HDF5 file, such as a Keras model", _EXPORT),
    (0, b"GGUF", "a GGUF file", _EXPORT),
    (4, b"TFL3", "a TensorFlow Lite model", _EXPORT),
    (4, b"ORTM", "in ONNX Runtime's own format", "give the .onnx file that it was made from"),
    (0, b"\x1f\x8b", "compressed with gzip", "unpack it first"),
    (0, b"<!DOCTYPE", "a web page", "download the raw file"),
    (0, b"<!doctype", "a web page", "download the raw file"),
    (0, container.MAGIC, "compiled already", "use pliant.load"),
)


def read_model(model: object) -> tuple[onnx.ModelProto, Path | None]:
    """Parse a path, bytes or a ModelProto. Also returns the model's path, if it has one."""
    if isinstance(model, onnx.ModelProto):
        return _with_graph("the model", model), None
    if isinstance(model, bytes | bytearray | memoryview):
        return _parse("the data", bytes(model)), None
    if not isinstance(model, str | os.PathLike):
        raise ModelError(
            f"cannot compile a value of type {type(model).__name__}",
            "give a path, bytes, an onnx.ModelProto or a pliant.ir.Builder",
        )
    name = os.fsdecode(model)
    try:
        with open(name, "rb") as file:
            if (size := os.fstat(file.fileno()).st_size) >= _PROTOBUF_LIMIT:
                _refuse_other_formats(repr(name), file.read(64))
                raise ModelError(
                    f"{name!r} is over 2 GB, which is more than one ONNX file can hold",
                    "save the model with external data",
                )
            # Protobuf copies the weights anyway.
            data = (
                file.read()
                if size < _SMALLEST_MAPPED
                else memoryview(map_file(file.fileno(), size))
            )
    except (OSError, ValueError) as error:
        raise FileError(f"cannot read {name!r}: {getattr(error, 'strerror', error)}") from None
    return _parse(repr(name), data), Path(name).absolute()


def _parse(what: str, data: bytes | memoryview) -> onnx.ModelProto:
    if not data:
        raise ModelError(f"{what} is empty")
    try:
        return _with_graph(what, onnx.ModelProto.FromString(data))
    except (DecodeError, ModelError) as error:
        _refuse_other_formats(what, bytes(data[:64]))
        if isinstance(error, ModelError):
            raise
        raise ModelError(
            f"{what} is not an ONNX model, or is cut short, damaged or nested too deeply"
        ) from None


def _with_graph(what: str, model: onnx.ModelProto) -> onnx.ModelProto:
    if not model.HasField("graph"):
        raise ModelError(f"{what} is not an ONNX model: it holds no graph")
    return model


def _refuse_other_formats(what: str, data: bytes) -> None:
    for offset, mark, kind, hint in _OTHER_FORMATS:
        if data.startswith(mark, offset):
            raise ModelError(f"{what} is not an ONNX model: it is {kind}", hint) from None


def text(field: str | bytes) -> str:
    """A string field as a str. Protobuf gives bytes for one that is not valid UTF-8."""
    return field if isinstance(field, str) else field.decode(errors="backslashreplace")


class Weights:
    """Turns tensors into arrays. External data must lie in the folder of `model`."""

    def __init__(self, model: Path | None) -> None:
        self._model = model
        self._maps: dict[str, mmap.mmap | bytes] = {}

    def dense(self, tensor: onnx.TensorProto) -> Array:
        what = f"tensor {text(tensor.name)!r}"
        dtype, shape = dtype_of(tensor.data_type, what), tuple(tensor.dims)
        if min(shape, default=0) < 0:
            raise ModelError(f"{what} has the shape {list(shape)}")
        try:
            if tensor.data_location == tensor.EXTERNAL:
                array = self._external(what, tensor, dtype)
            elif dtype == STRING:
                array = np.array([text(item) for item in tensor.string_data], STRING)
            else:
                array = numpy_helper.to_array(tensor)
            array = array.reshape(shape)
        except (ValueError, TypeError, IndexError, OverflowError):
            wanted = f"{dtype_name(dtype)}{list(shape)}"
            raise ModelError(f"the data of {what} does not fit its type, {wanted}") from None
        return np.asarray(array.view(np.uint8) != 0) if dtype == BOOL else array

    def sparse(self, tensor: onnx.SparseTensorProto) -> Array:
        what = f"sparse tensor {text(tensor.values.name)!r}"
        values, indices = self.dense(tensor.values), self.dense(tensor.indices)
        shape = tuple(tensor.dims)
        if math.prod(shape) > _MAX_SPARSE_ELEMENTS:
            raise UnsupportedError(f"{what} has the shape {list(shape)}, too large to make dense")
        try:
            array = (
                np.full(shape, "", STRING)
                if values.dtype == STRING
                else np.zeros(shape, values.dtype)
            )
            within = shape if indices.ndim == 2 else (array.size,)
            places = np.ravel_multi_index(tuple(np.atleast_2d(indices.T)), within)
            array.reshape(-1)[places] = values.reshape(places.shape)
        except (ValueError, TypeError):
            raise ModelError(f"the indices of {what} do not fit its values and shape") from None
        return array

    def _external(self, what: str, tensor: onnx.TensorProto, dtype: DType) -> Array:
        entries = {entry.key: text(entry.value) for entry in tensor.external_data}
        location = entries.get("location", "")
        data = self._mapped(what, location)
        count = math.prod(tensor.dims)
        bits = _bits(dtype)
        start, length = int(entries.get("offset", 0)), (count * bits + 7) // 8
        stated = int(entries.get("length", 0)) or length  # ONNX Runtime takes 0 for "not given".
        if start < 0 or stated < length or dtype == STRING:
            raise ValueError
        if start + length > len(data):
            _refuse_lfs_pointer(location, data[:64])
            raise FileError(
                f"{what} ends at byte {start + length} of {location!r}, which has only {len(data)}",
                "the data file is cut short, or belongs to another model",
            )
        if bits < 8:
            packed = data[start : start + length]
            inline = onnx.TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=packed)
            return numpy_helper.to_array(inline)
        array = np.frombuffer(data, dtype, count, start)
        return array if array.flags.aligned else array.copy()

    def _mapped(self, what: str, location: str) -> mmap.mmap | bytes:
        if location not in self._maps:
            path = self._confined(what, location)
            try:
                if path.exists() and not path.is_file():
                    raise OSError(0, "it is not a plain file")
                with open(path, "rb") as file:
                    size = os.fstat(file.fileno()).st_size
                    data = file.read() if size < _SMALLEST_MAPPED else map_file(file.fileno(), size)
            except OSError as error:
                raise FileError(
                    f"cannot read {str(path)!r}, which holds the data of {what}: {error.strerror}",
                    "keep the data file next to the model",
                ) from None
            _refuse_lfs_pointer(location, data[:64])
            self._maps[location] = data
        return self._maps[location]

    def _confined(self, what: str, location: str) -> Path:
        if self._model is None:
            raise ModelError(
                f"the data of {what} is in the file {location!r}, whose folder is not known",
                "give the model's path",
            )
        path = self._model.parent / location
        # Hugging Face's cache links a model and its data into one other folder.
        folders = self._model.parent, Path(os.path.realpath(self._model)).parent
        if "\0" in location or not any(_is_within(path, folder) for folder in folders):
            raise ModelError(f"the data of {what} is at {location!r}, outside the model's folder")
        return path


def _is_within(path: Path, folder: Path) -> bool:
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder))


def _refuse_lfs_pointer(location: str, head: bytes) -> None:
    _, mark, kind, hint = _OTHER_FORMATS[0]
    if head.startswith(mark):
        raise FileError(f"the data file {location!r} is {kind}", hint)


def _bits(dtype: DType) -> int:
    """How wide an element is in a file, where narrow ones are packed."""
    digit = dtype.name.partition("_")[0][-1]
    return int(digit) if dtype in NARROW and dtype.itemsize == 1 else 8 * dtype.itemsize
