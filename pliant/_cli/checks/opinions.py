"""Computing a few nodes again, one at a time: more exactly, or rounded in another way."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Sequence

import numpy as np
import onnx
from onnx import NodeProto, helper

from pliant._cli import baselines
from pliant._cli.checks import levels
from pliant._cli.checks.graph import Graph, reads
from pliant._cli.values import Feed, Value
from pliant.kernels.base.dtypes import BF16, F16, F32, F64, DType

# ONNX's evaluator has these only in their later versions, which do all that the first ones did.
_OLDEST_EVALUATED = {"QuantizeLinear": 19, "DequantizeLinear": 19}
_QUICKEST = [("onnxruntime", F32), ("reference", F32)]
_ACTIVATION_BLOCK, _INT4_BLOCK = 64, 32


class NoOpinionError(Exception):
    """No engine can compute a node on its own."""


def exactly(graph: Graph, nodes: Sequence[NodeProto], tensors: Feed) -> Feed:
    """By ONNX's evaluator in float64. ONNX Runtime stands in, in float32, for an op that it lacks.

    `tensors` has the reference's value of all that the nodes read, apart from weights.
    """
    return _compute(graph, nodes, tensors, [("reference", F64), ("onnxruntime", F32)])


def nudged(graph: Graph, nodes: Sequence[NodeProto], tensors: Feed, nudge: float) -> Feed:
    """With all that is about to be rounded moved by `nudge` of a level, which tips close calls."""

    def alter(node: NodeProto, feed: Feed) -> None:
        if levels.rounds(node):
            levels.nudge(node, feed, nudge)

    return _compute(graph, nodes, tensors, _QUICKEST, alter)


def quantised(
    graph: Graph, nodes: Sequence[NodeProto], tensors: Feed, format: str, coarser: float
) -> Feed:
    """With weights and their operands rounded plainly, which costs no less than `quantize` does.

    The steps are `coarser` times as large as the format's, so that trials can differ.
    """

    def alter(node: NodeProto, feed: Feed) -> None:
        if not graph.has_weights(node) or any(graph.inside(node)):
            return
        for name, x in feed.items():
            if isinstance(x, np.ndarray) and x.dtype == F32 and x.size and np.isfinite(x).all():
                if name not in graph.constants:
                    largest, block = 127, _ACTIVATION_BLOCK
                elif x.ndim < 2:  # A bias.
                    continue
                elif format == "int4" and node.op_type != "Gather":
                    largest, block = 7, _INT4_BLOCK
                else:
                    largest, block = 127, max(x.shape)
                feed[name] = levels.rounded(x, largest / coarser, block, range(x.ndim))

    return _compute(graph, nodes, tensors, _QUICKEST, alter)


def _compute(
    graph: Graph,
    nodes: Sequence[NodeProto],
    tensors: Feed,
    engines: Sequence[tuple[str, DType]],
    alter: Callable[[NodeProto, Feed], None] | None = None,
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
            altered = copy.copy(node)
            if alter:
                alter(altered, feed)
            levels.unsign_weights(altered, feed)
            # Each engine has exceptions of its own, and ONNX Runtime may not be installed.
            with contextlib.suppress(Exception), np.errstate(all="ignore"):
                model = _alone(graph, altered, feed)
                computed |= baselines.as_written(engine, model, threads=1)(feed)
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


def _alone(graph: Graph, node: NodeProto, feed: Feed) -> onnx.ModelProto:
    """A model of one node, which has no leave to round its operands."""
    attributes = [each for each in node.attribute if each.name != "accuracy_level"]
    exact = helper.make_node(node.op_type, node.input, node.output, domain=node.domain)
    exact.attribute.extend(attributes)
    inputs = [_declared(name, value) for name, value in feed.items()]
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    oldest = _OLDEST_EVALUATED.get(node.op_type, 0)
    opsets = {each.domain: each.version for each in graph.model.opset_import}
    opsets[""] = max(opsets.pop("ai.onnx", opsets.get("", 1)), oldest)
    return helper.make_model(
        helper.make_graph([exact], "node", inputs, outputs),
        ir_version=max(graph.model.ir_version, 4),
        opset_imports=[helper.make_opsetid(*opset) for opset in opsets.items()],
        functions=graph.model.functions,
    )


def _declared(name: str, value: Value) -> onnx.ValueInfoProto:
    if isinstance(value, np.ndarray):
        element = helper.np_dtype_to_tensor_dtype(value.dtype)
        return helper.make_tensor_value_info(name, element, value.shape)
    if isinstance(value, list) and value and isinstance(value[0], np.ndarray):
        element = helper.np_dtype_to_tensor_dtype(value[0].dtype)
        return helper.make_tensor_sequence_value_info(name, element, None)
    return onnx.ValueInfoProto(name=name)
