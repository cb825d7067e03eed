"""An exported library fails as the Python VM does, in the same words, and then goes on working."""

import re
import time
from contextlib import closing
from ctypes import byref

import numpy as np
import pytest

import pliant
from benchmarks.c_library import Failure, Library, Session, ShouldStop
from tests.oracle import parse
from tests.production.test_run_errors import CASES
from tests.vm.c.exported import assert_alike, both, export, library_of

STATUSES = {pliant.InputError: 2, pliant.RunError: 3}
ENDLESS = """g (float[n] x, bool go) => (y) {
    y = Loop<body = b (int64 i, bool on, float[n] a) => (bool still, float[n] c) {
        still = Identity(on)  c = Neg(a) }>(, go, x) }"""


def assert_fail_alike(vm, session, feed):
    with pytest.raises(pliant.Error) as expected:
        vm.run(feed)
    with pytest.raises(Failure) as found:
        session.run(feed)
    assert str(found.value) == str(expected.value)
    assert found.value.status == next(n for t, n in STATUSES.items() if expected.errisinstance(t))


@pytest.mark.parametrize("name", CASES)
def test_bad_values(name):
    text, good, bad = CASES[name]
    with both(text) as (vm, session):
        for values in bad:
            assert_fail_alike(vm, session, {"a": np.int64(values)})
            assert_alike(vm, session, {"a": np.int64(good)})


def test_bad_shapes():
    text = """g (float[n, 3] a, float[n, 3] b, float[m] c, float[m] d) => (y, z) {
        y = Add(a, b)  two = Concat<axis=0>(c, c)  ["{z}"] z = Add(two, d) }"""
    good = {"a": (2, 3), "b": (2, 3), "c": (2,), "d": (4,)}
    with both(text) as (vm, session):
        for change in {"a": (2,)}, {"b": (2, 4)}, {"b": (5, 3)}, {"d": (3,)}, {"d": (2,)}:
            feed = {name: np.ones(shape, np.float32) for name, shape in (good | change).items()}
            assert_fail_alike(vm, session, feed)
        del feed["a"]
        assert_fail_alike(vm, session, feed)
        with pytest.raises(Failure, match="input 'a' is float64, but the model takes float32"):
            session.run(feed | {"a": np.ones((2, 3))})


@pytest.mark.parametrize("name", ["output", "intermediate"])
def test_a_memory_limit(name):
    exe, limit = pliant.compile(parse(CASES[name][0])), {"memory_limit": 1_234_567}
    with closing(Session(library_of(exe), **limit)) as session:
        assert_fail_alike(pliant.VirtualMachine(exe, **limit), session, {"a": np.int64([999, 999])})


def test_runaway_recursion():
    g = pliant.ir.Builder()

    @g.function([(np.int64, [])], [(np.int64, [])])
    def down(n):
        is_last, one = g.op("Equal", n, g.constant(0)), g.constant(1)
        return g.if_(is_last, lambda: n, lambda: g.op("Add", down(g.op("Sub", n, one)), one))

    g.output("y", down(g.input("n", np.int64, [])))
    with both(g) as (vm, session):
        assert_alike(vm, session, {"n": np.array(5000)})
        assert_fail_alike(vm, session, {"n": np.array(-1)})


def test_an_endless_run_can_be_stopped():
    feed, asked = {"x": np.ones(4, np.float32), "go": np.array(True)}, []
    with both(ENDLESS) as (vm, session):
        with pytest.raises(Failure, match=r"^the run was stopped after its timeout of 0\.05 s$"):
            session.run(feed, timeout=0.05)
        stop = ShouldStop(lambda _: asked.append(time.monotonic()) or len(asked) == 3)
        with pytest.raises(Failure, match="cancelled") as caught:
            session.run(feed, should_stop=stop)
        assert caught.value.status == 6 and len(asked) == 3
        assert_alike(vm, session, feed | {"go": np.array(False)})


def test_the_callers_own_outputs():
    x = np.arange(6, dtype=np.float32)
    with both("g (float[n] x) => (y, z) { y = Neg(x)  z = Abs(y) }") as (_, session):
        library = session.library

        def run(*arrays):
            handle, inputs, count, _, output_count = session.arguments({"x": x})
            run.outputs = library.tensors(arrays)
            library.call("run", handle, inputs, count, run.outputs, output_count, None)

        y, z = np.zeros(8, np.float32), np.zeros(6, np.float32)
        run(y, z)
        assert y.tolist() == [*-x, 0, 0] and (z == x).all() and not run.outputs[0].owned
        for arrays, message in [
            ((y[:5], z), "out['y'] has 20 bytes, but that output needs 24"),
            ((y, x), "out['z'] overlaps an input"),
            ((y[2:], y[:6]), "out['z'] overlaps out['y']"),
        ]:
            with pytest.raises(Failure, match=re.escape(message)):
                run(*arrays)


def test_a_sequence_or_a_map_that_does_not_hold_together():
    text = """g (seq(float[a, b]) items, map(int64, float) row) => (y, x) {
        y = SequenceLength(items)  x = ai.onnx.ml.DictVectorizer<int64_vocabulary=[1, 2]>(row) }"""
    four, keys = np.ones(4, np.float32), np.int64([1, 2, 3, 4])
    with both(text) as (_, session):
        columns = max(session.library.inputs[1].dims[1], 3)
        table = np.int64([[2, 2, 2, *[1] * (columns - 3)]])
        good = {"items": four, "items.shapes": table, "row": four, "row.keys": keys}
        assert session.run(good)["y"] == 1
        for change in {"items": four[:3]}, {"items.shapes": -table}, {"items.shapes": table * 9}:
            with pytest.raises(Failure, match="does not fit the sequence's elements"):
                session.run(good | change)
        for bad in keys[::-1], keys[:3]:
            with pytest.raises(Failure, match="a key for each value, in rising order"):
                session.run(good | {"row.keys": bad})


def test_bad_weights(tmp_path):
    def exported(value):
        model = parse(
            "g (float[99] x) => (y) { y = Add(x, w) }", w=np.arange(99, dtype="f") + value
        )
        return export(pliant.compile(model), tmp_path / str(value))

    library, good = Library(exported(1)), (tmp_path / "1" / "model.weights").read_bytes()
    flipped = good[:100] + bytes([good[100] ^ 1]) + good[101:]
    for content, message in [
        (None, "cannot read .*: No such file"),
        (b"", "is truncated: it has 0 bytes"),
        (good[:-1], "is truncated"),
        (good + b"\0", "is damaged: it has"),
        (b"version https://git-lfs" * 9, "is not a file of weights"),
        ((exported(2) / "model.weights").read_bytes(), "has another model's weights"),
        (flipped, "its weights fail their checksum"),
    ]:
        if content is not None:
            (tmp_path / "w").write_bytes(content)
        with pytest.raises(Failure, match=message) as caught:
            Session(library, weights=bytes(tmp_path / "w"))
        assert caught.value.status == 4
    Session(library, weights=bytes(tmp_path / "w"), skip_checksum=1).close()
    with pytest.raises(Failure, match="Is a directory"):
        Session(library, weights=bytes(tmp_path))
    with pytest.raises(Failure, match="`threads` must be"):
        Session(library, threads=-1)
    with pytest.raises(Failure, match="keeps no state"):
        library.call("state_new", library.model, byref(type(library.model)()))
