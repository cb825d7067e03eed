"""The profiler, hooks and the disassembler."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

import pliant
from pliant.kernels.base.dtypes import F32
from pliant.vm.program.bytecode import Opcode
from pliant.vm.program.program import Argument
from tests.vm.assembler import ROWS, SIZE, Assembler, identity, machine, port, program, row, tripler

X = np.arange(6, dtype=np.float32)


def test_a_profile_counts_calls_work_and_memory():
    profile = pliant.VirtualMachine(tripler()).profile({"x": X})
    totals = [(c.function.name, c.count, c.flops, c.bytes) for c in profile.calls]
    assert totals == [("mul", 1, 0, 0), ("add", 2, 12, 144)]
    assert (profile.peak_bytes, profile.copied_bytes, profile.device_copies) == (24, 0, 0)
    assert pliant.VirtualMachine(identity(port("x", "n"))).profile({"x": X}).copied_bytes == 24


def test_a_profile_times_each_call_of_a_long_run():
    code = Assembler(0)
    n, head = code.int(60_000), len(code.code)
    done = code.unless_zero(n)
    code.emit(Opcode.MOVE, 0, [code.times(code.plus(n, -1), 1)], [n])
    code.emit(Opcode.JUMP, head)
    done()
    code.invoke("sleep", code.int(20_000))
    code.ret()
    profile = machine([], [], code).profile({})
    assert [calls.count for calls in profile.calls] == [60_000, 1]
    assert 0.02 <= profile.calls[1].seconds <= profile.seconds
    assert all(0 <= a.start <= b.start for a, b in itertools.pairwise(profile.events))


def test_a_hook_sees_every_call():
    seen = []

    def hook(call):
        values = [np.asarray(value).tolist() for _, value in call.arguments]
        seen.append((call.when, call.function.name, *values, call.results))

    vm = pliant.VirtualMachine(tripler())
    assert vm.run({"x": [1]}, hook=hook)["y"] == 3
    assert seen == [
        ("before", "mul", 1, 4, ()),
        ("after", "mul", 1, 4, (4,)),
        ("before", "add", [1], [1], None, 1, ()),
        ("after", "add", [1], [1], [2], 1, ()),
        ("before", "add", [2], [1], None, 1, ()),
        ("after", "add", [2], [1], [3], 1, ()),
    ]


def test_a_hook_sees_strided_views_and_can_stop_the_run():
    two, three, one = ((2,),), ((1, 1),), ((1,),)
    transposed = Argument("input", "t", "", F32, (three, two), (one, three))
    rows = ROWS | {"look": row("mul", transposed, SIZE, replace(transposed, strides=None))}
    code = Assembler(2, rows=rows | {"look": rows["look"] | {"results": ("unused",)}})
    code.invoke("look", 0, code.int(3), 0)
    code.ret()
    vm = machine([port("x", 6)], [], code)

    def stop(call):
        raise LookupError(*(value for _, value in call.arguments))

    with pytest.raises(LookupError) as caught:
        vm.run({"x": X}, hook=stop)
    view, _, packed = caught.value.args
    np.testing.assert_array_equal(view, X.reshape(2, 3).T)
    assert packed is None and not view.flags.writeable
    assert vm.run({"x": X}) == {}


def test_disassembly():
    assert tripler().disassemble().splitlines() == [
        "function main(r0, r1):",
        "    0  r2 = load_int 4",
        "    1  r3 = invoke_op #3 <mul> r1, r2",
        "    2  r4 = alloc_storage r3  ; 'twice'",
        "    3  invoke_op #0 <add> r0, r0, r4, r1",
        "    4  r5 = alloc_output #0 <y> r1",
        "    5  invoke_op #0 <add> r4, r0, r5, r1",
        "    6  kill r4",
        "    7  return",
    ]


def test_a_name_cannot_break_a_listing():
    code = Assembler(0)
    code.emit(Opcode.RETURN, note="a\nb\x1b")
    listing = pliant.Executable(program([], [], code)).disassemble()
    assert listing.splitlines()[1:] == [r"    0  return  ; a\nb\x1b"]
