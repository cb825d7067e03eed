"""The corners of the IR's text. tests/property/test_text.py takes whole models through it."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import pliant
from pliant.compiler.ir import allocations, graph, lowered
from pliant.compiler.ir.forms import NODE_FORMS
from pliant.compiler.ir.graph import Block, Compute, Module, Origin, Require, Value
from pliant.compiler.ir.parser import ParseError, grammar, parse_module
from pliant.compiler.ir.printer import elided_constants, format_module
from pliant.compiler.ir.verifier import verify
from pliant.kernels.base.dtypes import BY_NAME, F32, I64, STRING, bits_type
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr, fail, load, reduction
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.text.spelling import KEYWORDS
from pliant.vm.program.program import Port, TensorInfo
from tests import oracle
from tests.compiler.helpers import normal
from tests.compiler.ir.round_trip import round_trip

N = sizes.symbol("n")
X = Value("x", F32, (N,))
AXIS = sizes.axis("i", N)


def module_of(*nodes, results=()):
    return Module({"main": Block((X,), (N,), nodes, results)}, (), ())


def computing(body):
    return module_of(Compute((AXIS,), body, outputs=(Value("y", body.dtype, (N,)),)))


@pytest.mark.parametrize(
    "formula",
    [
        "x[i] - (x[0] - x[1]) - x[2]",
        "(x[i] + 1.0) * -2.0 / (x[0] * x[1])",
        "x[i] * 1.0 + 0.0",
        "float32(1.0) + float32(2.0)",
        "float32(float32(int32(3)))",
        "guard(True, x[i], x[i])",
        "select((x[i] < 0.0) & ((x[0] == inf) | not(x[1] <= -inf)), -0.0, x[i])",
        "guard((i < n - 1)*(i >= 1), x[n - i - 1], nan)",
        "x[i] + 0xffc00001",
        "bitcast(shl(xor(bitcast(x[i], uint32), 4294967295), 1), float32)",
        "x[max(0, opaque(n - 2)) + select(n == 3, 1, broadcast(i, n))]",
        "x[(i // 1) - ((1 - i) // (n + 1))]",
        "x[min(n, n + 1)] + float32(int64(i)) + float32(bool(i <= n))",
        "x[data(int64(x[i]))] + fail(float32, 'at {0}', i)",
        "reduce_max(reduce_add(x[j + k] for k < j + 1) for j < n, i~2 < 3)",
    ],
)
def test_a_formula_is_kept_as_it_is_written(formula):
    text = f"fn main(x: float32[n]):\n  y: float32[n] = [i] -> {formula}\n  return y\n"
    assert format_module(round_trip(parse_module(text))) == text


@pytest.mark.parametrize("name", sorted(BY_NAME))
def test_numbers_keep_their_bits(name):
    dtype = BY_NAME[name]
    bits = bits_type(dtype)
    top = np.iinfo(bits).max
    patterns = np.random.default_rng(0).integers(top, size=58, dtype=bits, endpoint=True)
    corners = np.array([0, 1, top // 2, top // 2 + 1, top - 1, top], bits)
    data = np.concatenate([patterns, corners]).view(I64 if dtype == STRING else dtype)
    constants = tuple(Value("c", dtype, row.shape, row) for row in data.reshape(-1, 16))
    module = module_of(results=constants)
    assert not elided_constants(module)
    round_trip(module)


def test_constants_of_every_shape():
    arrays = [
        np.array(1.5, F32),
        np.zeros((2, 0, 3), F32),
        np.zeros((1, 1), F32),
        normal(2, 3).T,
        np.broadcast_to(np.float32(7), (100, 100)),
        np.broadcast_to(normal(3, 1), (3, 100)),
        normal(17),
        normal(17, seed=1),
    ]
    module = module_of(results=tuple(Value("c", F32, data.shape, data) for data in arrays))
    assert list(elided_constants(module)) == ["c~7", "c~8"]
    round_trip(module)


@pytest.mark.parametrize(
    "name",
    ["", "for", "nan", "float32", "n1", "product", "a b", "1x", "x~2", "`\\{60}", "'\"#\n\udc80é"],
)
def test_any_name_is_safe_and_equal_names_stay_apart(name):
    plain, signed = sizes.symbol(name), sizes.symbol(name, signed=True, high=9)
    a, b, c = (Value(name, F32, (plain,), labels=(name, "other")) for _ in range(3))
    i, k = sizes.axis(name, plain), sizes.axis(name, 3)
    long = sizes.maximum(sizes.minimum(1000000 * plain, 1000000 * signed), k)
    body = reduction(Op.ADD, (k,), a[i] * b[long] - a[long]) + fail(F32, name)
    node = Compute((i,), body, outputs=(c,), origins=(Origin(name, name), Origin(name, "")))
    port = Port(name, (TensorInfo(F32, (name, 2)),), "sequence", True, 7)
    functions = {name: Block((a, b), (plain, signed), (node,), (c,))}
    verify(round_trip(Module(functions, (port,), (port,), (name,), {name: name})))


def test_shared_and_deep_terms_take_linear_room():
    depth = sys.getrecursionlimit() + 1
    size, shared, chain = N, X[AXIS], X[AXIS]
    for step in range(depth):
        size = sizes.Sym.make(Op.MAX, size + step, 2 * size)
        shared, chain = shared * shared, Expr.make(Op.NEG, F32, chain)
    k = sizes.axis("k", 2)
    inside = load(X, k)
    for _ in range(50):
        inside = inside * inside
    terms = (shared, chain, reduction(Op.ADD, (k,), inside))
    for module in module_of(Require(size)), *map(computing, terms):
        text = format_module(module)
        assert len(text) < 60 * depth and "..." not in text
        round_trip(module)


def test_every_kind_of_node_has_a_text():
    kinds = (kind for file in (graph, lowered, allocations) for kind in vars(file).values())
    nodes = {kind for kind in kinds if isinstance(kind, type) and issubclass(kind, graph.Node)}
    with_syntax = {graph.Compute, graph.Branch, *(form.kind for form in NODE_FORMS)}
    assert nodes - with_syntax == {graph.Node, allocations.Allocation}


def test_every_word_of_the_grammar_is_quoted_as_a_name():
    patterns = (terminal.pattern.value for terminal in grammar().lark.terminals)
    assert {pattern for pattern in patterns if pattern.isidentifier()} == KEYWORDS


@pytest.mark.parametrize(
    ("line", "column", "message"),
    [
        ("  y: float32[n] = [i] -> x[i] $ 1", 31, "unexpected '$'"),
        ("  y: float32[n] = [i] x[i]", 23, "did not expect 'x', but '->'"),
        ("  y: float32[n] = [i] ->", 25, "did not expect the end of the line"),
        ("    return x", 5, "did not expect an indented line"),
        (" return x", 2, "no block is indented this far"),
        ("  y: float32[n] = [i] -> z[i]", 26, "nothing is called z"),
        ("  y: float33[n] = [i] -> x[i]", 6, "there is no type float33"),
        ("  y: float32[n] = [i] -> tanhh(x[i])", 26, "there is no function tanhh"),
        ("  y: float32[n] = [i] -> exp(x[i, i])", 30, "x has rank 1, not 2"),
        ("  y: float32[n] = [i] -> x[i] + i", 26, "i is a size, which int64(i) makes a number"),
        ("  y: float32[n] = [i] -> x[i] + int8(1)", 26, "float32 meets int8"),
        ("  y: int8[n] = [i] -> 128", 23, "the number does not fit in int8"),
        ("  y: float32[n] = [i] -> x[x[i]]", 28, "expected a size"),
        ("  y: float32[n] = [i, j] -> x[i]", 19, "y has rank 1, not 2"),
        ("  x: float32[n] = [i] -> 0.0", 3, "x is declared twice"),
        ("  let a = a + 1", 11, "a is defined by itself"),
        ("  y: float32[n] = join(x)", 19, "there is no instruction join"),
        ("  y: float32[n] = concat(x)", 3, "Concat needs axis"),
        ("  y: float32[n] = concat(x, axis=n)", 3, "n cannot be the axis of Concat"),
        ("  y: float32[n] = concat(x, axes=0)", 3, "Concat has no setting axes"),
        ("  kill(x, x)", 3, "kill has no place for the argument x"),
        ("  y: float32[n] = launch f(x)", 26, "there is no kernel f"),
        ("  return n, x", 3, "results are tensors, and then sizes"),
        ("const w: float32[20]", 7, "`constants` must give w as float32[20]"),
        ("const w: float32[3] = [1, 2]", 23, "these numbers do not have the shape [3]"),
    ],
)
def test_an_error_says_where(line, column, message):
    with pytest.raises(ParseError, match=re.escape(f"line 4, column {column}: {message}")):
        parse_module(f"# A comment.\nfn main(x: float32[n]):\n  require(1)\n{line}\n")


def test_the_examples_in_the_docs_are_valid_and_printed_so():
    page = (Path(__file__).parents[3] / "docs/ir.md").read_text()
    examples = re.findall(r"```text\n(.*?)```", page, re.DOTALL)
    assert examples
    for text in examples:
        verify(module := parse_module(text))
        assert format_module(module) == text


def test_every_dump_parses(tmp_path):
    pliant.compile(oracle.parse("g (float[n] x) => (y) { y = Neg(x) }"), dump_ir=tmp_path)
    *dumps, _bytecode = sorted(tmp_path.iterdir())
    assert {parse_module(path.read_text()).level for path in dumps} == set(graph.Level)


def test_compiling_does_not_import_the_parser():
    script = "import sys, pliant._compile, pliant._cli; sys.exit('lark' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
