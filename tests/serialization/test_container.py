"""The .plx file: what is kept, and what is noticed."""

import contextlib
import mmap
import pickle
import random
import struct
import tracemalloc
from dataclasses import replace
from pathlib import Path

import ml_dtypes
import msgpack
import numpy as np
import pytest
from xxhash import xxh3_64_intdigest

import pliant
from pliant._executable import from_bytes
from pliant.serialization import container
from pliant.vm.program.program import Constant
from tests.vm.assembler import tripler

CONSTANTS = (
    Constant("odd", np.arange(3, dtype=np.int8)),
    Constant("scalar", np.array(2.5)),
    Constant("narrow \udc80 é", np.ones((2, 3), ml_dtypes.bfloat16), device=1),
    Constant("empty", np.ones((0, 4), np.float32)),
)
PROGRAM = replace(
    tripler()._program, constants=CONSTANTS, strings=("a", ""), metadata={"b": "1", "a": "2"}
)
DATA = container.to_bytes(PROGRAM)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "model.plx").write_bytes(DATA)
    return tmp_path / "model.plx"


def plain_program():
    (length,) = struct.unpack_from("<Q", DATA, 16)
    return msgpack.unpackb(DATA[64 : 64 + length], unicode_errors="surrogatepass")


def forged(plain, version=1):
    """A file with good checksums, written from the format's description alone."""
    packed = plain if type(plain) is bytes else msgpack.packb(plain, unicode_errors="surrogatepass")
    body, weights = packed + bytes(-len(packed) % 64), DATA[struct.unpack_from("<Q", DATA, 24)[0] :]
    sizes = len(packed), 64 + len(body), 64 + len(body) + len(weights)
    sums = xxh3_64_intdigest(body), xxh3_64_intdigest(weights)
    header = b"\x89PLX\r\n\x1a\n" + struct.pack("<6Q", version, *sizes, *sums)
    return header + struct.pack("<Q", xxh3_64_intdigest(header)) + body + weights


def test_everything_survives_a_round_trip(path):
    for exe in (pliant.load(path), pickle.loads(pickle.dumps(pliant.load(path)))):
        loaded = exe._program
        assert replace(loaded, constants=()) == replace(PROGRAM, constants=())
        for found, constant in zip(loaded.constants, CONSTANTS, strict=True):
            assert (found.name, found.device) == (constant.name, constant.device)
            np.testing.assert_array_equal(found.data, constant.data, strict=True)
            assert found.data.ctypes.data % 64 == 0
        assert pliant.VirtualMachine(exe).run({"x": [2]})["y"] == 6


def test_equal_programs_give_equal_bytes(path):
    pliant.load(path).save(path)
    assert path.read_bytes() == DATA == forged(plain_program())
    assert container.to_bytes(replace(PROGRAM, metadata={"a": "2", "b": "1"})) == DATA


def test_weights_are_streamed_out_and_mapped_in(path):
    weights = np.arange(5_000_001, dtype=np.int32)
    exe = pliant.Executable(replace(PROGRAM, constants=(*CONSTANTS, Constant("w", weights))))
    tracemalloc.start()
    try:
        exe.save(path)
        loaded = pliant.load(path)._program.constants[-1].data
        assert tracemalloc.get_traced_memory()[1] < weights.nbytes / 2
    finally:
        tracemalloc.stop()
    assert (loaded == weights).all() and not loaded.flags.writeable
    assert loaded.ctypes.data % 4096 == 0 and isinstance(loaded.base.base.obj, mmap.mmap)


def test_any_flipped_byte_is_noticed():
    for position in range(len(DATA)):
        damaged = bytearray(DATA)
        damaged[position] ^= 1 << position % 8
        with pytest.raises(pliant.FileError, match="is damaged"):
            from_bytes(bytes(damaged))


def test_any_truncation_is_noticed(path):
    for length in (*range(1, 70), *range(70, len(DATA), 97), len(DATA) - 1):
        path.write_bytes(DATA[:length])
        with pytest.raises(pliant.FileError, match="is truncated"):
            pliant.load(path, verify_weights=False)


def test_only_the_weights_can_go_unchecked(path):
    path.write_bytes(DATA[:-1] + b"\1")
    assert pliant.load(path, verify_weights=False).target == "cpu"
    with pytest.raises(pliant.FileError, match="its weights fail"):
        pliant.load(path)
    path.write_bytes(DATA.replace(b"twice", b"twine"))
    with pytest.raises(pliant.FileError, match="its program fails"):
        pliant.load(path, verify_weights=False)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"\x08\x0a\x12\x07pytorch", "looks like an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"hello" * 99, "is not a .plx file"),
        (DATA + b"\0", "is damaged"),
        (DATA.replace(b"\r\n", b"\n"), "text mode"),
        (forged(plain_program(), version=2), "format version 2.*upgrade Pliant"),
        (forged(plain_program() | {"functions": []}), "not a valid .plx file: there is no entry"),
        (forged(b"\x91" * 100_000), "not a valid .plx file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_called_what_they_are(path, content, message):
    path.write_bytes(content)
    with pytest.raises(pliant.FileError, match=f"model.plx' .*{message}"):
        pliant.load(path)


def test_bad_paths_are_named(tmp_path):
    with pytest.raises(pliant.FileError, match="is a directory"):
        pliant.load(tmp_path)
    with pytest.raises(pliant.FileError, match="No such file"):
        pliant.load(tmp_path / "missing.plx")
    with pytest.raises(pliant.FileError, match="not bytes"):
        pliant.load(DATA)
    for destination in (tmp_path, tmp_path / "missing" / "model.plx"):
        with pytest.raises(pliant.FileError, match="cannot write"):
            tripler().save(destination)


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(pliant.FileError, match="No space left"):
        tripler().save(path)
    assert path.read_bytes() == DATA and list(path.parent.iterdir()) == [path]


def test_saving_over_a_loaded_file_leaves_it_usable(path):
    loaded = pliant.load(path)
    tripler().save(path)
    assert loaded._program.constants[1].data == 2.5


def test_fields_can_be_added_later():
    plain = plain_program()
    plain["novelty"] = plain["packed_functions"][0]["novelty"] = {"x": [1]}
    del plain["metadata"]
    loaded = from_bytes(forged(plain))._program
    assert loaded.packed_functions == PROGRAM.packed_functions and loaded.metadata == {}


def test_nonsense_under_good_checksums_gives_only_file_errors():
    choose = random.Random(0)
    junk = [None, True, -1, 0, 3, 2**40, 2**64 - 1, 0.5, "", "string", b"x", [], [[]], [-1], {}]

    def places(value):
        keys = value if isinstance(value, dict) else range(len(value))
        for key in keys:
            yield value, key
            if isinstance(value[key], dict | list):
                yield from places(value[key])

    plain, refused = plain_program(), 0
    everywhere = list(places(plain))
    for _ in range(1200):
        parent, key = choose.choice(everywhere)
        original, parent[key] = parent[key], choose.choice(junk)
        try:
            exe = from_bytes(forged(plain))
            assert exe.disassemble() and repr(exe)
        except pliant.FileError:
            refused += 1
        parent[key] = original
    assert 600 < refused < 1200

    packed = msgpack.packb(plain, unicode_errors="surrogatepass")
    for _ in range(800):
        position = choose.randrange(len(packed))
        with contextlib.suppress(pliant.FileError):
            from_bytes(forged(packed[:position] + choose.randbytes(1) + packed[position + 1 :]))


def test_a_large_table_is_saved_whole_and_loading_holds_little_of_it(path):
    table = np.arange(4099 * 4099, dtype=np.int32).reshape(4099, 4099)
    program = replace(PROGRAM, constants=(*CONSTANTS, Constant("table", table), *CONSTANTS))
    container.save(program, path)
    assert path.read_bytes() == container.to_bytes(program)

    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE

    before = resident()
    loaded = container.load(path)
    assert resident() - before < table.nbytes / 4
    np.testing.assert_array_equal(loaded.constants[len(CONSTANTS)].data, table)


def test_saving_over_a_private_file_keeps_it_private(path):
    tripler().save(path)
    path.chmod(0o600)
    tripler().save(path)
    assert path.stat().st_mode & 0o777 == 0o600
