"""An exported library gives just what the Python VM gives."""

import ctypes
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

import pliant
from benchmarks.c_library import External, Function, Library, Session
from pliant.vm.host import host_cpu
from tests.conformance import node_cases
from tests.golden import model as golden
from tests.golden.regenerate import HERE
from tests.oracle import assert_same, parse
from tests.vm.c.exported import assert_alike, both, export, library_of

EVERY = int(os.environ.get("PLIANT_EVERY", "150"))  # One in so many node tests is taken.
SHARDS = 2
_FORMS = ["sequence", "optional", "string", "zipmap", "label_encoder", "bernoulli"]
STRINGS = """g (string[n] words, string[m] more) => (numbers, joined, same, names) {
    numbers = ai.onnx.ml.LabelEncoder<keys_strings=["b", "é", "a"], values_int64s=[1, 2, 3]>(words)
    joined = Concat<axis=0>(words, more)  one = Gather(more, zero)  same = Equal(words, one)
    names = ai.onnx.ml.LabelEncoder<keys_int64s=[1, 2], values_strings=["x?\\"", ""]>(numbers) }"""
MAPS = """g (map(string, float) row) => (scores) {
    x = ai.onnx.ml.DictVectorizer<string_vocabulary=["c", "a", "b"]>(row)
    scores = ai.onnx.ml.ZipMap<classlabels_strings=["no", "yes", "maybe"]>(x) }"""
SEQUENCES = """g (seq(float[]) items, optional(float[k]) extra) => (longer, has, maybe) {
    last = SequenceAt(items, zero)  longer = SequenceInsert(items, last)
    has = OptionalHasElement(extra)  maybe = Identity(extra) }"""


def floats(*shape):
    return np.random.default_rng(shape).random(shape, np.float32)


def texts(*items):
    return np.array(items, object)


def test_every_family_of_kernels_from_several_threads():
    with both(golden.model()) as (vm, session), ThreadPoolExecutor(4) as callers:
        sizes = [1, 37, 5, 200, 2, 64] * 4
        assert len([*callers.map(lambda n: assert_alike(vm, session, golden.inputs(n)), sizes)])
        rows = session.library.listed("functions", session.handle, Function)
        for row, expected in zip(rows, vm._program.packed_functions, strict=True):
            assert (row.name.decode(), row.num_args) == (expected.name, expected.num_args)
            count = len(expected.op_types)
            assert row.op_types[: count + 1] == [*map(str.encode, expected.op_types), None]
        image = session.library.inputs[2]
        assert image.dims[:4] == [1, 4, -1, 9] and image.dim_names[:4] == [None, None, b"h", None]


def test_a_file_of_the_first_release():
    level = "aarch64" if host_cpu().architecture == "aarch64" else "x86-64-v2"
    with closing(Session(library_of(pliant.load(HERE / f"{level}.plx")))) as session:
        results = session.run(np.load(HERE / "inputs.npz"))
    for name, expected in np.load(HERE / "expected.npz").items():
        assert_same(results[name], expected, atol=1e-4, what=name)


def test_strings():
    with both(parse(STRINGS, zero=0)) as (vm, session):
        for words, more in [("a", "new", "é", "new", "b"), ("new", "")], [(), ("a",)]:
            assert_alike(vm, session, {"words": texts(*words), "more": texts(*more)})


def test_maps():
    with both(MAPS) as (vm, session):
        assert_alike(vm, session, {"row": {"b": 2.0, "other": 7.0, "a": 1.0}})


def test_sequences_and_optionals():
    with both(parse(SEQUENCES, zero=0)) as (vm, session):
        for extra in None, floats(3):
            assert_alike(
                vm, session, {"items": [floats(2, 3), floats(4), floats()], "extra": extra}
            )


def test_ranks_that_vary():
    text = "g (float[n, m] x, float[] any) => (y, z) { y = Squeeze(x)  z = Neg(any) }"
    with both(text) as (vm, session):
        assert [port.rank for port in session.library.outputs] == [-1, -1]
        for shape, other in ((1, 1), ()), ((3, 1), (2, 0, 2)), ((2, 5), (1, 2, 3, 1, 2)):
            assert_alike(vm, session, {"x": floats(*shape), "any": floats(*other)})


def test_a_default_that_may_be_replaced():
    model = parse("g (float[n] x, float[2] w) => (y) { y = Concat<axis=0>(x, w) }", w=floats(2))
    with both(model, overridable=True) as (vm, session):
        for more in {}, {"w": floats(2) + 1}:
            assert_alike(vm, session, {"x": floats(3), **more})


@pytest.mark.parametrize("seed", [0, 7, 2**64 - 1])
def test_a_seed_gives_pythons_numbers(seed):
    text = (
        "g (float[n] x) => (y, z) { y = RandomNormalLike(x)  z = RandomUniformLike<seed=3.0>(x) }"
    )
    exe, feed = pliant.compile(parse(text)), {"x": floats(5)}
    library, vm = library_of(exe), pliant.VirtualMachine(exe, seed=seed)
    with closing(Session(library, seed=ctypes.pointer(ctypes.c_uint64(seed)))) as session:
        for _ in range(400):  # The generator's words are used up after 312.
            assert_alike(vm, session, feed)
    with closing(Session(library)) as first, closing(Session(library)) as second:
        assert (first.run(feed)["y"] != second.run(feed)["y"]).all()


def test_a_session_may_flush_denormals():
    library = library_of(pliant.compile(parse("g (float[n] x) => (y) { y = Add(x, x) }")))
    x = np.float32([1e-40])
    for flushes in 0, 1:
        with closing(Session(library, flush_denormals=flushes)) as session:
            assert session.run({"x": x})["y"] == (0 if flushes else x + x)


def test_an_external_in_c():
    @ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.POINTER(ctypes.c_int64), ctypes.c_void_p)
    def backwards(args, context):
        x, y = ((ctypes.c_float * args[2]).from_address(args[at]) for at in (0, 1))
        y[:] = x[::-1]
        return 5 * (args[2] == 4)

    external = pliant.External("Backwards", lambda x: (x.dtype, x.shape))
    text = "g (float[n] x) => (y) { [turn] y = custom.Backwards(x) }"
    library = library_of(pliant.compile(parse(text), externals=[external]), externals=["Backwards"])
    with pytest.raises(Exception, match=r"'Backwards' \(for node 'turn'\), which was not supplied"):
        Session(library)
    given = External(b"Backwards", ctypes.cast(backwards, ctypes.c_void_p))
    with closing(Session(library, externals=ctypes.pointer(given), external_count=1)) as session:
        assert session.run({"x": np.float32([1, 2, 3])})["y"].tolist() == [3, 2, 1]
        with pytest.raises(Exception, match=r"\(for node 'turn'\) failed with status 5"):
            session.run({"x": floats(4)})


def test_the_best_level_runs(tmp_path, monkeypatch):
    own = host_cpu().architecture.replace("_", "-")
    text = "g (float[n, 96] x) => (y) { y = MatMul(x, w) }"
    model, feed = parse(text, w=floats(96, 200)), {"x": floats(7, 96)}
    library = Library(export(pliant.compile(model, target=f"cpu:{own}-all"), tmp_path))
    for level in host_cpu().levels:
        monkeypatch.setenv("PLIANT_CPU", level)
        exe = pliant.compile(model, target=f"cpu:{level}")
        with closing(Session(library)) as session:
            assert (
                library.api.pliant_target(session.handle)
                == f"cpu:{exe._program.cpu.plain_level}".encode()
            )
            assert_alike(pliant.VirtualMachine(exe), session, feed)


@pytest.mark.parametrize("shard", range(SHARDS))
def test_node_cases(shard):
    passing = [case for case in node_cases.cases() if case.name not in node_cases.listed()]
    unusual = [case for case in passing if any(word in case.name for word in _FORMS)]
    chosen = {case.name: case for case in (*passing[::EVERY], *unusual[:: -(-EVERY // 6)])}
    for case in [*chosen.values()][shard::SHARDS]:
        exe = pliant.compile(case.model)
        try:
            library = library_of(exe)
        except pliant.UnsupportedError as error:
            assert "string functions" in str(error), case.name
            continue
        with closing(Session(library, seed=ctypes.pointer(ctypes.c_uint64(0)))) as session:
            for feed in node_cases.feeds(case):
                assert_alike(pliant.VirtualMachine(exe, seed=0), session, feed)
