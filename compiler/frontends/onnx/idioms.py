"""Recognises an op that a file has decomposed, where the op is more exact than its parts."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pliant.compiler.frontends.onnx.ops.registry import NEWEST_OPSETS
from pliant.compiler.frontends.onnx.source import Body, Node

_SINGLE_AXIS_OPSET = 13  # Before it, LogSoftmax took all the axes from one on.


def with_log_softmax(body: Body, opset: int, is_external: Callable[[Node], object]) -> Body:
    """Replace `d - log(sum(exp(d)))`, where `d = x - max(x)`, by LogSoftmax.

    As written, it gives 0 for a dominant class, since the sum rounds to 1. Only the last node is
    replaced, so that the others stay for whatever else reads them.
    """
    producers = {name: node for node in body.nodes for name in node.outputs if name}

    def made_by(op_type: str, user: Node | None, position: int = 0) -> Node | None:
        if user is None or position >= len(user.inputs):
            return None
        node = producers.get(user.inputs[position])
        return node if node and is_plain(node, op_type) else None

    def is_plain(node: Node, op_type: str) -> bool:
        return (node.domain, node.op_type) == ("", op_type) and not is_external(node)

    def only_axis(node: Node) -> object:
        given = made_by("Constant", node, 1)
        stored = body.constants.get(node.inputs[-1], node.attributes.get("axes"))
        axes = np.asarray(given.attributes.get("value") if given else stored).ravel().tolist()
        return axes[0] if len(axes) == 1 and node.attributes.get("keepdims", 1) == 1 else None

    def rewritten(node: Node) -> Node:
        shifted = made_by("Sub", node) if is_plain(node, "Sub") else None
        total = made_by("ReduceSum", made_by("Log", node, 1))
        peak = made_by("ReduceMax", shifted, 1)
        if not (shifted and total and peak) or made_by("Sub", made_by("Exp", total)) is not shifted:
            return node
        axis = only_axis(peak) if peak.inputs[:1] == shifted.inputs[:1] else None
        if not isinstance(axis, int) or axis != only_axis(total):
            return node
        return replace(
            node, op_type="LogSoftmax", inputs=peak.inputs[:1], attributes={"axis": axis}
        )

    if not _SINGLE_AXIS_OPSET <= opset <= NEWEST_OPSETS[""]:
        return body
    return replace(body, nodes=tuple(map(rewritten, body.nodes)))
