"""Models of many nodes, since a compile for each case would take too long."""

import pytest

import pliant
from pliant.compiler.frontends.onnx import import_model
from tests import oracle


def side_by_side(inputs, *nodes, opset=oracle.OPSET, **constants):
    """Each node is text. One that does not name its outputs has one. All are the model's."""
    lines = [node if " = " in node else f"y{i} = {node}" for i, node in enumerate(nodes)]
    outputs = ", ".join(line.partition(" = ")[0] for line in lines)
    return oracle.parse(f"g ({inputs}) => ({outputs}) {{ {' '.join(lines)} }}", opset, **constants)


def refused(inputs, messages, opset=oracle.OPSET, **constants):
    """`messages` maps the text of a node to what its refusal must say."""
    for node, message in messages.items():
        with pytest.raises(pliant.Error, match=message):
            import_model(side_by_side(inputs, node, opset=opset, **constants))
