"""After every pass, a module's text parses back to the same module, which compiles as before.

PLIANT_TEXT_SEEDS=FIRST:STOP draws other graphs than the usual ones, as `make fuzz-text` does.
"""

import os

import numpy as np
import pytest

import pliant
from pliant import ir
from pliant._compile import importable
from pliant.compiler.backend.machine_code import MachineCode
from pliant.compiler.backend.program import write_program
from pliant.compiler.frontends.onnx import import_model
from pliant.compiler.ir.printer import format_module
from pliant.compiler.ir.verifier import verify
from pliant.compiler.options import Options
from pliant.compiler.pipeline import PASSES, run_passes
from pliant.compiler.targets import parse_target
from pliant.kernels.base.limits import deep_recursion
from tests import oracle
from tests.compiler.helpers import normal
from tests.compiler.ir.round_trip import round_trip
from tests.decoders import decoder
from tests.property.recipes import FAMILIES, random_graph

SEEDS = range(*map(int, os.environ.get("PLIANT_TEXT_SEEDS", "0:6").split(":")))
TARGETS = ["cpu", "opencl:portable"]


def through_text(model, target, externals=(), **settings):
    """Runs the passes twice: as usual, and with each one reading the text of the last."""
    options = Options(parse_target(target), **settings)
    module = parsed = import_model(importable(model), None, list(externals), options.keep)
    text = None
    for step in PASSES:
        if not step.applies(options):
            continue
        given = contents(module), contents(parsed)
        with deep_recursion():
            module, parsed = (run_passes(m, [step], options) for m in (module, parsed))
        if text and given == (contents(module), contents(parsed)):
            continue
        before, text = text, format_module(module)
        # A procedure's text has its workload key.
        assert format_module(parsed) == text, f"{step.name} treats the parsed module differently"
        if text != before:
            verify(parsed := round_trip(module))
    return module, parsed, options


def contents(module):
    """Equal after a pass that has left the very same nodes in place."""
    return module.level, [*module.all_nodes()], [b.results for b in module.functions.values()]


def machine(module, options, **settings):
    with deep_recursion(), MachineCode(options.target) as code:
        program = write_program(module, options, code)
    return pliant.VirtualMachine(pliant.Executable(program), _checked=True, **settings)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_graphs(seed):
    """The seeds go through the families in turn, and each family through the targets."""
    turn, place = divmod(seed, len(FAMILIES))
    target = TARGETS[(turn + place) % len(TARGETS)]
    model, runs = random_graph(seed, list(FAMILIES)[place])
    _, parsed, options = through_text(model, target)
    if target == "cpu":
        vm = machine(parsed, options)
        for inputs, outputs in runs:
            results = vm.run(inputs)
            for name, expected in outputs.items():
                expected.check(results[name], name)


def recursion():
    b = ir.Builder()
    count, vector = ("int64", []), ("float32", [None])

    @b.function([count, ("float32", ["n"])], [vector])
    def repeat(times, x):
        def longer():
            return b.op("Concat", repeat(b.op("Sub", times, 1), x), b.op("Neg", x), axis=0)

        return b.if_(b.op("Greater", times, 1), longer, lambda: x)

    b.output("y", repeat(b.input("times", *count), b.input("x", *vector)))
    return b, {"times": 3, "x": normal(2)}


def loop_and_branch():
    text = """g (int64 trips, bool go, float[n] x) => (last, all) {
        last, all = Loop<body = b (int64 i, bool c, float[?] a) => (more, next, item) {
            more = Less(i, two)
            next = If<then_branch = t () => (p) { p = Concat<axis=0>(a, x) },
                      else_branch = e () => (q) { q = Neg(a) }>(more)
            item = Tanh(x)
        }>(trips, go, x)
    }"""
    return oracle.parse(text, two=np.int64(2)), {"trips": 5, "go": True, "x": normal(3)}


def recurrence():
    text = "g (float[t, 2, 8] x) => (y) { y = RNN<hidden_size=8>(x, w, r) }"
    return oracle.parse(text, w=normal(1, 8, 8), r=normal(1, 8, 8, seed=1)), {"x": normal(3, 2, 8)}


def strings_and_containers():
    model = oracle.parse(
        """g (string[n] s, optional(float[2]) o, seq(float[?]) q, int64[k] i) => (e, h, c, r) {
            e = Equal(s, word)
            h = OptionalHasElement(o)
            c = SequenceLength(q)
            r = Gather(words, i)
        }""",
        word=np.array("it's", object),
        words=np.array(["a\nb", "é", ""], object),
    )
    model.metadata_props.add(key="author's note", value="# none\n")
    return model, {"s": ["it's", "x"], "o": None, "q": [normal(2)], "i": [2, 0]}


def winograd():
    text = "g (float[1, 32, 8, 8] x) => (y) { c = Conv<pads=[1, 1, 1, 1]>(x, k) y = Relu(c) }"
    return oracle.parse(text, k=normal(32, 32, 3, 3)), None


def products():
    text = """g (float[n, 64] x, uint8[n, 16] a) => (y, z) {
        p = MatMul(x, w)  b = Add(p, bias)  y = Softmax(b)  z = MatMulInteger(a, q)
    }"""
    narrow = normal(64, 256).astype(np.float16).astype(np.float32)
    return oracle.parse(text, w=narrow, bias=normal(256), q=np.ones((16, 8), np.int8)), None


@pytest.mark.parametrize(
    ("make", "target"),
    [
        *((make, target) for make in (recursion, loop_and_branch, products) for target in TARGETS),
        *((make, "cpu") for make in (recurrence, strings_and_containers, winograd)),
    ],
)
def test_chosen_models(make, target):
    model, inputs = make()
    module, parsed, options = through_text(model, target)
    if target == "cpu" and inputs is not None:
        expected, results = (machine(m, options).run(inputs) for m in (module, parsed))
        oracle.assert_same(list(results.values()), list(expected.values()), rtol=0, atol=0)


@pytest.mark.parametrize("pure", [False, True])
def test_externals(pure):
    model = oracle.parse("g (float[n] x) => (y) { a = Neg(x) [ours] y = Add(a, x) }")
    external = pliant.External("f", nodes=["ours"], pure=pure)
    _, parsed, options = through_text(model, "cpu", [external])
    vm = machine(parsed, options, externals={"f": lambda a, b, out: a * b})
    oracle.assert_same(vm.run({"x": normal(3)})["y"], -(normal(3) ** 2))


def test_pins():
    model = oracle.parse("g (float[n] x) => (y) { a = Neg(x) b = Exp(a) y = Abs(b) }")
    _, parsed, _ = through_text(model, "opencl:portable", pin={"Exp": "cpu"})
    assert format_module(parsed).count("device_copy") == 4


@pytest.mark.parametrize(
    ("cache", "target"), [("concat", "opencl:portable"), ("grouped", "cpu"), ("scatter_nd", "cpu")]
)
def test_a_decoder_with_state(cache, target):
    module, parsed, _ = through_text(decoder(cache, 1), target, state="auto", last={"logits"})
    assert parsed.states == module.states != ()
