"""The sizes of an ONNX file and of what is in it."""

from __future__ import annotations

import math
from pathlib import Path

import onnx


def graphs(path: Path) -> list[onnx.GraphProto]:
    """A model's graph, and every body inside it."""
    found = [onnx.load(path, load_external_data=False).graph]
    for graph in found:
        found += [a.g for node in graph.node for a in node.attribute if a.HasField("g")]
    return found


def weight_bytes(path: Path) -> int:
    """The size of the weights that some node takes."""
    every = graphs(path)
    taken = {name for graph in every for node in graph.node for name in node.input}
    return sum(
        math.prod(tensor.dims) * onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
        for name, tensor in _tensors(every).items()
        if name in taken
    )


def file_bytes(path: Path) -> int:
    """The size of the file together with its external data."""
    entries = (entry for t in _tensors(graphs(path)).values() for entry in t.external_data)
    files = {path, *(path.parent / entry.value for entry in entries if entry.key == "location")}
    return sum(file.stat().st_size for file in files)


def _tensors(every: list[onnx.GraphProto]) -> dict[str, onnx.TensorProto]:
    tensors = {tensor.name: tensor for graph in every for tensor in graph.initializer}
    for node in (node for graph in every for node in graph.node):
        if node.op_type == "Constant" and node.attribute[0].HasField("t"):
            tensors[node.output[0]] = node.attribute[0].t
    return tensors
