"""Input files and generated inputs, seen through an executable that returns what it is given."""

import json
from dataclasses import replace
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from onnx import numpy_helper

from pliant.vm.program.program import Port, TensorInfo
from tests.vm.assembler import identity, port

X, IDS = np.array([[1.5, -2]], np.float32), np.array([3], np.int64)
PAIR = port("x", "n", 2), port("ids", "n", dtype=np.int64)


@pytest.fixture
def echo(cli):
    def run(ports, options, *more):
        identity(*ports).save("echo.plx")
        cli(f"run echo.plx -o out.npz {options}", *more)
        return dict(np.load("out.npz"))

    return run


@pytest.fixture
def refusal(cli):
    def run(ports, options):
        identity(*ports).save("echo.plx")
        return cli(f"run echo.plx {options}", status=1).err

    return run


@pytest.mark.parametrize(
    "files",
    [
        "both.npz",
        "both.json",
        "x.npy ids.npy",
        "x=other.npy named.pb",
        "input_0.pb input_1.pb",
        "x=bare.json ids.npy",
    ],
)
def test_every_format_gives_the_same_inputs(echo, files):
    np.savez("both.npz", x=X, ids=IDS.astype(np.int32))
    Path("both.json").write_text('{"ids": [3.0], "x": [[1.5, -2]]}', encoding="utf-16")
    Path("bare.json").write_text("[[1.5, -2]]", encoding="utf-8-sig")
    for name, array in ("x", X), ("other", X), ("ids", IDS):
        np.save(name, array)
    for file, array, name in ("named", IDS, "ids"), ("input_0", X, ""), ("input_1", IDS, ""):
        Path(f"{file}.pb").write_bytes(numpy_helper.from_array(array, name).SerializeToString())
    np.testing.assert_equal(echo(PAIR, f"--inputs {files}"), {"x": X, "ids": IDS})


def test_a_repeated_input_starts_another_case(cli):
    identity(PAIR[0]).save("echo.plx")
    np.save("a", X), np.save("b", np.concatenate([X, X]))
    words = cli("run echo.plx --inputs a.npy b.npy").words
    assert "float32[1, 2] 1.5 -2 Ran on b.npy" in words
    assert "float32[2, 2] 1.5 -2 1.5 -2" in words
    assert "one set of inputs" in cli("run echo.plx --inputs a.npy b.npy -o o.npz", status=1).err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"ids": [1.5]}', "'ids' is int64, but holds 1.5 at [0]"),
        ('{"ids": [NaN]}', "holds NaN"),
        ('{"ids": [9223372036854775808]}', "holds 9223372036854775808"),
        ('{"x": [[1, 1e39]]}', "holds 1e+39 at [0, 1]"),
        ('{"x": [[1, "2"]]}', "without quotes"),
        ('{"x": [[1, null]]}', "holds null"),
        ('{"x": [[1, 2], [3]]}', "rows of 1 and of 2"),
        ('{"x": [[1, 2], 3]}', "holds [1, 2]"),
        ('{"x": {"shape": [2, 2], "data": [1]}}', "do not fill the shape [2, 2]"),
        ('{"x": [], "x": []}', "'x' is given 2 times"),
        ('{"idz": [1]}', "did you mean 'ids'?"),
        ('{"x": [[1, 2]]}', "missing input 'ids'"),
        ('{"x":\n[1,]}', "line 2"),
        ("[1]", "cannot tell which input"),
        ("[" * 100_000, "not readable as JSON"),
    ],
    ids=lambda value: value[:30],
)
def test_json_that_does_not_fit_is_refused(refusal, text, message):
    Path("in.json").write_text(text)
    assert message in refusal(PAIR, "--inputs in.json")


def test_json_holds_empty_exact_and_special_values(echo):
    ports = port("a", "n", 3), port("b", 1, "m", 4), port("c", 3), port("d", dtype=np.int64)
    values = {"a": [], "b": {"shape": [1, 0, 4], "data": []}, "d": 2**63 - 1}
    Path("in.json").write_text(json.dumps(values | {"c": [np.nan, -np.inf, 3.4028235e38]}))
    got = echo(ports, "--inputs in.json")
    assert (got["a"].shape, got["b"].shape, got["d"]) == ((0, 3), (1, 0, 4), 2**63 - 1)
    np.testing.assert_equal(got["c"], [np.nan, -np.inf, np.finfo(np.float32).max])


@pytest.mark.parametrize("name", ["in.npz", "in.npy", "in.pb", "in.json", "in.csv", "absent.npz"])
def test_an_unreadable_file_is_named(refusal, name):
    if name.startswith("in."):
        Path(name).write_bytes(b"PK\x03\x04\xff and nothing more")
    assert name in refusal(PAIR[:1], f"--inputs {name}")


def test_pickled_objects_are_not_loaded(refusal):
    np.savez("in.npz", x=np.array([{}]))
    assert "without Python objects" in refusal(PAIR[:1], "--inputs in.npz")


def test_results_can_be_fed_back_in(echo):
    table = TensorInfo(np.dtype(np.int64), ("items", 2))
    items = Port("items", (TensorInfo(np.dtype(np.float32), ("all",)), table), "sequence")
    ports = items, port("file", "n", dtype=object)
    Path("in.json").write_text('{"items": [[1, 2], [3]], "file": ["a", "é"]}', encoding="utf-8")
    first = echo(ports, "--inputs in.json")
    np.testing.assert_equal(first, {"items/0": [1, 2], "items/1": [3], "file": ["a", "é"]})
    Path("out.npz").rename("first.npz")
    np.testing.assert_equal(echo(ports, "--inputs first.npz"), first)


def test_bfloat16_is_read_as_numpy_saves_it(echo):
    np.save("in", np.array([1.5, 300], ml_dtypes.bfloat16))
    got = echo([port("x", 2, dtype=ml_dtypes.bfloat16)], "--inputs in.npy")
    assert got["x"].tolist() == [1.5, 300]


def test_generated_inputs_are_valid(echo):
    ports = [
        replace(port("ids", "batch", "seq", dtype=np.int64), index_limit=7),
        replace(port("position_ids", "batch", "seq", dtype=np.int64), index_limit=512),
        port("attention_mask", "batch", "past + seq", dtype=np.int64),
        port("input_lengths", "batch", dtype=np.int64),
        port("cache", "batch", "total"),
    ]
    got = echo(ports, "--dim batch=2 --dim seq=100 --dim past=5 --dim total=past+seq")
    assert set(got["ids"].ravel()) == set(range(7))
    assert got["position_ids"].tolist() == [list(range(100))] * 2
    assert got["attention_mask"].tolist() == [[1] * 105] * 2
    assert got["input_lengths"].tolist() == [100, 100]
    assert got["cache"].shape == (2, 105)
    assert 0.5 < got["cache"].std() < 2


def test_what_the_files_leave_out_is_generated_to_fit(echo):
    np.save("x", X)
    got = echo([PAIR[0], port("y", "n", "m")], "--inputs x.npy --dim m=3")
    assert (got["x"].tolist(), got["y"].shape) == (X.tolist(), (1, 3))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "--dim batch=N --dim seq=N"),
        ("--dim batch=1", "no size is given for seq"),
        ("--dim batch=1 --dim sequ=2", "did you mean 'seq'?"),
        ("--dim batch=1 --dim seq=batch-2", "would be -1"),
        ("--dim batch=1 --dim seq=1.5", "cannot work out"),
        ("--dim batch=1 --dim batch=2", "twice"),
        (f"--dim batch=0 --dim seq={2**70}", "too large"),
    ],
)
def test_sizes_that_do_not_add_up_are_refused(refusal, options, message):
    assert message in refusal([port("x", "batch", "seq")], options)
