"""A fault of ours never passes for a fault of the model."""

import onnx
import pytest

import pliant
from pliant._cli import main
from pliant.compiler.frontends.onnx.ops.registry import OPERATORS, Operator
from pliant.kernels.base.errors import InternalError
from tests.oracle import parse

ALONE = "g (float x) => (y) { [it] y = Neg(x) }"
IN_AN_ARM = """g (float x, bool c) => (y) {
    y = If(c) <then_branch = p () => (t) { [it] t = Neg(x) },
               else_branch = q () => (e) { e = Abs(x) }>
}"""


@pytest.fixture(autouse=True)
def typo(monkeypatch):
    monkeypatch.setitem(OPERATORS, ("", "Neg"), [Operator(1, lambda g, x: x.shaep)])


@pytest.mark.parametrize("text", [ALONE, IN_AN_ARM])
def test_a_fault_in_a_definition_names_its_node(text):
    with pytest.raises(InternalError, match=r"^Neg node 'it': .*a fault in Pliant") as caught:
        pliant.compile(parse(text))
    assert not isinstance(caught.value, pliant.Error)
    assert isinstance(caught.value.__cause__, AttributeError)


def test_the_command_line_shows_the_traceback(tmp_path, capsys):
    onnx.save(parse(ALONE), tmp_path / "model.onnx")
    assert main(["compile", str(tmp_path / "model.onnx"), "-o", str(tmp_path / "model.plx")]) == 70
    shown = capsys.readouterr().err
    assert "x.shaep" in shown and "internal error: Neg node 'it'" in shown
