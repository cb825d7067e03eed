"""Graphs of float16, which keep float32 between nodes. Only a Cast and an output round.

So the oracle is ONNX Runtime on the same nodes in float32.
"""

import numpy as np
import onnx
from onnx import TensorProto

from tests.property.expected import ATOL, RTOL, Between
from tests.property.graphs import Graph


class HalfGraph(Graph):
    """Inputs and constants are held as they are in the model, and what nodes compute in float32."""

    dtype = np.dtype(np.float16)

    def dtype_of(self, x):
        dtype = super().dtype_of(x)
        return self.dtype if dtype.kind == "f" else dtype

    def input_of(self, values):
        return super().input_of([self._stored(value) for value in values])

    def constant(self, array):
        return super().constant(self._stored(array))

    def _stored(self, array):
        return array.astype(self.dtype) if array.dtype.kind == "f" else array

    def _evaluate(self, node, feeds):
        if _is_cast_to_half(node):
            return [[_widened(feed[node.input[0]].astype(np.float16))] for feed in feeds]
        copy = onnx.NodeProto()
        copy.CopyFrom(node)
        _widen_subgraphs(copy)
        return super()._evaluate(copy, [{x: _widened(feed[x]) for x in feed} for feed in feeds])

    def _expect(self, value):
        return Between.around(value, ATOL + RTOL * abs(value), np.float16)


def _widened(array):
    return array.astype(np.float32) if array.dtype == np.float16 else array


def _is_cast_to_half(node):
    return node.op_type == "Cast" and node.attribute[0].i == TensorProto.FLOAT16


def _widen_subgraphs(node):
    for body in (a.g for a in node.attribute if a.type == onnx.AttributeProto.GRAPH):
        for declared in (*body.input, *body.output):
            if declared.type.tensor_type.elem_type == TensorProto.FLOAT16:
                declared.type.tensor_type.elem_type = TensorProto.FLOAT
        for inner in body.node:
            if _is_cast_to_half(inner):  # Of a loop's counter, which rounding leaves as it is.
                inner.attribute[0].i = TensorProto.FLOAT
            _widen_subgraphs(inner)
