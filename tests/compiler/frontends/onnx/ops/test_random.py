import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pliant
from tests.compiler.frontends.onnx.ops.single import Input, compiled, node, noise, ramp
from tests.oracle import assert_same, machine, parse

COUNT = 40_000


def test_uniform_samples_fill_their_range_and_are_independent():
    x = compiled(node("RandomUniform", shape=[COUNT], low=2.0, high=4.0, seed=1.0))()
    assert 2 <= x.min() < x.max() <= 4
    assert_same(np.histogram(x, 8, (2, 4))[0] / COUNT, np.full(8, 1 / 8), atol=0.01)
    assert abs(np.corrcoef(x[1:], x[:-1])[0, 1]) < 0.02


def test_normal_samples_have_their_moments():
    x = compiled(node("RandomNormalLike", Input(2), mean=3.0, scale=2.0, seed=2.0))(
        ramp(COUNT // 5, 5)
    )
    z = (x.astype("f8") - 3) / 2
    assert_same(
        np.array([(z**k).mean() for k in (1, 2, 3, 4)]), np.array([0.0, 1, 0, 3]), 0.04, 0.06
    )


SEEDED = {
    "RandomUniform": (node("RandomUniform", shape=[99], seed=5.0), ()),
    "RandomNormal": (node("RandomNormal", shape=[99], seed=0.0), ()),
    "RandomUniformLike": (node("RandomUniformLike", ramp(99), seed=5.0), ()),
    "RandomNormalLike": (node("RandomNormalLike", Input(1), seed=5.0), (ramp(99),)),
    "Bernoulli": (node("Bernoulli", np.full(99, 0.5, "f"), seed=5.0), ()),
    "Multinomial": (node("Multinomial", np.zeros((1, 9), "f"), sample_size=99, seed=5.0), ()),
    "Dropout": (node("Dropout", ramp(99), np.float32(0.5), np.array(True), seed=5), ()),
}


@pytest.mark.parametrize("name", SEEDED)
def test_each_run_advances_a_seeds_stream_and_a_new_vm_repeats_it(name):
    model, inputs = SEEDED[name]
    first, second = (
        [run(*inputs).tobytes() for _ in range(3)] for run in (compiled(model), compiled(model))
    )
    assert first == second and len(set(first)) == 3


def test_without_a_seed_nothing_repeats():
    first, second = (compiled(node("RandomUniform", shape=[9])) for _ in range(2))
    assert len({run().tobytes() for run in (first, first, second)}) == 3


@pytest.mark.parametrize("target", ["cpu", "opencl:portable"])
def test_each_trip_advances_the_stream_as_a_run_does(target):
    text = """g (int64 n) => (all) {
        all = Loop(n, "") <body = b (int64 i, bool go) => (bool on, float[1, 4] y) {
            on = Identity(go)
            z = RandomUniform<shape = [1, 4], seed = 3.0>()
            y = MatMul(z, w)
        }>
    }"""
    vm = machine(parse(text, w=np.eye(4, dtype="f")), target=target)
    trips = np.concatenate([vm.run({"n": n})["all"] for n in (2, 0, 3)])
    alone = compiled(node("RandomUniform", shape=[1, 4], seed=3.0))
    assert_same(trips, np.stack([alone() for _ in range(5)]), 0, 0)
    assert len(np.unique(trips)) == trips.size


def test_nodes_with_one_seed_each_have_their_own_stream():
    text = """g () => (a, b, c) {
        a = RandomNormal<shape = [9], seed = 1.0>()
        b, c = custom.Pair()
    }
    <domain: "custom", opset_import: ["": 21]>
    Pair () => (p, q) {
        p = RandomNormal<shape = [9], seed = 1.0>()
        q = RandomNormal<shape = [9], seed = 1.0>()
    }"""
    run = compiled(parse(text))
    first, second = ({x.tobytes() for x in run()} for _ in range(2))
    assert len(first) == len(second) == 1 and first != second


def test_a_node_has_one_stream_whatever_the_rank_of_its_input():
    text = """g (bool flat, float[9] x) => (y) <int64[1] zero = {0}> {
        either = If(flat) <
            then_branch = t () => (a) { a = Identity(x) },
            else_branch = e () => (b) { b = Unsqueeze(x, zero) }>
        y = RandomUniformLike<seed = 1.0>(either)
    }"""
    run = compiled(parse(text))
    assert len({run(flat, ramp(9)).tobytes() for flat in (True, False, True)}) == 3


def test_threads_that_share_a_vm_share_out_its_stream():
    alone, shared = (compiled(SEEDED["RandomUniform"][0]) for _ in range(2))
    with ThreadPoolExecutor(4) as pool:
        drawn = set(pool.map(lambda _: shared().tobytes(), range(200)))
    assert len(drawn) == 200 and drawn == {alone().tobytes() for _ in range(200)}


def test_equal_nodes_draw_different_numbers():
    text = """g () => (a, b) {
        a = RandomNormal<shape=[9]>()
        b = RandomNormal<shape=[9]>()
    }"""
    a, b = compiled(parse(text))()
    assert (a != b).any()


def test_bernoulli_follows_its_probabilities():
    p = np.float32([0, 0.2, 1])
    hits = compiled(node("Bernoulli", Input(2), seed=3.0))(np.tile(p, (COUNT, 1)))
    assert_same(hits.mean(0), p, 0.05, 0)


def test_multinomial_follows_the_softmax():
    run = compiled(node("Multinomial", Input(2), sample_size=COUNT, seed=4.0))
    (samples,) = run([[50, -np.inf, 50 + math.log(3)]])
    assert_same(np.bincount(samples) / COUNT, np.array([0.25, 0, 0.75]), 0.04, 0)


def test_dropout_drops_only_in_training():
    run = compiled(node("Dropout", Input(1), Input(0), Input(0, bool), outputs=2, seed=6))
    x = noise(COUNT)
    assert_same(run(x, 0.25, False), [x, np.ones(COUNT, bool)], 0, 0)
    y, mask = run(x, 0.25, True)
    assert_same(y, x * mask / np.float32(0.75))
    assert abs(mask.mean() - 0.75) < 0.01
    with pytest.raises(pliant.Error, match="ratio"):
        run(x, 1, True)


def test_multinomial_never_draws_a_class_that_is_masked():
    logits = np.full((3, 5000), -np.inf, np.float32)
    logits[0, [0, 4999]], logits[1, [7, 9]], logits[2, 11] = 1e30, (0, np.log(3)), np.nan
    model = parse("g (float[3, n] x) => (y) { y = Multinomial<sample_size = 4000, seed = 1.0>(x) }")
    y = machine(model).run({"x": logits})["y"]
    assert [set(row) for row in y.tolist()] == [{0, 4999}, {7, 9}, {11}]
    assert abs((y[1] == 9).mean() - 0.75) < 0.03
