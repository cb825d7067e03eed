"""What a server does with a compiled model: threads, forks, pickles, idling and interruptions."""

import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pliant
from tests.compiler.helpers import kernels
from tests.oracle import parse

W = np.random.default_rng(0).integers(-3, 4, (96, 96)).astype(np.float32)
FOREVER = 2**63 - 1


@pytest.fixture(scope="module")
def exe():
    text = "g (float[n, 96] x) => (y) { a = MatMul(x, w)  b = Relu(a)  y = MatMul(b, w) }"
    return pliant.compile(parse(text, w=W))


@pytest.fixture(scope="module")
def counter():
    text = """g (int64 trips, float[n] x) => (y) <float one = {1}> {
        y = Loop<body = b (int64 i, bool go, float[n] a) => (bool still, float[n] c) {
            still = Identity(go)
            c = Add(a, one)
        }>(trips, , x)
    }"""
    return pliant.VirtualMachine(pliant.compile(parse(text)), threads=2)


def check(vm, rows):
    """Whole numbers, so that every order of summing gives the same bits."""
    x = np.random.default_rng(rows).integers(-3, 4, (rows, 96))
    expected = np.maximum(x @ W.astype(int), 0) @ W.astype(int)
    np.testing.assert_array_equal(vm.run({"x": x.astype(np.float32)})["y"], expected)


def test_one_vm_serves_eight_threads_at_different_sizes(exe):
    vm = pliant.VirtualMachine(exe, threads=2)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda rows: check(vm, rows), range(0, 400, 3)))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_goes_on_with_the_parents_vm(exe):
    vm = pliant.VirtualMachine(exe, threads=2)
    check(vm, 500)
    child = multiprocessing.get_context("fork").Process(target=check, args=(vm, 600), daemon=True)
    child.start()
    check(vm, 300)
    child.join(60)
    assert child.exitcode == 0


def test_an_executable_and_a_vm_can_be_pickled(exe):
    check(pliant.VirtualMachine(pickle.loads(pickle.dumps(exe))), 7)
    check(pickle.loads(pickle.dumps(pliant.VirtualMachine(exe))), 7)


def test_unpickled_arrays_need_no_conversion_but_swapped_bytes_do(exe, monkeypatch):
    vm, x = pliant.VirtualMachine(exe), np.eye(96, dtype=np.float32)
    expected = np.maximum(W, 0) @ W
    np.testing.assert_array_equal(vm.run({"x": x.astype(">f4")})["y"], expected)
    monkeypatch.delattr("pliant.vm.io.inputs.Inputs.convert")
    for protocol in 4, 5:
        feed = pickle.loads(pickle.dumps({"x": x}, protocol))
        np.testing.assert_array_equal(vm.run(feed)["y"], expected)


def test_an_idle_process_uses_no_cpu(exe):
    vm = pliant.VirtualMachine(exe, threads=2)
    check(vm, 2000)
    for _ in range(20):  # Workers spin for a moment first, as do those of other libraries.
        before = time.process_time()
        time.sleep(0.2)
        if time.process_time() - before < 0.005:
            return
    pytest.fail("the process keeps running")


@pytest.mark.parametrize("size", [0, 1, 1 << 20])
def test_a_timeout_stops_an_endless_loop(counter, size):
    with pytest.raises(pliant.RunError, match="timeout"):
        counter.run({"trips": FOREVER, "x": np.zeros(size, np.float32)}, timeout=0.05)
    assert counter.run({"trips": 3, "x": np.float32([1])})["y"] == [4]


def test_ctrl_c_stops_an_endless_loop(counter):
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
            counter.run({"trips": FOREVER, "x": np.float32([0])}, timeout=60)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert counter.run({"trips": 3, "x": np.float32([1])})["y"] == [4]


def test_a_tied_table_of_bfloat16_loads_without_the_library_of_narrow_types(tmp_path):
    text = "g (int64[n] x) => (y) { r = Gather(w, x)  t = Transpose(w)  y = MatMul(r, t) }"
    table = (np.arange(2100 * 128) % 17).astype(np.float32).reshape(2100, 128)
    exe = pliant.compile(parse(text, w=table))
    assert all(any("bfloat16" in a.text for a in row.arguments) for row in kernels(exe))
    exe.save(tmp_path / "m.plx")
    script = "import sys, pliant; pliant.load('m.plx'); assert 'ml_dtypes' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
