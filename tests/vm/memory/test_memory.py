"""The arena, the output pool, limits, and the checking mode."""

import mmap
import random
import resource
from pathlib import Path

import numpy as np
import pytest

import pliant
from pliant.vm.program.bytecode import Opcode
from tests.vm.assembler import Assembler, machine, port, tripler

MB = 1 << 20
SIZE = port("size", dtype=np.int64)


def process_bytes(kind):
    virtual, resident, *_ = Path("/proc/self/statm").read_text().split()
    return int(virtual if kind == "virtual" else resident) * mmap.PAGESIZE


def scratch_user(**options):
    """Fills a storage of the given size while a small one is live."""
    code = Assembler(1)
    size, small = code.invoke("read", 0), code.storage(code.int(8))
    storage = code.storage(size, note="node 'big'")
    code.invoke("fill", storage, size, code.int(1))
    code.kill(storage)
    code.kill(small)
    code.ret()
    return machine([SIZE], [], code, **options)


@pytest.mark.parametrize("checked", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_live_storages_never_overlap(seed, checked):
    """Each is filled with its own byte when made, and copied out just before it is killed."""
    choose, code = random.Random(seed), Assembler(0)
    sizes = [choose.choice([0, 1, 64, 65, choose.randrange(200_000)]) for _ in range(150)]
    starts = np.cumsum([0, *sizes]).tolist()
    data, addresses = code.output(0, code.int(starts[-1])), code.output(1, code.int(len(sizes)))
    waiting, live, peak = list(range(len(sizes))), {}, 0
    while waiting or live:
        if waiting and (not live or choose.random() < 0.55):
            k = waiting.pop()
            live[k] = code.storage(code.int(sizes[k]))
            code.invoke("fill", live[k], code.int(sizes[k]), code.int(k))
            code.invoke("write", code.plus(addresses, 8 * k), live[k])
            peak = max(peak, sum(sizes[k] for k in live))
        else:
            k = choose.choice(list(live))
            code.invoke("copy", live[k], code.plus(data, starts[k]), code.int(sizes[k]))
            code.kill(live.pop(k))
    code.ret()
    outputs = [port("data", "n", dtype=np.uint8), port("addresses", "k", dtype=np.int64)]
    vm = machine([], outputs, code, _checked=checked)
    for _ in range(2):  # Over several chunks, and then over one.
        results = vm.run({})
        np.testing.assert_array_equal(results["data"], np.repeat(np.arange(len(sizes)), sizes))
        assert not (results["addresses"] % 64).any()
    assert vm.profile({}).peak_bytes == peak


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (0, 2, 1), (1, 0, 2)])
def test_freed_neighbours_join(order):
    code = Assembler(0)
    storages = [code.storage(code.int(1000)) for _ in range(4)]
    for k in order:
        code.kill(storages[k])
    code.invoke("write", code.output(0), storages[0])
    code.invoke("write", code.output(1), code.storage(code.int(3000)))
    code.ret()
    results = machine([], [port(name, dtype=np.int64) for name in "ab"], code).run({})
    assert results["a"] == results["b"]


def test_memory_follows_the_largest_shape_and_can_be_handed_back():
    vm, before = scratch_user(), process_bytes("resident")
    for size in (*range(4, 41, 4), 7, 33, 1):
        vm.run({"size": size * MB})
    assert process_bytes("resident") - before < 48 * MB
    vm.run({"size": 40 * MB})
    held = process_bytes("resident")
    vm.release_memory()
    assert held - process_bytes("resident") > 38 * MB
    assert vm.run({"size": 5}) == {}


def test_an_error_gives_the_memory_back():
    code = Assembler(0)
    size = code.int(40 * MB)
    code.invoke("fill", code.storage(size), size, code.int(1))
    code.invoke("below", size, size)
    code.ret()
    vm, before = machine([], [], code), process_bytes("resident")
    with pytest.raises(pliant.RunError) as kept_traceback:
        vm.run({})
    assert kept_traceback and process_bytes("resident") - before < 8 * MB


@pytest.mark.parametrize("checked", [False, True])
@pytest.mark.parametrize(
    ("size", "limit", "message"),
    [
        (
            993,
            1000,
            "needs 993 bytes on top of the 8 bytes in use, but memory_limit is 1,000 bytes",
        ),
        (2**60, None, "needs .* TB .* but this machine has"),
        (2**63 - 1, None, "needs .* TB"),
        (-64, None, "has a negative or overflowing size"),
    ],
)
def test_impossible_storage_names_its_node(size, limit, message, checked):
    vm = scratch_user(memory_limit=limit, _checked=checked)
    vm.run({"size": 992})
    with pytest.raises(pliant.RunError, match=f"the storage for node 'big' {message}"):
        vm.run({"size": size})
    assert vm.run({"size": 992}) == {}


def test_a_refusal_by_the_system_is_an_error():
    vm, limits = scratch_user(), resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (process_bytes("virtual") + 100 * MB, limits[1]))
    try:
        with pytest.raises(pliant.RunError, match=r"refused 300\.0 MB for .* node 'big'"):
            vm.run({"size": 300_000_000})
        assert vm.run({"size": 80 * MB}) == {}  # It fits only without spare room.
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)


def test_outputs_count_toward_the_limit_for_one_run():
    vm = pliant.VirtualMachine(tripler(), memory_limit=800)
    for _ in range(3):
        vm.run({"x": np.ones(100, np.float32)})
    with pytest.raises(pliant.RunError, match="output 'y' needs 404 bytes on top of the 404"):
        vm.run({"x": np.ones(101, np.float32)})


@pytest.mark.parametrize("shape", [(-1, 4), (-300, -300), (2**62, 2**62), (0, 2**62), (0, -1)])
@pytest.mark.parametrize("checked", [False, True])
def test_impossible_outputs_are_named(shape, checked):
    code = Assembler(0)
    code.output(0, *map(code.int, shape))
    code.ret()
    with pytest.raises(pliant.RunError, match="output 'y'"):
        machine([], [port("y", "a", "b")], code, _checked=checked).run({})


def test_an_output_is_reused_only_once_all_its_views_are_dead():
    vm, x = pliant.VirtualMachine(tripler()), np.ones(50_000, np.float32)
    y = vm.run({"x": x})["y"]
    address, views = y.ctypes.data, [y[5:].reshape(-1, 5).T, memoryview(y), np.from_dlpack(y)]
    del y
    while views:
        assert vm.run({"x": 2 * x})["y"].ctypes.data != address
        assert (np.asarray(views.pop()) == 3).all()
    assert vm.run({"x": x})["y"].ctypes.data == address


def test_the_output_pool_is_bounded():
    vm, x = pliant.VirtualMachine(tripler()), np.ones(MB // 4, np.float32)
    kept = [vm.run({"x": x}) for _ in range(40)]
    held = process_bytes("resident")
    kept.clear()
    assert held - process_bytes("resident") > 34 * MB


def test_outputs_outlive_their_vm():
    y = pliant.VirtualMachine(tripler()).run({"x": np.ones(MB, np.float32)})["y"]
    y += 1
    assert (y == 4).all()


def test_outputs_go_into_the_callers_arrays():
    vm, y = pliant.VirtualMachine(tripler()), np.zeros(2, np.float32)
    assert vm.run({"x": [1, 2]}, out={"y": y})["y"] is y and y.tolist() == [3, 6]


X = np.ones(8, np.float32)


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ({"z": X.copy()}, "not an output; the model gives 'y'"),
        ({"y": np.ones(5, np.float32)}, r"has shape \[5\], but that output is \[4\]"),
        ({"y": np.ones(4)}, "is float64, but that output is float32"),
        ({"y": np.frombuffer(bytes(16), np.float32)}, "read-only"),
        ({"y": X.copy()[::2]}, "not contiguous"),
        ({"y": X[3:7]}, "overlaps an input"),
        ({"y": [0.0] * 4}, "must be a numpy array"),
        (X.copy(), "must be a dict"),
    ],
)
@pytest.mark.parametrize("x", [X[:4], X[::2]])
def test_unfit_destinations_are_refused(x, out, message):
    with pytest.raises(pliant.InputError, match=message):
        pliant.VirtualMachine(tripler()).run({"x": x}, out=out)
    assert (X == 1).all()


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ("overrun kill", "past the end of the storage for s"),
        ("underrun kill", "before the start of the storage for s"),
        ("kill write", "the storage for s was written after it was killed"),
        ("kill kill", "killed twice"),
        ("write", "the storage for s was never killed"),
        ("kill overrun_output", "past the end of output 'y'"),
    ],
)
def test_checking_mode_reports(steps, message):
    code = Assembler(0)
    storage, output = code.storage(code.int(9), note="s"), code.output(0)
    targets = {
        "write": storage,
        "overrun": code.plus(storage, 9),
        "underrun": code.plus(storage, -1),
        "overrun_output": code.plus(output, 4),
    }
    for step in steps.split():
        if step == "kill":
            code.emit(Opcode.KILL, 0, [storage])
        else:
            code.invoke("fill", targets[step], code.int(1), code.int(0))
    code.ret()
    with pytest.raises(pliant.RunError, match=message):
        machine([], [port("y")], code, _checked=True).run({})


def test_checking_mode_poisons_fresh_and_dead_memory():
    code = Assembler(0)
    four = code.int(4)
    storage = code.storage(four)
    code.invoke("copy", storage, code.output(0), four)
    code.invoke("fill", storage, four, code.int(0))
    code.kill(storage)
    code.invoke("copy", storage, code.output(1), four)
    code.output(2)
    code.ret()
    results = machine([], [port(name) for name in "abc"], code, _checked=True).run({})
    assert np.isnan(list(results.values())).all()
