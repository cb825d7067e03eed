"""Programs that would lead the native loop astray never reach it."""

import random
from dataclasses import replace

import pytest

import pliant
from pliant.vm.program.bytecode import Function, Instruction, Opcode
from pliant.vm.program.program import Port
from pliant.vm.program.verifier import InvalidProgram
from tests.vm.assembler import Assembler, program, tripler

GOOD = tripler()._program
RETURN = Instruction(Opcode.RETURN)
HELPER = Function("helper", 1, 1, (Instruction(Opcode.RETURN, 0, (0,)),))


@pytest.mark.parametrize(
    ("instruction", "message"),
    [
        (Instruction(Opcode.KILL, 0, (4,)), "uses register 4, of 4"),
        (Instruction(Opcode.LOAD_INT, 0, (), (-1,)), "uses register -1"),
        (Instruction(Opcode.LOAD_INT, 2**63, (), (0,)), "out of range"),
        (Instruction(Opcode.LOAD_CONST, 0, (), (0,)), "out of range"),
        (Instruction(Opcode.INVOKE_OP, 99), "out of range"),
        (Instruction(Opcode.JUMP, 2), "out of range"),
        (Instruction(Opcode.JUMP_IF_ZERO, -1, (0,)), "out of range"),
        (Instruction(Opcode.CALL, 2), "out of range"),
        (Instruction(Opcode.KILL, 2, (0,)), "out of range"),
        (Instruction(Opcode.ALLOC_OUTPUT, 1, (0,), (0,)), "out of range"),
        (Instruction(Opcode.ALLOC_OUTPUT, 0, (), (0,)), "not 1 and 1"),
        (Instruction(Opcode.INVOKE_OP, 0, (0, 0)), "not 4 and 0"),
        (Instruction(Opcode.CALL, 1, (0,)), "not 1 and 1"),
        (Instruction(Opcode.CALL, 1, (0, 0), (0,)), "not 1 and 1"),
        (Instruction(Opcode.MOVE, 0, (0, 1), (2,)), "not 2 and 2"),
        (Instruction(Opcode.RETURN, 0, (0,)), "not 0 and 0"),
    ],
)
def test_bad_instructions_are_named(instruction, message):
    main = Function("main", 2, 4, (instruction, RETURN))
    with pytest.raises(InvalidProgram, match=f"instruction 0 of function 'main'.*{message}"):
        pliant.Executable(replace(GOOD, functions=(main, HELPER)))


def with_row(**changes):
    first, *rest = GOOD.packed_functions
    return {"packed_functions": (replace(first, **changes), *rest)}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"functions": ()}, "no entry"),
        ({"functions": (Function("main", 1, 4, (RETURN,)),)}, "must take 2 words"),
        ({"functions": (Function("main", 2, 1, (RETURN,)),)}, "number of registers"),
        ({"functions": (Function("main", 2, 2, ()),)}, "run off its end"),
        ({"outputs": (Port("y", (), "sequence"),)}, "do not fit its kind"),
        (with_row(shape_func=99), "no such shape function"),
        (with_row(flops=((1, 4),)), "missing argument"),
        (with_row(checks=("{0.real}",)), "malformed message"),
        (with_row(checks=("{",)), "malformed message"),
    ],
)
def test_bad_tables_are_named(changes, message):
    with pytest.raises(InvalidProgram, match=message):
        pliant.Executable(replace(GOOD, **changes))


def test_random_bytecode_that_verifies_is_safe_to_run():
    """Only control flow and arithmetic: an address in a register is beyond any verifier."""
    choose, ran = random.Random(0), 0
    opcodes = [o for o in Opcode if o.name.startswith(("LOAD", "MOVE", "JUMP", "CALL", "RETURN"))]

    def registers():
        return [
            choose.choices(range(-1, 4), [1, 9, 9, 9, 1])[0] for _ in range(choose.randrange(2))
        ]

    for _ in range(30_000):
        codes = [Assembler(0, rows={}), Assembler(1, "other", rows={})]
        for code in codes:
            code.registers = 3
            for _ in range(choose.randrange(3)):
                code.emit(choose.choice(opcodes), choose.randrange(3), registers(), registers())
            code.ret()
        try:
            exe = pliant.Executable(program([], [], *codes))
        except InvalidProgram:
            continue
        if len(codes[0].code) > 1:
            ran += 1
            try:
                assert pliant.VirtualMachine(exe, 1).run({}, timeout=0.001) == {}
            except pliant.RunError as error:
                assert "timeout" in error.message or "nested" in error.message
    assert ran > 100
