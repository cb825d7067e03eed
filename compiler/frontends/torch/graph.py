"""The exporter's graph as plain data. Its weights bypass protobuf, which holds only 2 GB."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir
from onnx_ir.passes.common import NameFixPass

from pliant.compiler.frontends.onnx import source
from pliant.compiler.frontends.onnx.element_types import dtype_of
from pliant.compiler.frontends.onnx.files import Weights
from pliant.kernels.base.dtypes import Array


def name_ports(model: Any, inputs: Sequence[str], outputs: Sequence[str]) -> None:
    graph = model.graph
    for value, name in zip(graph.inputs, inputs, strict=True):
        value.name = name
    # An output may also be an input, a weight or another output, and those keep their own names.
    for place, (value, name) in enumerate(zip(list(graph.outputs), outputs, strict=True)):
        result = onnx_ir.Value(name=name, type=value.type, shape=value.shape)
        graph.append(onnx_ir.node("Identity", [value], outputs=[result]))
        graph.outputs[place] = result
    NameFixPass()(model)


def as_plain_data(model: Any) -> source.Model:
    weights = {name: value.const_value for name, value in model.graph.initializers.items()}
    hollow = model.clone()
    for name, tensor in weights.items():
        place = {"location": name, "offset": None, "length": None}
        hollow.graph.initializers[name].const_value = onnx_ir.ExternalTensor(
            **place, dtype=tensor.dtype, shape=tensor.shape, name=name
        )
    proto = onnx_ir.to_proto(hollow)
    reader = source.Reader(_HeldWeights(weights), proto.functions)
    main = reader.graph(proto.graph, is_main=True)
    return source.Model(main, reader.functions, source.opsets_of(proto), dict(model.metadata_props))


class _HeldWeights(Weights):
    def __init__(self, tensors: Mapping[str, Any]) -> None:
        super().__init__(None)
        self._tensors = tensors

    def dense(self, tensor: onnx.TensorProto) -> Array:
        if tensor.data_location != tensor.EXTERNAL:
            return super().dense(tensor)
        dtype = dtype_of(tensor.data_type, f"tensor {tensor.name!r}")
        # A copy, or training the module further would change the executable.
        return np.array(self._tensors[tensor.name].numpy(), dtype, order="C")
