"""The memory plan at given sizes, from a walk through the bytecode that runs no machine code."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pliant.vm.program import size_steps
from pliant.vm.program.bytecode import HOST, Instruction, Opcode
from pliant.vm.program.program import PackedFunction, Polynomial, Program
from pliant.vm.replay import held_tensor

_MOST_STEPS = 200_000  # About a second.


@dataclass
class Tensor:
    """`first` and `last` are the packed functions that write it, and that last use its place."""

    name: str
    offset: int | None
    bytes: int | None
    first: int
    last: int


@dataclass
class Storage:
    """What one instruction allocates, the first time. None is a size that depends on data."""

    kind: str  # "storage" or "output"
    note: str
    device: str
    bytes: int | None
    tensors: list[Tensor] = field(default_factory=list)


@dataclass
class Plan:
    """If it is not `exact`, data decides a size or a branch, and it shows one way through."""

    peak_bytes: int = 0
    output_bytes: int = 0
    exact: bool = True
    storages: list[Storage] = field(default_factory=list)


@dataclass(frozen=True)
class _Address:
    storage: Storage
    offset: int | None = 0


def plan_memory(program: Program, dims: Mapping[str, int], threads: int) -> Plan:
    """Raises the RunError that a run would, if the sizes do not fit together."""
    arguments: list[int | None] = []
    for port in program.inputs:
        for tensor in port.tensors:
            named = port.shown(tensor)
            arguments += [None, *(dims.get(d) if isinstance(d, str) else d for d in named)]
    for group in program.states:
        shape = [dims.get(d) if isinstance(d, str) else d for d in held_tensor(group).shape]
        arguments += [None, len(group.inputs), *shape, 0, 0, *shape]
    return _Walk(program, threads).through(arguments)


class _Walk:
    """A register holds an int, an `_Address`, or None for anything else."""

    def __init__(self, program: Program, threads: int) -> None:
        self.program, self.threads = program, threads
        self.plan, self.live = Plan(), 0
        self.visits: Counter[int] = Counter()
        self.outputs = [(port.name, t.dtype) for port in program.outputs for t in port.tensors]

    def through(self, arguments: Sequence[int | None]) -> Plan:
        code, position = self.program.functions[0].code, 0
        registers: dict[int, Any] = dict(enumerate(arguments))
        callers: list[tuple[tuple[Instruction, ...], int, dict[int, Any]]] = []
        for _ in range(_MOST_STEPS):
            instruction, position = code[position], position + 1
            values = [registers.get(register) for register in instruction.operands]
            self.visits[id(instruction)] += 1
            visit = self.visits[id(instruction)]
            match instruction.opcode:
                case Opcode.JUMP_IF_ZERO if _number(values[0]) is None:
                    # The data decides. Taking the two ways alternately goes once round a loop.
                    self.plan.exact = False
                    position = position if visit % 2 else instruction.immediate
                case Opcode.JUMP | Opcode.JUMP_IF_ZERO:
                    position = position if any(values) else instruction.immediate
                case Opcode.CALL:
                    callers.append((code, position, registers))
                    code, position = self.program.functions[instruction.immediate].code, 0
                    registers = dict(enumerate(values))
                case Opcode.RETURN if callers:
                    code, position, registers = callers.pop()
                    registers.update(zip(code[position - 1].results, values))
                case Opcode.RETURN:
                    return self.plan
                case _:
                    results = self.results(instruction, values, is_first=visit == 1)
                    registers.update(zip(instruction.results, results))
        self.plan.exact = False
        return self.plan

    def results(self, instruction: Instruction, values: list[Any], is_first: bool) -> Sequence[Any]:
        numbers, immediate = [_number(value) for value in values], instruction.immediate
        match instruction.opcode, values:
            case Opcode.LOAD_INT, _:
                return [immediate]
            case Opcode.MOVE, _:
                return values
            case Opcode.ALLOC_STORAGE, _:
                device = "cpu" if immediate == HOST else "opencl"
                storage = Storage("storage", instruction.note, device, numbers[0])
                self.live += _held(storage)
                self.plan.peak_bytes = max(self.plan.peak_bytes, self.live)
                return [self.allocated(storage, is_first)]
            case Opcode.ALLOC_OUTPUT, _:
                name, dtype = self.outputs[immediate]
                storage = Storage("output", name, "cpu", _product([*numbers, dtype.itemsize]))
                self.plan.output_bytes += storage.bytes or 0
                return [self.allocated(storage, is_first)]
            case Opcode.ALLOC_TENSOR, [_Address(storage, offset), _]:
                return [_Address(storage, _sum([offset, numbers[1]]))]
            case Opcode.KILL, [_Address(storage)]:
                self.live -= _held(storage)
            case Opcode.INVOKE_OP, _:
                row = self.program.packed_functions[immediate]
                if row.kind == "shape_func":
                    return size_steps.run_shape_function(row, numbers, self.threads)
                if is_first:
                    _note_tensors(row, values, numbers)
        return [None] * len(instruction.results)

    def allocated(self, storage: Storage, is_first: bool) -> _Address:
        self.plan.exact &= storage.bytes is not None
        self.plan.storages += [storage] * is_first
        return _Address(storage)


def _note_tensors(row: PackedFunction, values: list[Any], numbers: list[int | None]) -> None:
    def value_of(polynomial: Polynomial) -> int | None:
        return _sum([_product([by, *(numbers[at] for at in atoms)]) for by, *atoms in polynomial])

    for argument, address in zip(row.arguments, values):
        if not isinstance(address, _Address):
            continue
        tensors, offset = address.storage.tensors, address.offset
        if argument.role == "output":
            size = _product([*map(value_of, argument.shape), argument.dtype.itemsize])
            tensors.append(Tensor(argument.name or argument.text, offset, size, *[row.index] * 2))
        elif argument.role != "scratch" and offset is not None:
            for tensor in reversed(tensors):  # The latest to be written there.
                if tensor.offset is not None and 0 <= offset - tensor.offset < (tensor.bytes or 1):
                    tensor.last = row.index
                    break


def _held(storage: Storage) -> int:
    """As a profile counts it: the host's and the device's storage, without outputs."""
    return (storage.bytes or 0) * (storage.kind == "storage")


def _number(value: object) -> int | None:
    return value if isinstance(value, int) else None


def _sum(terms: Sequence[Any]) -> int | None:
    return None if None in terms else sum(terms)


def _product(factors: Sequence[Any]) -> int | None:
    return None if None in factors else math.prod(factors)
