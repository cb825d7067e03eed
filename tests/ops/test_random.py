import math

import numpy as np
import pytest

import pliant
from tests.ops.single import Input, compiled, node, noise, ramp
from tests.oracle import assert_same, parse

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


def test_only_a_seed_makes_runs_repeat():
    seeded, free = (compiled(node("RandomUniform", shape=[9], seed=seed)) for seed in (5.0, None))
    assert_same(seeded(), seeded(), 0, 0)
    assert (free() != free()).any()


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
