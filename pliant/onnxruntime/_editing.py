"""The few options that change the ONNX model or write it out. Only these need onnx."""

from __future__ import annotations

import copy
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import onnx
from onnx import numpy_helper

from pliant.compiler.frontends.onnx import files
from pliant.compiler.frontends.onnx.element_types import dtype_of
from pliant.kernels.base.errors import FileError, ModelError, UnsupportedError
from pliant.onnxruntime._options import SessionOptions
from pliant.vm.program.dtypes import Array

_MOST_INLINE_BYTES = 1900 << 20  # A protobuf holds 2 GiB, and the graph needs some of that.


def whole_model(model: object, options: SessionOptions, folder: str | None) -> onnx.ModelProto:
    """A copy that has the options' initializers, and refers to no other file."""
    proto, path = files.read_model(model)
    if proto is model:
        proto = copy.deepcopy(proto)
    tensors = list(_all_tensors(proto))
    for name in sorted(options._required.difference(name for name, _ in tensors)):
        raise ModelError(f"the model has no initializer {name!r} to replace")
    for sparse in proto.graph.sparse_initializer:
        if sparse.values.name in options._initializers:
            raise UnsupportedError(f"the sparse tensor {sparse.values.name!r} cannot be replaced")
    weights = files.Weights(Path(folder).absolute() / "model" if folder else path)
    for name, tensor in tensors:
        if name in options._initializers:
            _replace(name, tensor, options._initializers[name])
        elif tensor.data_location == tensor.EXTERNAL and not _fill(tensor, options._files):
            tensor.CopyFrom(numpy_helper.from_array(weights.dense(tensor), tensor.name))
    return proto


def save(proto: onnx.ModelProto, path: str, entries: Mapping[str, str]) -> None:
    """This may move the weights out of `proto`."""
    prefix = "session.optimized_model_external_initializers"
    data_file = entries.get(f"{prefix}_file_name")
    if not data_file and sum(len(t.raw_data) for _, t in _all_tensors(proto)) > _MOST_INLINE_BYTES:
        data_file = f"{os.path.basename(path)}.data"
    try:
        if data_file:
            _move_weights(
                proto, path, data_file, int(entries.get(f"{prefix}_min_size_in_bytes", 1024))
            )
        Path(path).write_bytes(proto.SerializeToString())
    except OSError as error:
        raise FileError(f"cannot write {error.filename or path!r}: {error.strerror}") from None


def _move_weights(proto: onnx.ModelProto, path: str, data_file: str, smallest: int) -> None:
    with open(Path(path).parent / data_file, "wb") as file:
        for tensor in proto.graph.initializer:
            if len(data := tensor.raw_data) >= max(smallest, 1):
                place = {"location": data_file, "offset": file.tell(), "length": file.write(data)}
                for key, value in place.items():
                    tensor.external_data.add(key=key, value=str(value))
                tensor.data_location = tensor.EXTERNAL
                tensor.ClearField("raw_data")


def _replace(name: str, tensor: onnx.TensorProto, value: Array) -> None:
    what = f"initializer {name!r}"
    dtype, shape = dtype_of(tensor.data_type, what), list(tensor.dims)
    if (value.dtype, list(value.shape)) != (dtype, shape):
        raise ModelError(f"{what} is {dtype}{shape}, not {value.dtype}{list(value.shape)}")
    tensor.CopyFrom(numpy_helper.from_array(value, tensor.name))


def _fill(tensor: onnx.TensorProto, in_memory: Mapping[str, memoryview]) -> bool:
    """Whether its file was among these. The importer checks that the data is long enough."""
    place = {entry.key: entry.value for entry in tensor.external_data}
    if (data := in_memory.get(os.path.normpath(place.get("location", "")))) is None:
        return False
    width = dtype_of(tensor.data_type, f"tensor {tensor.name!r}").itemsize
    length = int(place.get("length", 0)) or width * math.prod(tensor.dims)
    tensor.raw_data = bytes(data[int(place.get("offset", 0)) :][:length])
    tensor.ClearField("external_data")
    tensor.ClearField("data_location")
    return True


def _all_tensors(model: onnx.ModelProto) -> Iterator[tuple[str, onnx.TensorProto]]:
    """Each with the name under which nodes read it, or "" if it is only an attribute or a part."""
    yield from _in_graph(model.graph)
    for function in model.functions:
        yield from (("", tensor) for _, tensor in _in_nodes(function.node))


def _in_graph(graph: onnx.GraphProto) -> Iterator[tuple[str, onnx.TensorProto]]:
    yield from ((tensor.name, tensor) for tensor in graph.initializer)
    for sparse in graph.sparse_initializer:
        yield from (("", sparse.values), ("", sparse.indices))
    yield from _in_nodes(graph.node)


def _in_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[tuple[str, onnx.TensorProto]]:
    for node in nodes:
        for attribute in node.attribute:
            if attribute.HasField("t"):  # To ONNX Runtime, a Constant is an initializer.
                yield "".join(node.output) if node.op_type == "Constant" else "", attribute.t
            if attribute.HasField("g"):
                yield from _in_graph(attribute.g)
