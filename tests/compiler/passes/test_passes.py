from dataclasses import replace

import numpy as np
import pytest

import pliant
from pliant.compiler.ir import control, tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Block, Call, External, Module, Value
from pliant.compiler.ir.printer import format_module
from pliant.compiler.ir.verifier import InvalidModuleError, verify
from pliant.compiler.options import Options
from pliant.compiler.passes.dead_code import remove_dead_code
from pliant.compiler.targets import parse_target
from pliant.kernels.base.dtypes import F32
from pliant.kernels.ir.sizes import symbol
from tests import oracle

N = symbol("n")
OPTIONS = Options(parse_target("cpu"))


def module_of(build, **functions):
    g, x = Graph(), Value("x", F32, (N, 6))
    result = build(g, x)
    return Module({"main": Block((x,), (N,), tuple(g.nodes), (result,)), **functions}, (), ())


def negated(g, x):
    return tensors.elementwise(g, lambda a: -a, x)


def externals(module):
    return [node.name for node in module.all_nodes() if isinstance(node, External)]


def test_a_graph_prints_as_index_expressions():
    module = module_of(lambda g, x: negated(g, tensors.reshape(g, x, (N, 2, 3))))
    assert format_module(module).splitlines() == [
        "fn main(x: float32[n, 6]):",
        "  %0: float32[n, 2, 3] = [i0, i1, i2] -> x[i0, 3*i1 + i2] with is_reshape=True  # ''",
        "  %1: float32[n, 2, 3] = [i0, i1, i2] -> neg(%0[i0, i1, i2])  # ''",
        "  return %1",
    ]


def test_the_verifier_finds_a_use_before_its_definition():
    module = module_of(lambda g, x: negated(g, negated(g, x)))
    verify(module)
    with pytest.raises(InvalidModuleError, match="%0 is used before it is defined"):
        verify(module.transformed(lambda block: replace(block, nodes=block.nodes[::-1])))


def test_unused_calls_go_only_if_they_are_pure():
    def build(g, x):
        for name, pure in ("first", False), ("pure", True), ("second", False):
            g.external(name, [negated(g, x)], [(F32, ())], pure)
        control.branch(g, N > 1, lambda: g.external("inner", [], [], False), lambda: [])
        return x

    assert externals(remove_dead_code(module_of(build), OPTIONS)) == ["first", "second", "inner"]


@pytest.mark.parametrize("pure", [False, True])
def test_effects_are_seen_through_called_functions(pure):
    leaf = Block((), (), (External("log", (), pure),), ())
    middle = Block((), (), (Call("leaf", (), ()),), ())

    def build(g, x):
        g.add(Call("middle", (), ()))
        return x

    module = remove_dead_code(module_of(build, middle=middle, leaf=leaf), OPTIONS)
    assert externals(module) == ([] if pure else ["log"])
    assert list(module.functions) == (["main"] if pure else ["main", "middle", "leaf"])


def test_the_lowered_module_holds_graph_and_loop_functions(tmp_path):
    pliant.compile(oracle.parse("g (float[n] x) => (y) { y = Neg(x) }"), dump_ir=tmp_path)
    (lowered,) = tmp_path.glob("*-lower.txt")
    assert "= launch neg(" in lowered.read_text()
    assert "for i0 in grid(s0):\n    out0[i0] = neg(in0[i0])" in lowered.read_text()


@pytest.mark.parametrize(("reader", "divides"), [("Erf", False), ("Floor", True)])
def test_a_reciprocal_replaces_a_division_only_where_an_ulp_cannot_show(reader, divides, tmp_path):
    model = oracle.parse(
        f"g (float[n] x) => (y) {{ q = Div(x, c)  y = {reader}(q) }}", c=np.float32(3)
    )
    oracle.check(model, {"x": np.arange(-9, 99, dtype=np.float32)}, dump_ir=tmp_path)
    (dump,) = tmp_path.glob("*-reciprocals.txt")
    assert ("/ 3.0" in dump.read_text(), "* 0.333" in dump.read_text()) == (divides, not divides)
