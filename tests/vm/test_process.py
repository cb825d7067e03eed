"""Forks, interrupts and leaks, as VMs and their outputs come and go."""

import contextlib
import gc
import multiprocessing
import pickle
import subprocess
import sys
import threading

import llvmlite.binding as llvm
import numpy as np
import pytest

import pliant
from pliant.kernels.base.process import cached_property
from tests.oracle import parse
from tests.vm.assembler import tripler

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")

X = {"x": np.ones(50_000, np.float32)}
LLVMLITE_LOCK = llvm.ffi.lib._lock._lock


def in_a_new_process(script):
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=120)
    assert (done.returncode, done.stderr.decode()) == (0, "")
    return done.stdout.decode()


def succeeds_in_a_child(work):
    child = multiprocessing.get_context("fork").Process(target=work, daemon=True)
    child.start()
    child.join(30)
    child.kill()
    return child.exitcode == 0


@contextlib.contextmanager
def held_by_another_thread(lock):
    taken, done = threading.Event(), threading.Event()

    def hold():
        with lock:
            taken.set()
            done.wait()

    (holder := threading.Thread(target=hold)).start()
    taken.wait()
    try:
        yield
    finally:
        done.set()
        holder.join()


def test_a_child_does_not_inherit_llvmlites_lock():
    exe = tripler()
    with held_by_another_thread(LLVMLITE_LOCK):
        assert succeeds_in_a_child(lambda: pliant.VirtualMachine(exe).run(X))


def test_a_child_does_not_inherit_the_output_pools_lock():
    def pools_its_output():
        assert vm.run(X)["y"].base is not None and not vm._outputs._lock.locked()

    vm = pliant.VirtualMachine(tripler())
    with held_by_another_thread(vm._outputs._lock):
        assert succeeds_in_a_child(pools_its_output)


def test_a_child_does_not_wait_for_a_property_that_another_thread_was_computing():
    class Slow:
        @cached_property
        def value(self):
            return threading.current_thread() is not computer or (begun.set(), done.wait())

    begun, done = threading.Event(), threading.Event()
    (computer := threading.Thread(target=lambda: Slow().value)).start()
    begun.wait()
    try:
        assert succeeds_in_a_child(lambda: Slow().value)
    finally:
        done.set()


def test_a_fork_waits_for_the_imports_of_the_first_vm(tmp_path):
    tripler().save(path := tmp_path / "tripler.plx")
    script = f"""if True:
        import os, signal, sys, threading, time, warnings, pliant
        warnings.simplefilter("ignore")
        exe, importing = pliant.load({str(path)!r}), threading.Event()

        class Slow:
            def find_spec(name, *_):
                if name == "pliant.vm.encoder" and not importing.is_set():
                    importing.set()
                    return slow_spec(name)

        def slow_spec(name):
            import importlib.machinery
            spec = importlib.machinery.PathFinder.find_spec(name, pliant.vm.__path__)
            run = spec.loader.exec_module
            spec.loader.exec_module = lambda module: time.sleep(0.2) or run(module)
            return spec

        sys.meta_path.insert(0, Slow)
        threading.Thread(target=pliant.VirtualMachine, args=[exe]).start()
        importing.wait()
        if not (child := os.fork()):
            signal.alarm(30)
            pliant.VirtualMachine(exe)
            os._exit(0)
        print(os.waitpid(child, 0)[1])"""
    assert in_a_new_process(script) == "0\n"


@pytest.mark.parametrize("target", ["cpu", "opencl"])
def test_no_python_runs_when_an_output_or_a_vm_dies(target):
    """An interrupt that landed in such code would be dropped."""
    model = parse("g (float[n] x) => (y) { a = Softmax(x)  y = CumSum(a, zero) }", zero=0)
    vm = pliant.VirtualMachine(pliant.compile(model, target=target))
    outputs, calls = vm.run(X), []
    while gc.collect():  # What the compiler left goes in several rounds.
        pass
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code))
    del outputs, vm
    gc.collect()
    sys.setprofile(None)
    assert calls == []


def interrupted(work, step):
    """Raises KeyboardInterrupt as the `step`th call starts. None means that there were fewer."""
    steps = iter(range(step, -1, -1))

    def interrupt(frame, event, _):
        if event == "call" and next(steps) == 0:
            raise KeyboardInterrupt

    try:
        sys.setprofile(interrupt)
        work()
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
    return None if next(steps, None) is not None else False


# An object of llvmlite's that was interrupted half made complains when it dies.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("work", ["link", "run"])
def test_an_interrupt_at_any_call_is_raised_and_leaves_no_lock_held(work):
    from pliant.vm.linker import _link

    exe = tripler()
    vm = pliant.VirtualMachine(exe)
    action = {"link": lambda: _link(exe._program), "run": lambda: vm.run(X)}[work]
    for step in range(10_000):
        action()
        if (raised := interrupted(action, step)) is None:
            break
        assert raised, f"the interrupt at call {step} was dropped"
        assert not LLVMLITE_LOCK._is_owned() and not vm._outputs._lock.locked()
    assert step > 10 and (vm.run(X)["y"] == 3).all()


def test_models_that_come_and_go_leave_no_memory_behind():
    script = f"""if True:
        import gc, mmap, pickle, pliant
        def resident_after(count):
            for _ in range(count):
                pliant.VirtualMachine(pickle.loads({pickle.dumps(tripler())!r}))
            gc.collect()
            return int(open("/proc/self/statm").read().split()[1]) * mmap.PAGESIZE
        print(-resident_after(50) + resident_after(150))"""
    assert int(in_a_new_process(script)) < 150 * 4000  # A JIT keeps 10 kB for each library.
