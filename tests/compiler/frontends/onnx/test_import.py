"""Nodes, functions, names and the options of `compile`."""

import numpy as np
import pytest
from onnx import helper

import pliant
from pliant.compiler.frontends.onnx import import_model
from tests.compiler.frontends.onnx.test_control_flow import ramp
from tests.oracle import assert_same, build, check, machine, parse

HEADER = '<ir_version: 10, opset_import: ["": 21, "local": 1]>'
FUNCTION = '<domain: "local", opset_import: ["": 21, "local": 1]>'


def test_all_unsupported_ops_are_in_one_message():
    model = parse("""g (float[3] x, bool c) => (y) {
        [first] a = custom.Foo(x)
        [unused] dead = custom.Dead(x)
        y = If(c) <then_branch = p () => (t) { [inner] t = Bar(a) },
                   else_branch = q () => (e) { [second] e = custom.Foo(a) }>
    }""")
    with pytest.raises(pliant.UnsupportedError) as caught:
        pliant.compile(model)
    assert "custom.Foo (nodes 'first', 'second'); Bar (node 'inner');" in str(caught.value)
    assert "Dead" not in str(caught.value)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("Add(x)", "1 input, but takes at least 2"),
        ("Neg(x, x)", "2 inputs, but takes at most 1"),
        ('Add("", x)', "input 'A' is missing"),
        ("Add(x, i)", r"float32\[3\] and int64\[3\] must be of one type"),
        ("Sqrt(i)", r"int64\[3\], which ONNX does not allow"),
        ("Concat(x, x)", "attribute 'axis' is missing"),
        ("Concat<axis=0.5>(x, x)", "'axis' must be of type int"),
        ("Neg<fast=1>(x)", "attribute 'fast' is not supported"),
        ("Neg(s)", "a sequence of float32"),
    ],
)
def test_nodes_are_checked_against_their_schemas(node, message):
    model = parse(f"g (float[3] x, int64[3] i, seq(float[3]) s) => (y) {{ [it] y = {node} }}")
    with pytest.raises(pliant.ModelError, match=f"node 'it': .*{message}"):
        pliant.compile(model)


def scan(inputs):
    body = "b (float[2] u) => (v) { v = Neg(u) }"
    return f"Scan<num_scan_inputs=1, body = {body}>({inputs})"


def n_grams(counts, indexes):
    return (
        'TfIdfVectorizer<mode="TF", min_gram_length=1, max_gram_length=2, max_skip_count=0, '
        f"pool_int64s=[1, 2, 3], ngram_counts={counts}, ngram_indexes: ints = {indexes}>(i)"
    )


@pytest.mark.parametrize(
    ("opset", "node", "message"),
    [
        (20, 'DFT(f, "", n)', "needs an axis for the signal"),
        (17, "MelWeightMatrix<output_datatype=99>(n, n, n, f, f)", "99 is not the number of"),
        (22, "GridSample(t, x)", "strings cannot be interpolated"),
        (8, scan('"", f'), "needs a batch axis and a sequence axis"),
        (8, scan("n, x"), "sequence_lens is .* must have rank 1"),
        (21, 'Loop<body = b (k) => (z) { z = Neg(f) }>(n, "")', "subgraph takes 1 inputs"),
        (21, 'Loop<body = b (k, c) => () {}>(n, "")', "must give a condition"),
        (21, n_grams([0, 0], [0]), "3 items for n-grams of 2"),
        (21, n_grams([0], []), "ngram_indexes is empty"),
        (21, "Squeeze<axes=[0.5]>(x)", "'axes' must be of type ints"),
        (11, "Gelu(t)", "does not allow"),
        (21, "com.microsoft.Gelu(i)", "does not allow"),
        (21, 'com.microsoft.QuickGelu<alpha="a">(x)', "'alpha' must be of type float"),
        (21, 'com.microsoft.FusedMatMul("", x)', "input 'A' is missing"),
        (21, "com.microsoft.MultiHeadAttention<num_heads=1>(f, f, f)", "query is .* rank 3 or 4"),
        (21, "com.microsoft.Attention<num_heads=1, qkv_hidden_sizes=[1]>(x, x)", "3 entries"),
        (21, "com.microsoft.MatMulNBits<K=1, N=1, block_size=0>(x, b, f)", "must be positive"),
        (21, 'com.microsoft.MatMulNBits<K=2, N=1, block_size=2>(x, b, f, "", n)', "g_idx is"),
        (
            21,
            'com.microsoft.GroupQueryAttention<num_heads=1, kv_num_heads=1>(q, f, f, "", "", i, n)',
            "key is .* must have rank 3",
        ),
    ],
)
def test_a_node_that_does_not_fit_its_op_is_told_why(opset, node, message):
    inputs = "float[1, 1, 2, 2] x, string[1, 1, 2, 2] t, float[1, 1, 2] q, int64[3] i, int64 n"
    text = f"g ({inputs}, float f, uint8[1] b) => (y) {{ [it] y = {node} }}"
    with pytest.raises(pliant.ModelError, match=f"node 'it': .*{message}"):
        pliant.compile(parse(text, opset))


def test_an_opset_from_the_future_is_refused():
    with pytest.raises(pliant.UnsupportedError, match="opset 999"):
        pliant.compile(parse("g (float x) => (y) { y = Neg(x) }", opset=999))


def test_local_functions_pass_attributes_on():
    exe = check(
        f"""{HEADER} g (float[n] x) => (float[n] y) {{
            [outer] a = local.Twice<slope=0.5>(x)
            [other] y = local.Leak(a)
        }}
        {FUNCTION} Twice <slope> (x) => (y) {{
            a = local.Leak<rate: float = @slope>(x)
            y = local.Leak<rate: float = @slope>(a)
        }}
        {FUNCTION} Leak <rate: float = 0.25> (x) => (y) {{ y = LeakyRelu<alpha: float = @rate>(x) }}
        """,
        {"x": ramp(5) - 3},
    )
    kernels = [row for row in exe.packed_functions if row.kind == "kernel"]
    assert {name for row in kernels for name in row.nodes} == {"outer", "other"}


def chain_of_functions(count, body):
    functions = (f"{FUNCTION} F{i} (x) => (y) {{ {body(i)} }}" for i in range(count))
    return parse(f"""{HEADER} g (float[2] x) => (y) {{ y = local.F0(x) }} {" ".join(functions)}
        {FUNCTION} F{count} (x) => (y) {{ y = Identity(x) }}""")


def test_functions_may_not_recurse_or_nest_without_end():
    with pytest.raises(pliant.ModelError, match="calls itself"):
        pliant.compile(chain_of_functions(2, lambda i: f"y = local.F{1 - i}(x)"))
    with pytest.raises(pliant.UnsupportedError, match="nested more than 64 deep"):
        pliant.compile(chain_of_functions(500, lambda i: f"y = local.F{i + 1}(x)"))


def test_a_small_file_may_not_expand_without_end():
    model = chain_of_functions(40, lambda i: f"a = local.F{i + 1}(x) y = local.F{i + 1}(a)")
    with pytest.raises(pliant.UnsupportedError, match="too many nodes"):
        pliant.compile(model)


@pytest.mark.parametrize("summed", [0, 1])
def test_a_spelled_out_log_softmax_keeps_small_results(summed):
    text = """g (float[n, 2] x) => (y) {
        peak = ReduceMax(x, one)
        shifted = Sub(x, peak)
        powers = Exp(shifted)
        total = ReduceSum(powers, axes)
        logarithm = Log(total)
        y = Sub(shifted, logarithm)
    }"""
    x = np.array([[0, -20], [1, 3]], np.float32)
    shifted = (x - x.max(1, keepdims=True)).astype(np.float64)
    exact = shifted - np.log(np.exp(shifted).sum(summed, keepdims=True))
    result = machine(parse(text, one=[1], axes=[summed])).run({"x": x})["y"]
    assert_same(result, exact.astype(np.float32), atol=0 if summed else 1e-6)


def test_placeholder_dims_are_unrelated():
    dims = {"a": ["None", "None"], "b": [-1, ""], "c": [None, "?"], "d": ["a_dim0", "unk"]}
    nodes = [helper.make_node("Neg", [name], [name * 2]) for name in dims]
    vm = machine(build(nodes, {k: (np.float32, v) for k, v in dims.items()}, [k * 2 for k in dims]))
    feed = {name: ramp(2 * i + 1, 2 * i + 2) for i, name in enumerate(dims)}
    assert_same(list(vm.run(feed).values()), [-x for x in feed.values()])


def test_declared_shapes_inside_are_not_trusted():
    text = """g (float[n, 2] x) => (float[1, 2] y, int64[2] s) <float[1, 2] a> {
        a = Neg(x)
        s = Shape(a)
        y = Abs(a)
    }"""
    results = machine(parse(text)).run({"x": ramp(3, 2)})
    assert_same(list(results.values()), [ramp(3, 2), np.array([3, 2])])


def test_awkward_names():
    dims = ["%threads", "'%threads", "i0", 'a "b" {0}', "%n1", "長さ", "s0"]
    names = ["%0", "a.b", "a_b", "{x}", "0", "é\n", "for"]
    nodes = [helper.make_node("Concat", names, ["%1"], name='{"}\\', axis=0)]
    model = build(nodes, {name: (np.float32, [dim]) for name, dim in zip(names, dims)}, ["%1"])
    check(model, {name: ramp(i) for i, name in enumerate(names)})


def test_omitted_inputs_and_outputs_and_an_unused_input():
    model = """g (float[n] x, float top, float[2] unused) => (y, z) {
        y = Clip(x, "", top)
        z, "" = Dropout(top)
    }"""
    check(model, {"x": ramp(4), "top": np.array(2, np.float32), "unused": ramp(2)})


def test_outputs_that_have_no_storage_of_their_own():
    model = parse("g (float[n] x) => (x, w, a, b) { a = Neg(x) b = Identity(a) }", w=ramp(2))
    vm, x = machine(model), ramp(3)
    first = vm.run({"x": x})
    for array in first.values():
        array += 1
    assert_same(list(first.values()), [x + 1, ramp(2) + 1, 1 - x, 1 - x])
    assert_same(list(vm.run({"x": x}).values()), [ramp(3), ramp(2), -x, -x])


TWO_INPUTS = "g (float[n, m] x, float[k, m] w) => (y) { y = Concat<axis=0>(x, w) }"


@pytest.mark.parametrize(
    ("shapes", "inputs", "output"),
    [
        (None, [("n", "m"), ("k", "m")], ("k + n", "m")),
        ({"m": 4, "k": "n"}, [("n", 4), ("n", 4)], ("2*n", 4)),
        ({"x": [2, "m"]}, [(2, "m"), ("k", "m")], ("k + 2", "m")),
    ],
)
def test_shapes(shapes, inputs, output):
    module = import_model(parse(TWO_INPUTS), shapes)
    assert [port.shape for port in module.inputs] == inputs
    assert module.outputs[0].shape == output


def test_a_missing_rank_can_be_given():
    model = build([helper.make_node("Neg", ["x"], ["y"])], {"x": (np.float32, None)}, ["y"])
    assert import_model(model).inputs[0].shape is None
    assert import_model(model, {"x": ["n", 3]}).outputs[0].shape == ("n", 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shapes": {"batch": 1}}, "'batch', which is no dim"),
        ({"shapes": {"z": [1]}}, "'z', which is no input"),
        ({"shapes": {"x": [1]}}, "rank 1, but it has 2"),
        ({"shapes": {"n": -1}}, "the size -1"),
        ({"disable": ["speed"]}, "no optimisation 'speed'"),
        ({"keep": ["nothing"]}, "'nothing'"),
        ({"externals": {"f": print}}, "list of External"),
        ({"max_function_args": 0}, "max_function_args"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(pliant.Error, match=message):
        pliant.compile(parse(TWO_INPUTS), **options)


def test_index_limits():
    text = """g (int32[n, m] ids, int64[n] other) => (a, b, c) {
        wide = Cast<to=7>(ids)
        turned = Transpose(wide)
        a = Gather(table, turned)
        b = Gather<axis=1>(table, ids)
        c = Neg(other)
    }"""
    assert [p.index_limit for p in import_model(parse(text, table=ramp(9, 7))).inputs] == [7, None]


def test_the_backend_interface():
    from pliant import backend

    assert_same(backend.run_node(helper.make_node("Neg", ["x"], ["y"]), [ramp(3)])["y"], -ramp(3))
    assert backend.run_model(parse(TWO_INPUTS), [ramp(1, 2), ramp(2, 2)])[0].shape == (3, 2)
    assert not backend.supports_device("CUDA")
    assert not backend.is_compatible(parse("g (float x) => (y) { y = custom.Foo(x) }"))
