"""Hand-written ONNX graphs."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import TensorProto, helper, numpy_helper


class Graph:
    """Collects the nodes and constants of a hand-written graph."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def const(self, value: ArrayLike, dtype: type = np.float32) -> str:
        """Add an initializer and return its name."""
        name = f"{self.name}_const{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def ints(self, *values: int) -> str:
        """Add an int64 vector and return its name."""
        return self.const(values, np.int64)

    def op(self, op_type: str, *inputs: str, out: str = "", **attributes: Any) -> str:
        """Add a node with one output and return that output's name."""
        out = out or f"{self.name}_{op_type.lower()}{len(self.nodes)}"
        return self.multi(op_type, inputs, [out], **attributes)[0]

    def multi(
        self, op_type: str, inputs: Sequence[str], outputs: Sequence[str], **attributes: Any
    ) -> Sequence[str]:
        """Add a node with the given outputs."""
        self.nodes.append(helper.make_node(op_type, inputs, outputs, **attributes))
        return outputs

    def finish(
        self, inputs: Sequence[onnx.ValueInfoProto], outputs: Sequence[onnx.ValueInfoProto]
    ) -> onnx.GraphProto:
        """The finished graph."""
        return helper.make_graph(self.nodes, self.name, inputs, outputs, self.constants)


def tensor(name: str, *shape: int | str, dtype: int = TensorProto.FLOAT) -> onnx.ValueInfoProto:
    """Declare a graph input or output."""
    return helper.make_tensor_value_info(name, dtype, shape)


def from_graph(path: Path, graph: onnx.GraphProto) -> None:
    """Check a hand-written graph and save it to `path`."""
    opsets = [helper.make_opsetid("", 17)]
    model = helper.make_model(
        graph, opset_imports=opsets, ir_version=8, producer_name="onnx.helper"
    )
    onnx.checker.check_model(model, full_check=True)
    onnx.save(model, path)
