import ml_dtypes
import numpy as np
import pytest

import pliant
from tests import oracle
from tests.compiler.helpers import TARGETS, constant_bytes, ints, kernels, names, normal

PRODUCT = "g ({type}[n, {depth}] x) => (y) {{ y = {op}(x, w) }}"


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("depth, columns", [(1, 3), (37, 65), (1100, 130), (50, 24)])
def test_every_tile_height_and_tail(target, depth, columns):
    model = oracle.parse(
        PRODUCT.format(type="float", depth=depth, op="MatMul"), w=normal(depth, columns)
    )
    feeds = ({"x": normal(n, depth)} for n in (*range(10), 13, 193, 400))
    oracle.check(model, *feeds, atol=2e-4, target=target)


def test_all_sizes_of_a_product_may_be_dynamic():
    text = "g (float[b, m, k] x, float[b, k, n] w) => (y) { y = MatMul(x, w) }"
    shapes = (2, 1, 5, 3), (1, 7, 0, 9), (2, 0, 4, 4), (1, 50, 600, 70), (3, 2, 33, 1)
    feeds = ({"x": normal(b, m, k), "w": normal(b, k, n, seed=1)} for b, m, k, n in shapes)
    oracle.check(text, *feeds, atol=2e-4)


@pytest.mark.parametrize("shift", [1, 10**12])
def test_padded_rows_look_up_no_index(shift):
    model = oracle.parse(
        """g (float[5, 8] x, float[8, 16] w, float[n, 0] shift) => (y) {
            before = Shape(shift)  after = Neg(before)  pads = Concat<axis=0>(before, after)
            rows = Gather(x, order)  shifted = Pad(rows, pads)  y = MatMul(shifted, w)
        }""",
        order=ints(4, 0, 2, 1),
    )
    x, w = normal(5, 8), normal(8, 16)
    expected = np.zeros((4, 16), np.float32)
    expected[shift:] = x[[4, 0, 2, 1]][:-shift] @ w
    y = oracle.machine(model).run({"x": x, "w": w, "shift": np.zeros((shift, 0), np.float32)})["y"]
    oracle.assert_same(y, expected)


@pytest.mark.parametrize("narrow", [ml_dtypes.bfloat16, np.float16])
def test_exactly_narrow_weights_are_stored_narrow_and_give_the_same_bits(narrow):
    weights = normal(600, 128).astype(narrow).astype(np.float32)
    model = oracle.parse(PRODUCT.format(type="float", depth=600, op="MatMul"), w=weights)
    small, full = pliant.compile(model), pliant.compile(model, disable=["narrow_weights"])
    assert (constant_bytes(small), constant_bytes(full)) == (weights.nbytes // 2, weights.nbytes)
    for rows in 1, 5, 40:
        ours, theirs = (
            pliant.VirtualMachine(e).run({"x": normal(rows, 600)}) for e in (small, full)
        )
        np.testing.assert_array_equal(ours["y"], theirs["y"])


def test_one_inexact_weight_keeps_them_all_wide():
    weights = np.ones((600, 128), np.float32)
    weights[-1, -1] += 2**-20
    model = oracle.parse(PRODUCT.format(type="float", depth=600, op="MatMul"), w=weights)
    assert constant_bytes(pliant.compile(model)) == weights.nbytes


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("left, right", [("uint8", "int8"), ("int8", "int8"), ("uint8", "uint8")])
@pytest.mark.parametrize("depth", [64, 67])
def test_products_of_bytes_never_saturate(target, left, right, depth):
    def extremes(dtype, *shape):
        return np.where(normal(*shape) > -1, np.iinfo(dtype).max, np.iinfo(dtype).min).astype(dtype)

    weights = extremes(right, depth, 35)
    model = oracle.parse(PRODUCT.format(type=left, depth=depth, op="MatMulInteger"), w=weights)
    vm = oracle.machine(model, target=target)
    for x in extremes(left, 1, depth), extremes(left, 11, depth):
        np.testing.assert_array_equal(vm.run({"x": x})["y"], x.astype(np.int32) @ weights)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("weight", [-65, -64, 64, 65])
def test_weights_at_the_edge_of_seven_bits_never_saturate(target, weight):
    weights = np.full((70, 130), weight, np.int8)
    model = oracle.parse(PRODUCT.format(type="uint8", depth=70, op="MatMulInteger"), w=weights)
    vm = oracle.machine(model, target=target)
    for rows in 1, 3, 20:
        y = vm.run({"x": np.full((rows, 70), 255, np.uint8)})["y"]
        np.testing.assert_array_equal(y, np.full((rows, 130), 70 * 255 * weight))


@pytest.mark.parametrize(
    "channels, pads", [(32, [1, 1, 1, 1]), (40, [0, 2, 1, 0]), (272, [1, 1, 1, 1])]
)
def test_winograd_agrees_with_the_direct_sum(channels, pads):
    model = oracle.parse(
        f"""g (float[b, {channels}, h, w] x) => (y) {{
            c = Conv<pads={pads}>(x, k, bias)  r = Relu(c)  y = Add(r, r)
        }}""",
        k=normal(channels, channels, 3, 3) / (3 * channels**0.5),
        bias=normal(channels),
    )
    feeds = [{"x": normal(b, channels, h, w)} for b, h, w in [(1, 3, 3), (2, 9, 14), (0, 4, 4)]]
    fast, direct = (oracle.check(model, *feeds, atol=1e-4, disable=d) for d in ([], ["winograd"]))
    assert len(kernels(fast)) == (1 if channels < 100 else 3)
    assert constant_bytes(fast) > 1.7 * constant_bytes(direct)


@pytest.mark.parametrize("channels, launches", [(32, 1), (128, 3)])
@pytest.mark.parametrize(
    "ending",
    [
        "s = Sigmoid(c)  m = Mul(c, s)  y = Add(m, x)",
        "r = Relu(c)  y = Concat<axis=1>(c, r)",
        "t = Transpose<perm=[0, 2, 3, 1]>(c)  y = Flatten(t)",
        "y = Flatten<axis=2>(c)",
    ],
)
def test_winograd_takes_any_epilogue_also_in_tiles_over_the_edge(channels, launches, ending):
    model = oracle.parse(
        f"g (float[b, {channels}, h, w] x) => (y) {{ c = Conv<pads=[1, 1, 1, 1]>(x, k) {ending} }}",
        k=normal(channels, channels, 3, 3) / (3 * channels**0.5),
    )
    feeds = [{"x": normal(b, channels, h, w)} for b, h, w in [(1, 1, 1), (2, 9, 14), (1, 31, 28)]]
    assert len(kernels(oracle.check(model, *feeds, atol=1e-4))) == launches


@pytest.mark.parametrize(
    "attributes",
    [
        "pads=[3, 3, 3, 3], strides=[2, 2]",
        "pads=[0, 2, 1, 0], dilations=[2, 1]",
        "dilations=[1, 2]",
        'auto_pad="SAME_LOWER", strides=[1, 3]',
    ],
)
def test_a_convolution_over_three_channels(attributes):
    model = oracle.parse(
        f"g (float[b, 3, h, w] x) => (y) {{ y = Conv<{attributes}>(x, k) }}", k=normal(24, 3, 3, 5)
    )
    shapes = (1, 5, 9), (2, 11, 38), (0, 9, 9)
    oracle.check(model, *({"x": normal(b, 3, h, w)} for b, h, w in shapes), atol=1e-4)


def test_a_depthwise_filter_runs_along_the_channels():
    model = oracle.parse(
        """g (float[1, 4, h, w] x) => (y) {
            a = Conv(x, wide)  d = Conv<group=32, pads=[1, 1, 1, 1]>(a, each)  y = Conv(d, narrow)
        }""",
        wide=normal(32, 4, 1, 1),
        each=normal(32, 1, 3, 3),
        narrow=normal(8, 32, 1, 1),
    )
    exe = oracle.check(model, {"x": normal(1, 4, 5, 9)}, {"x": normal(1, 4, 1, 1)}, atol=1e-4)
    assert names(exe) == ["conv", "conv_1", "conv_2"]
    assert "vectorize i1 " in kernels(exe)[1].schedule  # Axis 1 of the result.


def test_a_convolution_over_three_channels_reads_a_copy_with_them_last():
    model = oracle.parse("g (float[1, 3, h, w] x) => (y) { y = Conv(x, k) }", k=normal(24, 3, 3, 3))
    x = normal(1, 3, 10, 12)
    for disable, copied in ([], x.nbytes), (["pack_small_channel_conv"], 0):
        assert oracle.machine(model, disable=disable).profile({"x": x}).copied_bytes == copied


RECURRENCE = """g (float[n, 1, 20] x, int64 trips) => (h, ys) {{
    s = Shape(x)  length = Gather(s, zero)
    h, ys = Loop<body = step (int64 t, bool go, float[1, 300] old)
            => (bool go, new, float[1, 300] y) {{
        row = Gather(x, t)  a = MatMul(row, w)  b = MatMul(old, r)  c = Add(a, b)
        new = Tanh(c)  y = Identity(new)
    }}>({trips}, "", first)
}}"""


def recurrence(trips):
    weights = {"w": normal(20, 300), "r": normal(300, 300) / 30, "first": normal(1, 300)}
    return oracle.parse(RECURRENCE.format(trips=trips), zero=np.int64(0), **weights)


def test_an_input_projection_leaves_its_loop():
    feeds = [{"x": normal(n, 1, 20), "trips": np.array(0)} for n in (1, 2, 9)]
    exe = oracle.check(recurrence("length"), *feeds, atol=1e-4)
    for threads in 1, 2:
        vm = pliant.VirtualMachine(exe, threads=threads)
        calls = [c.count for c in vm.profile(feeds[-1]).calls if "matmul" in c.function.name]
        assert calls == [1, 9]
        expected = oracle.machine(recurrence("length"), disable=["hoist"]).run(feeds[-1])
        np.testing.assert_allclose(vm.run(feeds[-1])["ys"], expected["ys"], atol=1e-4)


def test_memory_for_hoisted_projections_does_not_grow_with_the_trips():
    model = oracle.parse(
        """g (float[n, 40, 20] x) => (total) {
            total = Scan<num_scan_inputs=1, body = step (float[40, 300] old, float[40, 20] row)
                => (new) { a = MatMul(row, w)  new = Add(a, old) }>(zeros, x)
        }""",
        w=normal(20, 300),
        zeros=np.zeros((40, 300), np.float32),
    )
    feeds = [{"x": normal(trips, 40, 20)} for trips in (100, 1000, 1)]
    vm = pliant.VirtualMachine(oracle.check(model, *feeds, atol=2e-3))
    few, many = (vm.profile(feed) for feed in feeds[:2])
    assert few.peak_bytes == many.peak_bytes < 3 << 20
    assert 1 < next(c.count for c in many.calls if "matmul" in c.function.name) < 50


def test_a_projection_stays_behind_the_check_of_its_index():
    vm = oracle.machine(recurrence("trips"))
    assert vm.run({"x": normal(3, 1, 20), "trips": np.array(2)})["ys"].shape == (2, 1, 300)
    with pytest.raises(pliant.RunError, match="Gather"):
        vm.run({"x": normal(3, 1, 20), "trips": np.array(4)})


@pytest.mark.parametrize("twice", [False, True])
def test_a_tied_embedding_is_stored_once(twice):
    table = normal(4100, 64)
    head = "" if twice else "head = Transpose(table)"
    model = oracle.parse(
        f"g (int64[n] ids) => (y) {{ e = Gather(table, ids)  {head}  y = MatMul(e, head) }}",
        table=table,
        **({"head": table.T.copy()} if twice else {}),
    )
    exe = oracle.check(model, {"ids": np.array([0, 4099, -1, 77])}, atol=1e-4)
    assert constant_bytes(exe) < 1.05 * table.nbytes
