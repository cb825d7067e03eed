"""Computing a few nodes again, one at a time: more exactly, or with their roundings nudged."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

import numpy as np
import onnx
from onnx import NodeProto, helper

from pliant._cli import baselines
from pliant._cli.checks.graph import Graph, attribute, reads, rounds
from pliant._cli.values import Feed, Value
from pliant.kernels.base.dtypes import BF16, F16, F32, F64, Array, DType

# ONNX's evaluator has these only in their later versions, which do all that the first ones did.
_OLDEST_EVALUATED = {"QuantizeLinear": 19, "DequantizeLinear": 19}


class NoOpinionError(Exception):
    """No engine can compute a node on its own."""


def exactly(graph: Graph, nodes: Sequence[NodeProto], tensors: Feed) -> Feed:
    """By ONNX's evaluator in float64. ONNX Runtime stands in, in float32, for an op that it lacks.

    `tensors` has the reference's value of all that the nodes read, apart from weights.
    """
    return _compute(graph, nodes, tensors, [("reference", F64), ("onnxruntime", F32)], 0)


def nudged(graph: Graph, nodes: Sequence[NodeProto], tensors: Feed, nudge: float) -> Feed:
    """With all that is about to be rounded moved by `nudge` of a level, which tips close calls."""
    return _compute(graph, nodes, tensors, [("onnxruntime", F32), ("reference", F32)], nudge)


def _compute(
    graph: Graph,
    nodes: Sequence[NodeProto],
    tensors: Feed,
    engines: Sequence[tuple[str, DType]],
    nudge: float,
) -> Feed:
    computed: Feed = {}
    for node in nodes:
        given = {
            name: tensors[name] if name in tensors else graph.weight(name) for name in reads(node)
        }
        has_body = any(graph.inside(node))  # A body has types of its own, so it cannot be widened.
        for engine, wide in engines:
            feed = {
                name: _widened(computed.get(name, value), value, None if has_body else wide)
                for name, value in given.items()
            }
            if nudge and rounds(node):
                _nudge(node, feed, nudge)
            # Each engine has exceptions of its own, and ONNX Runtime may not be installed.
            with contextlib.suppress(Exception), np.errstate(all="ignore"):
                computed |= baselines.as_written(engine, _alone(graph, node, feed), threads=1)(feed)
                break
        else:
            raise NoOpinionError
    return computed


def _widened(value: Value, declared: Value, wide: DType | None) -> Value:
    if not isinstance(value, np.ndarray) or not isinstance(declared, np.ndarray):
        return value
    with np.errstate(over="ignore"):
        widens = wide is not None and declared.dtype in (F16, BF16, F32)
        return value.astype(wide if widens else declared.dtype, copy=False)


def _nudge(node: NodeProto, feed: Feed, nudge: float) -> None:
    def operand(position: int) -> Array:
        return np.asarray(feed[node.input[position]])

    x, position = operand(0), 0
    if node.op_type == "QuantizeLinear":
        moved = x + nudge * np.abs(operand(1)).min()
    elif node.op_type == "DynamicQuantizeLinear":
        moved = x + nudge * (x.max(initial=0) - x.min(initial=0)) / 255
    elif node.op_type == "MatMulNBits":  # An engine is free to round A or not.
        moved = _in_8_bits(x, attribute(node, "block_size")) if nudge > 0 else x
    else:  # A QLinear op rounds inside. Its result's scale gives the nudge at the 64th level.
        moved, position = operand(6) * (1 + nudge / 64), 6
    feed[node.input[position]] = np.asarray(moved, operand(position).dtype)


def _in_8_bits(x: Array, block: int) -> Array:
    largest = np.maximum.reduceat(np.abs(x), np.arange(0, x.shape[-1], block), axis=-1)
    step = np.repeat(np.where(largest, largest / 127, 1), block, axis=-1)[..., : x.shape[-1]]
    rounded: Array = np.rint(x / step) * step
    return rounded


def _alone(graph: Graph, node: NodeProto, feed: Feed) -> onnx.ModelProto:
    """A model of one node, which has no leave to round its operands."""
    attributes = [each for each in node.attribute if each.name != "accuracy_level"]
    copy = helper.make_node(node.op_type, node.input, node.output, domain=node.domain)
    copy.attribute.extend(attributes)
    inputs = [_declared(name, value) for name, value in feed.items()]
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    oldest = _OLDEST_EVALUATED.get(node.op_type, 0)
    opsets = {each.domain: each.version for each in graph.model.opset_import}
    opsets[""] = max(opsets.pop("ai.onnx", opsets.get("", 1)), oldest)
    return helper.make_model(
        helper.make_graph([copy], "node", inputs, outputs),
        ir_version=max(graph.model.ir_version, 4),
        opset_imports=[helper.make_opsetid(*opset) for opset in opsets.items()],
        functions=graph.model.functions,
    )


def _declared(name: str, value: Value) -> onnx.ValueInfoProto:
    if isinstance(value, np.ndarray):
        element = helper.np_dtype_to_tensor_dtype(value.dtype)
        return helper.make_tensor_value_info(name, element, value.shape)
    if value:
        element = helper.np_dtype_to_tensor_dtype(value[0].dtype)
        return helper.make_tensor_sequence_value_info(name, element, None)
    return onnx.ValueInfoProto(name=name)
