"""Checks that a program holds together, since the native loop takes that on trust."""

from __future__ import annotations

import string
from collections.abc import Iterable

from pliant.kernels.base.abi import MAX_DETAILS
from pliant.kernels.base.errors import Error
from pliant.vm.program.bytecode import DEVICE, HOST, Function, Instruction, Opcode
from pliant.vm.program.dtypes import BOOL, I64, STRING
from pliant.vm.program.program import (
    PackedFunction,
    Polynomial,
    Port,
    Program,
    StateGroup,
    TensorInfo,
)

MAX_RANK = 64  # numpy's.
MAX_REGISTERS = 1 << 24
MAX_OPERANDS = 1 << 17

_FIXED_ARITIES = {
    Opcode.LOAD_INT: (0, 1),
    Opcode.LOAD_CONST: (0, 1),
    Opcode.ALLOC_STORAGE: (1, 1),
    Opcode.ALLOC_TENSOR: (2, 1),
    Opcode.DEVICE_COPY: (3, 0),
    Opcode.KILL: (1, 0),
    Opcode.JUMP: (0, 0),
    Opcode.JUMP_IF_ZERO: (1, 0),
}
_DETAIL_FIELDS = {None, *map(str, range(MAX_DETAILS))}


class InvalidProgram(Error):
    """The program breaks a rule of the bytecode."""


def verify(program: Program) -> None:
    for port in (*program.inputs, *program.folded_inputs, *program.outputs):
        _verify_port(port)
    for group in program.states:
        _verify_state(group, program)
    for index, row in enumerate(program.packed_functions):
        _verify_row(program, index, row)
    for constant in program.constants:
        is_valid = constant.device in (HOST, DEVICE) and constant.data.dtype != STRING
        _require(is_valid, f"constant {constant.name!r} has an unknown device or type")
        has_size = constant.packed_bytes > 0 if constant.packer else constant.packed_bytes == 0
        _require(has_size, f"constant {constant.name!r} has no valid size")
    _require(bool(program.cpu.levels), "it is for an unknown kind of CPU")
    _require(bool(program.functions), "there is no entry function")
    params = sum(1 + len(tensor.shape) for port in program.inputs for tensor in port.tensors)
    params += sum(group.words for group in program.states)
    _require(program.functions[0].params == params, f"the entry function must take {params} words")
    verifier = _CodeVerifier(program)
    for index, function in enumerate(program.functions):
        verifier.verify(index, function)


def _require(condition: bool, fault: str) -> None:
    if not condition:
        raise InvalidProgram(fault)


def _verify_port(port: Port) -> None:
    fault = f"the tensors of {port.name!r} do not fit its kind"
    count = {"tensor": 1, "sequence": 2, "unranked": 2, "map": 2, "maps": 2}.get(port.kind)
    _require(count == len(port.tensors) - port.optional, fault)
    first, last = port.tensors[0], port.tensors[-1]
    if port.optional:
        _require(first.dtype == BOOL and first.shape == (), fault)
    if port.kind == "tensor":
        _require(len(port.shape or ()) == len(last.shape), fault)
    elif port.kind in ("map", "maps"):
        _require([len(t.shape) for t in port.tensors] == [1 + (port.kind == "maps"), 1], fault)
    else:
        _require(len(port.tensors[-2].shape) == 1, fault)
        _require(last.dtype == I64 and len(last.shape) == 2, fault)
    for tensor in port.tensors:
        sizes_fit = all(isinstance(dim, str) or 0 <= dim < 2**63 for dim in tensor.shape)
        _require(sizes_fit and len(tensor.shape) <= MAX_RANK, f"{port.name!r} has no valid shape")


def _verify_state(group: StateGroup, program: Program) -> None:
    _require(len(group.inputs) == len(group.outputs) > 0, "a state has no pairs of names")
    name, axes = group.inputs[0], (None, *range(len(group.first)))
    for shape in group.tensor.shape, group.first:
        _verify_port(Port(name, (TensorInfo(group.tensor.dtype, (1, *shape)),)))
    fits = len(group.first) == len(group.tensor.shape) and {group.axis, group.batch_axis} <= {*axes}
    _require(fits and group.tensor.dtype != STRING, f"state {name!r} has no valid type")
    devices = (HOST,) if program.opencl is None else (HOST, DEVICE)
    _require(group.device in devices, f"state {name!r} is on an unknown device")


def _verify_row(program: Program, index: int, row: PackedFunction) -> None:
    name, rows = f"packed function {index}", range(len(program.packed_functions))
    _require(row.index == index, f"{name} is numbered {row.index}")
    _require(row.kind in ("kernel", "shape_func", "external"), f"{name} is of an unknown kind")
    _require(row.device in ("cpu", "opencl"), f"{name} is for an unknown device")
    if row.device == "opencl" and program.opencl is not None:
        kernel = program.opencl.kernels.get(row.symbol)
        is_whole = kernel is not None and kernel.group_size > 0 and bool(row.arguments)
        _require(is_whole, f"{name} has no OpenCL kernel")
    _require(row.shape_func is None or row.shape_func in rows, f"{name} has no such shape function")
    polynomials = [row.flops, row.copied_bytes]
    for argument in row.arguments:
        is_known = argument.role in ("input", "output", "inout", "scratch", "size")
        _require(is_known, f"{name} has an argument of an unknown role")
        has_strides = argument.strides is None or len(argument.strides) == len(argument.shape)
        _require(has_strides, f"{name} has an argument whose strides do not fit its shape")
        polynomials += *argument.shape, *(argument.strides or ())
    _require(_are_within(polynomials, len(row.arguments)), f"{name} quotes a missing argument")
    _require(all(map(_is_template, row.checks)), f"{name} has a malformed message")


def _are_within(polynomials: Iterable[Polynomial], count: int) -> bool:
    terms = {term for polynomial in polynomials for term in polynomial}
    return all(term and all(0 <= position < count for position in term[1:]) for term in terms)


def _is_template(text: str) -> bool:
    try:
        parts = list(string.Formatter().parse(text))
    except ValueError:
        return False
    return all(name in _DETAIL_FIELDS and not spec and not how for _, name, spec, how in parts)


class _CodeVerifier:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.output_ranks = [len(t.shape) for port in program.outputs for t in port.tensors]
        # How many values each function returns. One that never returns suits any caller.
        self.returns = [
            next((len(i.operands) for i in function.code if i.opcode == Opcode.RETURN), None)
            for function in program.functions
        ]
        self.returns[0] = 0

    def verify(self, index: int, function: Function) -> None:
        name = f"function {function.name!r}"
        fits = 0 <= function.params <= function.registers <= MAX_REGISTERS
        _require(fits, f"{name} has an impossible number of registers")
        ends = bool(function.code) and function.code[-1].opcode in (Opcode.RETURN, Opcode.JUMP)
        _require(ends, f"{name} can run off its end")
        for position, instruction in enumerate(function.code):
            if fault := self._fault(index, function, instruction):
                opcode = instruction.opcode.name.lower()
                raise InvalidProgram(f"instruction {position} of {name} ({opcode}) {fault}")

    def _fault(self, index: int, function: Function, instruction: Instruction) -> str | None:
        for register in (*instruction.operands, *instruction.results):
            if not 0 <= register < function.registers:
                return f"uses register {register}, of {function.registers}"
        if int(instruction.immediate) not in self._immediates(function, instruction.opcode):
            return f"has the immediate {instruction.immediate}, which is out of range"
        found = len(instruction.operands), len(instruction.results)
        expected = _FIXED_ARITIES.get(instruction.opcode) or self._arity(index, instruction)
        if found != expected:
            return "has {} operands and {} results, not {} and {}".format(*found, *expected)
        return "has too many operands" if found[0] > MAX_OPERANDS else None

    def _immediates(self, function: Function, opcode: Opcode) -> range:
        match opcode:
            case Opcode.LOAD_INT:
                return range(-(2**63), 2**63)
            case Opcode.LOAD_CONST:
                return range(len(self.program.constants))
            case Opcode.INVOKE_OP:
                return range(len(self.program.packed_functions))
            case Opcode.ALLOC_STORAGE | Opcode.DEVICE_COPY | Opcode.KILL:
                return range(DEVICE + 1)
            case Opcode.ALLOC_OUTPUT:
                return range(len(self.output_ranks))
            case Opcode.ALLOC_STATE:
                return range(len(self.program.states))
            case Opcode.JUMP | Opcode.JUMP_IF_ZERO:
                return range(len(function.code))
            case Opcode.CALL:
                return range(len(self.program.functions))
        return range(1)

    def _arity(self, index: int, instruction: Instruction) -> tuple[int, int]:
        immediate = instruction.immediate
        match instruction.opcode:
            case Opcode.ALLOC_OUTPUT:
                return self.output_ranks[immediate], 1
            case Opcode.ALLOC_STATE:
                return 4 * len(self.program.states[immediate].first) + 1, 1
            case Opcode.INVOKE_OP:
                row = self.program.packed_functions[immediate]
                return len(row.arguments), len(row.results)
            case Opcode.CALL:
                returned = self.returns[immediate]
                results = len(instruction.results) if returned is None else returned
                return self.program.functions[immediate].params, results
            case Opcode.RETURN:
                return self.returns[index] or 0, 0
        return len(instruction.operands), len(instruction.operands)
