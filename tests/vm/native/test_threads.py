"""The pool, callers on many threads, forks, and what a fresh process loads."""

import ctypes
import os
import pickle
import platform
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import pliant
from pliant.kernels.base.system import resources
from tests.vm.assembler import Assembler, machine, port, tripler


def tracer(threads):
    """Gives a function whose result has a row for each task: visits, thread, and first task."""
    code = Assembler(3)
    tasks, grain, pause = (code.invoke("read", register) for register in code.params)
    table = code.output(0, tasks, code.int(3))
    code.invoke("fill", table, code.times(tasks, 24), code.int(0))
    code.invoke("trace", table, tasks, grain, pause)
    code.ret()
    inputs = [port(name, dtype=np.int64) for name in ("tasks", "grain", "pause")]
    vm = machine(inputs, [port("table", "tasks", 3, dtype=np.int64)], code, threads=threads)

    def trace(tasks, grain, pause=0):
        return vm.run({"tasks": tasks, "grain": grain, "pause": pause})["table"].T

    return trace


def in_new_process(script, **environment):
    command = [sys.executable, "-c", textwrap.dedent(script)]
    done = subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.mark.parametrize("threads", [2, 3, 7])
def test_every_task_runs_once(threads):
    trace, random = tracer(threads), np.random.default_rng(threads)
    for _ in range(400):
        tasks, grain = (
            int(random.integers(3000) >> random.integers(10)),
            int(random.integers(1, 40)),
        )
        visits, thread, first = trace(tasks, grain)
        assert (visits == 1).all() and (thread < threads).all()
        assert tasks == 0 or np.bincount(first).max() <= grain


@pytest.mark.parametrize(("threads", "grain"), [(1, 4), (4, 100)])
def test_small_work_is_one_call(threads, grain):
    visits, thread, first = tracer(threads)(100, grain)
    assert visits.all() and not thread.any() and not first.any()


def test_a_busy_pool_leaves_a_caller_to_work_alone():
    trace = tracer(2)
    with ThreadPoolExecutor(2) as callers:
        both = callers.map(lambda _: trace(4, 1, pause=100_000), range(2))
        assert sorted(len(set(first)) for _, _, first in both) == [1, 4]


def test_workers_sleep_when_idle_and_wake_to_their_own_share():
    def cpu_ticks():
        stats = [(task / "stat").read_text() for task in Path("/proc/self/task").iterdir()]
        return sum(int(field) for stat in stats for field in stat.rpartition(")")[2].split()[11:13])

    trace = tracer(3)
    trace(100, 1)
    time.sleep(0.1)
    before = cpu_ticks()
    time.sleep(0.3)
    assert cpu_ticks() - before <= 2
    _, thread, _ = trace(6, 1, pause=100_000)
    assert thread[::2].tolist() == [0, 1, 2]


def test_one_vm_serves_eight_threads():
    vm, start = pliant.VirtualMachine(tripler(), threads=2), threading.Barrier(8)

    def client(seed):
        random = np.random.default_rng(seed)
        inputs = [random.random(random.integers(30_000), np.float32) for _ in range(60)]
        start.wait()
        results = [vm.run({"x": x})["y"] for x in inputs]
        return all((y == x + x + x).all() for x, y in zip(inputs, results))

    with ThreadPoolExecutor(8) as clients:
        assert all(clients.map(client, range(8)))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_has_its_own_workers_and_memory():
    trace, vm = tracer(2), pliant.VirtualMachine(tripler())
    trace(100, 1)
    x = np.ones(100_000, np.float32)
    kept = vm.run({"x": x})
    child = os.fork()
    if child == 0:
        status = 1
        try:
            kept.clear()  # The next output reuses its pages.
            has_worker = trace(2, 1, pause=100_000)[1].tolist() == [0, 1]
            status = int(not (has_worker and (vm.run({"x": 2 * x})["y"] == 6).all()))
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
    assert (kept["y"] == 3).all()


def test_a_vm_can_be_pickled():
    vm = pickle.loads(pickle.dumps(pliant.VirtualMachine(tripler(), threads=3)))
    assert vm.threads == 3 and vm.run({"x": [1]})["y"].tolist() == [3]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="sets MXCSR")
def test_denormals_survive_a_host_that_flushes_them():
    libm, saved = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 8)()
    vm, x = pliant.VirtualMachine(tripler()), np.ones(5000, np.int32).view(np.float32)
    libm.fegetenv(saved)
    flushing = (ctypes.c_uint32 * 8)(*saved[:7], saved[7] | 0x8040)
    libm.fesetenv(flushing)
    try:
        y, still_flushed = vm.run({"x": x})["y"], x + x
    finally:
        libm.fesetenv(saved)
    assert (y.view(np.int32) == 3).all() and not still_flushed.view(np.int32).any()


def test_each_run_flushes_denormals_on_all_its_threads_or_on_none():
    exe, x = tripler(), np.ones(500_000, np.int32).view(np.float32)
    for flushes in True, False, True:
        y = pliant.VirtualMachine(exe, 2, flush_denormals=flushes).run({"x": x})["y"]
        assert (y.view(np.int32) == (0 if flushes else 3)).all() and (x + x).view(np.int32).all()


@pytest.mark.parametrize(
    ("membership", "files", "quotas"),
    [
        ("0::/a/b", {"a/cpu.max": "250000 100000", "a/b/cpu.max": "max 100000"}, [3]),
        (
            "3:cpu,cpuacct:/docker/1",
            {"cpu,cpuacct/cpu.cfs_quota_us": "50000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            [1],
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, []),
    ],
)
def test_container_quotas_are_read(tmp_path, membership, files, quotas):
    groups = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": membership, **groups}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert list(resources.cpu_quotas(tmp_path)) == quotas


def test_the_default_size_follows_affinity():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(allowed)])
    try:
        assert pliant.VirtualMachine(tripler()).threads == 1
    finally:
        os.sched_setaffinity(0, allowed)


def test_a_fresh_process_needs_no_compiler_and_survives_a_bad_cache(tmp_path):
    tripler().save(tmp_path / "m.plx")
    script = f"""
        import sys, pliant
        exe = pliant.load({str(tmp_path / "m.plx")!r})
        exe.disassemble()
        assert "llvmlite" not in sys.modules
        assert (pliant.VirtualMachine(exe, 2).run({{"x": [1] * 5000}})["y"] == 3).all()
        slow = {{"onnx", "pliant.compiler", "rich", "pyopencl", "cffi", "ml_dtypes"}}
        assert not slow & set(sys.modules)
        print("built" if "pliant.vm.native.source" in sys.modules else "cached")
    """
    cache = tmp_path / "cache"
    assert in_new_process(script, PLIANT_CACHE_DIR=str(cache)) == "built"
    (entry,) = cache.iterdir()
    entry.write_bytes(entry.read_bytes()[:-40] + bytes(40))
    assert in_new_process(script, PLIANT_CACHE_DIR=str(cache)) == "built"
    assert in_new_process(script, PLIANT_CACHE_DIR=str(cache)) == "cached"
    assert in_new_process(script, PLIANT_CACHE_DIR=str(entry / "unwritable")) == "built"


def test_the_cache_key_covers_every_source_of_the_runtime():
    from pliant.vm import native, runtime

    sources = {f"vm/native/{path.name}" for path in Path(native.__file__).parent.glob("*.py")}
    assert sources <= set(runtime._SOURCES)
