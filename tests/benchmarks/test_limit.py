"""The limit counts the instructions and bytes that a run really uses."""

import numpy as np
import pytest

import pliant
from benchmarks import machine
from benchmarks.work import Work, work_of
from tests import oracle

RNG = np.random.default_rng(0)
PRODUCT = 2 * 5 * 128 * 256


def work(text, feed, **weights):
    executable = pliant.compile(oracle.parse(text, **weights))
    return work_of(executable._program, pliant.VirtualMachine(executable).profile(feed))


def test_a_product_of_bytes_is_not_counted_as_floats():
    found = work(
        "g (uint8[n, 128] x) => (int32[n, 256] y) { y = MatMulInteger(x, w) }",
        {"x": np.ones((5, 128), np.uint8)},
        w=RNG.integers(-127, 128, (128, 256), np.int8),
    )
    assert found.byte_ops == PRODUCT
    assert found.float_ops < PRODUCT / 10
    assert found.weight_bytes >= 128 * 256


def test_only_the_weights_that_a_run_streams_are_counted():
    found = work(
        """g (int64[n] ids, bool c) => (float[n, 256] y) {
            x = Gather(table, ids)
            y = If(c) <
                then_branch = t () => (float[n, 256] a) { a = MatMul(x, taken) },
                else_branch = e () => (float[n, 256] b) { b = MatMul(x, skipped) }
            >
        }""",
        {"ids": np.arange(5), "c": np.array(True)},
        table=RNG.random((1000, 128), np.float32),
        taken=RNG.random((128, 256), np.float32),
        skipped=RNG.random((128, 256), np.float32),
    )
    assert found.byte_ops == 0
    assert found.float_ops >= PRODUCT
    assert found.weight_bytes == 4 * 128 * 256


@pytest.mark.parametrize(
    ("run", "seconds"),
    [
        (Work(float_ops=100, byte_ops=400, weight_bytes=0, launches=1), 10 + 10),
        (Work(0, 0, weight_bytes=100, launches=1), 0),
        (Work(0, 0, weight_bytes=10_000, launches=1), 9_900 / 50),
        (Work(0, 0, weight_bytes=50_000, launches=1), (50_000 - 10_000) / 5),
        (Work(100_000, 0, weight_bytes=50_000, launches=1), 10_000),
    ],
    ids=["sums", "first cache", "second cache", "memory", "overlap"],
)
def test_the_least_time_is_that_of_the_slowest_part(monkeypatch, run, seconds):
    monkeypatch.setattr(machine, "_cache_capacities", lambda threads: [100, 10_000])
    limits = machine.Limits(threads=1)
    limits.peaks = {"floats": 10, "bytes": 40}
    limits.bandwidths = {1_000: 50, 50_000: 5}
    assert limits.seconds(run) == pytest.approx(seconds)
