"""An op has the meaning that the model's opset gives it, or is refused."""

import numpy as np
import onnx
import pytest
from onnx.defs import OpSchema

import pliant
from pliant import ir
from pliant.compiler.frontends.onnx import schemas
from pliant.compiler.frontends.onnx.ops.registry import NEWEST_OPSETS
from tests.compiler.frontends.onnx.ops.single import Input, compiled, node, noise
from tests.oracle import assert_same, machine, parse

NEXT = NEWEST_OPSETS[""] + 1
X = noise(2, 3, 4, 3)


@pytest.fixture
def later_onnx(monkeypatch):
    """As if the installed onnx had one more opset, which changes Neg."""
    x = [OpSchema.FormalParameter("X", "tensor(float)")]
    changed, get_schema = OpSchema("Neg", "", NEXT, inputs=x, outputs=x), onnx.defs.get_schema
    monkeypatch.setattr(onnx.defs, "onnx_opset_version", lambda: NEXT)
    monkeypatch.setattr(
        onnx.defs,
        "get_schema",
        lambda *key: changed if key == ("Neg", NEXT, "") else get_schema(*key),
    )
    schemas.find.cache_clear()
    yield
    schemas.find.cache_clear()


def test_only_the_ops_that_a_later_opset_changes_are_refused(later_onnx):
    assert_same(compiled(node("Abs", Input(4), opset=NEXT))(X), abs(X))
    assert_same(compiled(node("Neg", Input(4), opset=NEXT - 1))(X), -X)
    with pytest.raises(pliant.UnsupportedError, match=f"'subject'.*changed in opset {NEXT}"):
        pliant.compile(node("Neg", Input(4), opset=NEXT))


def test_an_unknown_opset_is_refused_wherever_it_is_named():
    builder = ir.Builder(opset=999)
    builder.output("y", builder.op("Neg", builder.input("x", "float32", [])))
    in_function = """<ir_version: 10, opset_import: ["": 21, "local": 1]>
        g (float x) => (y) { y = local.F(x) }
        <domain: "local", opset_import: ["": 999]> F (x) => (y) { y = Neg(x) }"""
    other_domain = """<ir_version: 10, opset_import: ["": 21, "com.microsoft": 999]>
        g (float x) => (y) { y = com.microsoft.Gelu(x) }"""
    for model in builder, parse(in_function), parse(other_domain):
        with pytest.raises(pliant.UnsupportedError, match="opset 999"):
            pliant.compile(model)


@pytest.mark.parametrize(("opset", "shape"), [(6, (3, 1, 1)), (7, (3,))])
def test_an_old_slope_goes_by_channel(opset, shape):
    run = compiled(node("PRelu", Input(4), noise(3), opset=opset))
    assert_same(run(X), np.where(X < 0, X * noise(3).reshape(shape), X))


@pytest.mark.parametrize(("axis", "shape"), [({"axis": 1}, (3, 1, 1)), ({}, (3,))])
def test_old_broadcasting(axis, shape):
    run = compiled(node("Sub", Input(4), noise(3), opset=6, broadcast=1, **axis))
    assert_same(run(X), X - noise(3).reshape(shape))


def test_old_defaults():
    text = "g (float[1, 2] x) => (y) { c = Clip(x) s = Selu(x) y = Concat(c, s) }"
    result = machine(parse(text, opset=1)).run({"x": np.float32([[np.inf, -99]])})["y"]
    assert_same(result, np.float32([[np.inf, -99, np.inf, -1.6732 * 1.0507]]), 1e-6, 0)
