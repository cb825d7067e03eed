"""Models of several nodes side by side, so that one compilation serves many cases."""

import numpy as np
import pytest
from onnx import helper

import pliant
from pliant.compiler.frontends.onnx import import_model
from tests import oracle


def ml(op_type, *inputs, outputs=1, domain="ai.onnx.ml", **attributes):
    """A node that reads the named inputs. `side_by_side` names its outputs."""
    return helper.make_node(op_type, inputs, [""] * outputs, domain=domain, **attributes)


def side_by_side(nodes, feed, ml_opset=5, **constants):
    """Every dim of the inputs is dynamic. `feed` gives their types and ranks."""
    for number, node in enumerate(nodes):
        node.output[:] = [f"{node.op_type}_{number}_{k}" for k in range(len(node.output))]
    inputs = {name: (x.dtype, [f"{name}{k}" for k in range(x.ndim)]) for name, x in feed.items()}
    model = oracle.build(nodes, inputs, [y for node in nodes for y in node.output], constants)
    for entry in model.opset_import:
        if entry.domain == "ai.onnx.ml":
            entry.version = ml_opset
    return model


def agree(nodes, *feeds, ml_opset=5, **tolerances):
    return oracle.check(side_by_side(nodes, feeds[0], ml_opset), *feeds, **tolerances)


def results(nodes, **feed):
    return list(oracle.machine(side_by_side(nodes, feed)).run(feed).values())


def refuses(node, message, **feed):
    """When the model is imported."""
    with pytest.raises(pliant.Error, match=message):
        import_model(side_by_side([node], feed))


def texts(*items):
    return np.array(items, object)
