"""Control flow, failures, and stopping a run."""

import signal
import time
from dataclasses import replace

import numpy as np
import pytest

import pliant
from pliant.vm.native.layout import MAX_CALL_DEPTH
from pliant.vm.program.bytecode import DEVICE, Opcode
from pliant.vm.program.program import Constant
from tests.vm.assembler import Assembler, machine, port, program, tripler

N, RESULT = port("n", dtype=np.int64), port("result", dtype=np.int64)


def result_of(vm, n, **options):
    return vm.run({"n": np.array(n)}, **options)["result"].item()


def fibonacci():
    code = Assembler(1)
    n, a, b = code.invoke("read", 0), code.int(0), code.int(1)
    head, done = len(code.code), code.unless_zero(n)
    total = code.emit(Opcode.ALLOC_TENSOR, 0, [a, b], 1)
    code.emit(Opcode.MOVE, 0, [b, total, code.plus(n, -1)], [a, b, n])
    code.emit(Opcode.JUMP, head)
    done()
    code.invoke("write", code.output(0), a)
    code.ret()
    return machine([N], [RESULT], code)


def recursion(branches=1):
    """f(0) = 0, and f(n) = n + f(n - 1) for each branch."""
    main, f = Assembler(1), Assembler(1, "descend")
    total = main.emit(Opcode.CALL, 1, [main.invoke("read", 0)], 1)
    main.invoke("write", main.output(0), total)
    main.ret()
    base, total = f.unless_zero(0), 0
    for _ in range(branches):
        below = f.emit(Opcode.CALL, 1, [f.plus(0, -1)], 1)
        total = f.emit(Opcode.ALLOC_TENSOR, 0, [total, below], 1)
    f.ret(total)
    base()
    f.ret(0)
    return machine([N], [RESULT], main, f)


def slow_kernels():
    code = Assembler(1)
    pause = code.invoke("read", 0)
    for _ in range(1000):
        code.invoke("sleep", pause)
    code.invoke("write", code.output(0), pause)
    code.ret()
    return machine([N], [RESULT], code)


@pytest.mark.parametrize("checked", [False, True])
def test_one_executable_runs_at_any_size(checked):
    vm = pliant.VirtualMachine(tripler(), threads=2, _checked=checked)
    for size in (0, 1, 1025, 300_000, 3):
        x = np.arange(size, dtype=np.float32)
        np.testing.assert_array_equal(vm.run({"x": x})["y"], 3 * x)


def test_loops_carry_values():
    vm = fibonacci()
    assert [result_of(vm, n) for n in (0, 1, 10, 90)] == [0, 1, 55, 2880067194370816120]


def test_move_reads_everything_before_it_writes():
    code = Assembler(1)
    a, b = code.int(1), code.int(2)
    code.emit(Opcode.MOVE, 0, [b, a], [a, b])
    code.invoke(
        "write", code.output(0), code.emit(Opcode.ALLOC_TENSOR, 0, [code.times(a, 10), b], 1)
    )
    code.ret()
    assert result_of(machine([N], [RESULT], code), 0) == 21


def test_recursion_keeps_each_frame_up_to_the_limit():
    vm, n = recursion(), MAX_CALL_DEPTH - 1
    assert result_of(vm, n) == n * (n + 1) // 2
    with pytest.raises(pliant.RunError, match="'descend' are nested more than 100,000 deep"):
        result_of(vm, n + 1)
    assert result_of(vm, 4) == 10
    assert result_of(recursion(branches=2), 3) == 11


def test_constants_are_aligned_for_kernels():
    code = Assembler(1)
    address = code.emit(Opcode.LOAD_CONST, 0, results=1)
    code.invoke("write", code.output(0), code.invoke("read", address))
    code.invoke("write", code.output(1), address)
    code.ret()
    constants = [Constant("c", np.arange(9)[k:]) for k in (1, 2)]
    for constant in constants:
        outputs = [RESULT, port("address", dtype=np.int64)]
        exe = pliant.Executable(program([N], outputs, code, constants=[constant]))
        results = pliant.VirtualMachine(exe).run({"n": 0})
        assert (results["result"], results["address"] % 64) == (constant.data[0], 0)


def test_a_failed_check_quotes_its_details():
    code = Assembler(1)
    n = code.invoke("read", 0)
    code.invoke("below", n, code.int(10))
    code.invoke("write", code.output(0), n)
    code.ret()
    vm = machine([N], [RESULT], code)
    with pytest.raises(pliant.RunError, match=r"^node '\{g\}': 12 is not below 10$"):
        result_of(vm, 12)
    assert result_of(vm, 9) == 9


@pytest.mark.parametrize(("fills", "fault"), [(0, "never fills"), (2, "twice")])
def test_each_output_is_filled_once(fills, fault):
    code = Assembler(1)
    for _ in range(fills):
        code.output(0)
    code.ret()
    with pytest.raises(pliant.RunError, match=fault):
        result_of(machine([N], [RESULT], code), 0)


ENDLESS = [(fibonacci, -1), (lambda: recursion(branches=2), 80), (slow_kernels, 100_000)]


@pytest.mark.parametrize(("make", "n"), ENDLESS)
def test_a_timeout_stops_any_run(make, n):
    vm = make()
    with pytest.raises(pliant.RunError, match=r"timeout of 0\.02 s"):
        result_of(vm, n, timeout=0.02)
    assert result_of(vm, 0, timeout=60) == 0


@pytest.mark.parametrize(("make", "n"), ENDLESS)
def test_ctrl_c_stops_any_run(make, n):
    vm = make()
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            began = time.monotonic()
            signal.setitimer(signal.ITIMER_REAL, 0.02)
            result_of(vm, n)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert time.monotonic() - began < 90  # The shortest of them would take 100 s.
    assert result_of(vm, 0) == 0


def test_device_memory_needs_a_device():
    code = Assembler(1)
    code.emit(Opcode.ALLOC_STORAGE, DEVICE, [code.int(8)], 1)
    code.ret()
    with pytest.raises(pliant.TargetError, match="OpenCL"):
        result_of(machine([N], [], code), 0)


def test_code_for_another_machine_is_refused():
    good = tripler()._program
    newer = replace(good, cpu=replace(good.cpu, features=("avx2048",)))
    foreign = replace(good, triple="riscv64-unknown-linux-gnu")
    for bad, cause in ((newer, "avx2048, which this CPU lacks"), (foreign, "riscv64")):
        with pytest.raises(pliant.TargetError, match=f'{cause}.*target="cpu:{good.cpu.level}"'):
            pliant.VirtualMachine(pliant.Executable(bad))


@pytest.mark.parametrize(
    "options", [{"threads": 0}, {"threads": "2"}, {"threads": 1.5}, {"memory_limit": -1}]
)
def test_bad_options_are_named(options):
    with pytest.raises(pliant.Error, match=f"`{next(iter(options))}` must be a whole number"):
        pliant.VirtualMachine(tripler(), **options)
