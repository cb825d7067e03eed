"""Manifests allocations and writes bytecode: results are allocated first, and passed to kernels."""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from pliant.compiler.backend.constants import ConstantPool
from pliant.compiler.backend.shapes import ShapeRequest
from pliant.compiler.backend.table import Table
from pliant.compiler.ir.graph import (
    Block,
    Branch,
    Call,
    External,
    Loop,
    Module,
    Node,
    Require,
    Value,
)
from pliant.compiler.ir.lowered import DeviceCopy, Launch, Layouts
from pliant.compiler.options import Options
from pliant.compiler.passes.memory import plan as memory
from pliant.compiler.passes.memory.plan import Region, Storage
from pliant.compiler.passes.scheduling import Scheduled
from pliant.kernels.ir.grid import GridProcedure
from pliant.kernels.ir.kernel import Kernel
from pliant.kernels.ir.sizes import Size, estimate
from pliant.kernels.ir.terms import substitute
from pliant.vm.program.bytecode import HOST, Function, Instruction, Opcode


@dataclass
class Shared:
    """What all the functions of a module are written against."""

    module: Module
    layouts: Layouts
    scheduled: dict[Kernel, Scheduled]
    options: Options
    table: Table
    constants: ConstantPool = field(default_factory=ConstantPool)


def write_function(name: str, shared: Shared) -> Function:
    block, writer = shared.module.functions[name], _Writer(shared)
    if name == "main":
        params = [item for value in block.params for item in (value, *value.shape)]
    else:
        params = [*block.params, *block.symbols]
    for item in params:
        register = writer.register()
        if not isinstance(item, int):
            writer.registers.setdefault(item, register)
    results = writer.block(block, owns_params=False, is_main=name == "main")
    writer.emit(Opcode.RETURN, operands=() if name == "main" else results)
    return Function(name, len(params), writer.register(), writer.assembled())


class _Label:
    """A place in the code, which jumps name until it has a number."""


class _Writer:
    """`registers` knows where values, storages and sizes are, in the blocks that are open."""

    def __init__(self, shared: Shared) -> None:
        self.shared = shared
        self.code: list[Instruction | _Label | tuple[Instruction, _Label]] = []
        self.registers: ChainMap[Any, int] = ChainMap()
        self.register = itertools.count().__next__
        self.request = ShapeRequest()
        self.prologue: list[Instruction] = []

    def emit(
        self, opcode: Opcode, immediate: int = 0, operands: Sequence[int] = (), note: str = ""
    ) -> None:
        self.code.append(Instruction(opcode, immediate, tuple(operands), (), note))

    def define(
        self,
        keys: Sequence[Any],
        opcode: Opcode,
        immediate: int,
        operands: Sequence[int],
        note: str = "",
    ) -> tuple[int, ...]:
        """Emit an instruction whose results are `keys`."""
        results = tuple(self.register() for _ in keys)
        self.code.append(Instruction(opcode, immediate, tuple(operands), results, note))
        self.registers.update(zip(keys, results))
        return results

    def jump(self, label: _Label, if_zero: int | None = None) -> None:
        conditional = Instruction(Opcode.JUMP_IF_ZERO, operands=(if_zero or 0,))
        self.code.append((Instruction(Opcode.JUMP) if if_zero is None else conditional, label))

    def assembled(self) -> tuple[Instruction, ...]:
        places: dict[_Label, int] = {}
        for position, entry in enumerate(self.code):
            if isinstance(entry, _Label):
                places[entry] = position - len(places)
        return tuple(
            replace(entry[0], immediate=places[entry[1]]) if isinstance(entry, tuple) else entry
            for entry in self.code
            if not isinstance(entry, _Label)
        )

    def size(self, size: Size) -> int:
        """A register that holds `size` from the start of the current region on."""
        if size not in self.registers:
            register = self.registers[size] = self.register()
            if isinstance(size, int):
                clamped = max(-(1 << 63), min(size, (1 << 63) - 1))  # A check refuses such a size.
                self.prologue.append(Instruction(Opcode.LOAD_INT, clamped, (), (register,)))
            else:
                self.request.results.append(size)
        return self.registers[size]

    def address(self, value: Value, device: int = HOST) -> int:
        if value.data is not None:
            name = self.shared.table.name_of(value)
            return self.constant(self.shared.constants.of_value(value, name, device))
        if value not in self.registers:
            placement = self.shared.layouts.placement(value)
            operands = (
                self.address(placement.root),
                self.size(placement.offset * value.dtype.itemsize),
            )
            self.define([value], Opcode.ALLOC_TENSOR, 0, operands, self.shared.table.name_of(value))
        return self.registers[value]

    def constant(self, index: int) -> int:
        if ("constant", index) not in self.registers:
            self.define([("constant", index)], Opcode.LOAD_CONST, index, ())
        return self.registers["constant", index]

    @contextmanager
    def scope(self) -> Iterator[None]:
        self.registers = self.registers.new_child()
        yield
        self.registers = self.registers.parents

    @contextmanager
    def sizing(self, region: Region) -> Iterator[None]:
        """Collect the sizes that the code inside asks for, and put their shape function first."""
        sources = []
        if region.reads:  # One may be a view, whose offset must be known before it is read.
            with self.sizing(Region(0, 0)):
                sources = [self.address(read.source) for read in region.reads]
        self.request, self.prologue = ShapeRequest(region.reads), []
        start = len(self.code)
        for symbol in (symbol for read in region.reads for symbol in read.symbols):
            self.size(symbol)
        yield
        if built := self.request.build(self.shared.table, self.registers):
            row, function = built
            operands = (*sources, *(self.registers[symbol] for symbol in function.sizes))
            results = tuple(self.registers[result] for result in self.request.results)
            self.prologue.append(Instruction(Opcode.INVOKE_OP, row, operands, results))
        self.code[start:start] = self.prologue

    def block(self, block: Block, owns_params: bool, is_main: bool = False) -> list[int]:
        """Gives the registers of its results, then of its result sizes."""
        shared = self.shared
        storages = memory.storages_of(block, shared.layouts, owns_params)
        regions = memory.regions_of(block)
        for region in regions if "in_place" not in shared.options.disable else ():
            memory.share_in_place(block, region, storages)
        plan = _Plan(block, storages)
        if is_main:
            plan.outputs = {storages[value]: number for number, value in enumerate(block.results)}
        self.arrive(block.params if owns_params else (), plan)
        self.kill(plan.ending.get(-1, ()))
        for region in regions:
            last = block.nodes[region.stop - 1] if region.stop > region.start else None
            control = last if last and memory.is_control(last) else None
            with self.sizing(region):
                self.straight_line(plan, region, region.stop - bool(control))
                operands = self.control_operands(control) if control else []
                if region is regions[-1]:
                    operands = [self.address(shared.layouts.root(value)) for value in block.results]
                    operands += map(self.size, block.result_sizes)
            if control:
                self.control(control, operands)
                self.arrive(control.outputs, plan)
                self.kill(plan.ending.get(region.stop - 1, ()))
        return operands

    def arrive(self, values: Sequence[Value], plan: _Plan) -> None:
        self.registers.update({plan.storages[value]: self.registers[value] for value in values})

    def kill(self, storages: Sequence[Storage]) -> None:
        for storage in storages:
            self.emit(Opcode.KILL, storage.device, [self.registers[storage]])

    def straight_line(self, plan: _Plan, region: Region, stop: int) -> None:
        scratch = {
            p: s for p in range(region.start, stop) if (s := self.scratch(plan.block.nodes[p], p))
        }
        starting = [s for p in range(region.start, stop) for s in plan.starting.get(p, ())]
        everything = [*starting, *scratch.values()]
        for storage in everything:
            if not isinstance(plan.block.nodes[storage.first], DeviceCopy):  # Its source fits.
                self.request.limit(storage.size, storage.note)
        places: dict[Storage, tuple[Storage, Size]] = {}
        local = [s for s in everything if memory.is_local(s, plan.block, region)]
        for device in sorted(
            {s.device for s in local} if "share_storage" not in self.shared.options.disable else ()
        ):
            offsets, total = memory.pack([storage for storage in local if storage.device == device])
            largest = max(offsets, key=lambda storage: estimate(storage.size))
            first, last = min(s.first for s in offsets), max(s.last for s in offsets)
            arena = Storage(total, first, last, f"{largest.note} and those near it", device)
            places |= {storage: (arena, offset) for storage, offset in offsets.items()}
            plan.ending.setdefault(last, []).append(arena)
        for position in range(region.start, stop):
            own = [scratch[position]] if position in scratch else []
            for storage in (*plan.starting.get(position, ()), *own):
                self.allocate(storage, plan, places.get(storage))
            self.node(plan.block.nodes[position], *own)
            self.kill([s for s in (*plan.ending.get(position, ()), *own) if s not in places])

    def scratch(self, node: Node, position: int) -> Storage | None:
        if not isinstance(node, Launch):
            return None
        procedure = self.shared.scheduled[node.kernel].procedure
        if not procedure.scratch:
            return None
        size = substitute(procedure.scratch_bytes, dict(zip(procedure.sizes, node.argument_sizes)))
        note = str(node.origins[-1]) if node.origins else node.name
        return Storage(size, position, position, note, node.device)

    def allocate(self, storage: Storage, plan: _Plan, place: tuple[Storage, Size] | None) -> None:
        name = self.shared.table.name_of(storage.roots[0]) if storage.roots else "scratch"
        if storage in plan.outputs:
            dims = [self.size(dim) for dim in plan.block.results[plan.outputs[storage]].shape]
            self.define([storage], Opcode.ALLOC_OUTPUT, plan.outputs[storage], dims, storage.note)
        elif place is None:
            size = self.size(storage.size)
            self.define([storage], Opcode.ALLOC_STORAGE, storage.device, [size], storage.note)
        else:
            arena, offset = place
            if arena not in self.registers:
                self.allocate(arena, plan, None)
            self.define(
                [storage], Opcode.ALLOC_TENSOR, 0, [self.registers[arena], self.size(offset)], name
            )
        self.registers.update(dict.fromkeys(storage.roots, self.registers[storage]))

    def node(self, node: Node, scratch: Storage | None = None) -> None:
        if isinstance(node, Require):
            self.request.requirements.append(node)
        elif isinstance(node, External):
            tensors = (*node.arguments, *node.outputs)
            dims = [self.size(dim) for value in tensors for dim in value.shape]
            self.invoke(self.shared.table.add_external(node), [*map(self.address, tensors), *dims])
        elif isinstance(node, Launch):
            self.launch(node, scratch)
        elif isinstance(node, DeviceCopy):
            copy, device = node.output, self.shared.layouts.device(node.output)
            ends = self.address(copy), self.address(node.source)
            operands = (*ends, self.size(copy.size * copy.dtype.itemsize))
            self.emit(Opcode.DEVICE_COPY, device, operands, self.shared.table.name_of(node.source))

    def launch(self, node: Launch, scratch: Storage | None) -> None:
        kernel, shared = node.kernel, self.shared
        if node.updates is not None:
            self.registers[node.outputs[0]] = self.address(node.updates)
        if not (kernel.stages or kernel.body) or all(value.size == 0 for value in node.outputs):
            return
        scheduled = shared.scheduled[kernel]
        values = dict(zip((*kernel.inputs, *kernel.outputs), (*node.arguments, *node.outputs)))
        operands = []
        for buffer in scheduled.procedure.buffers:
            if pack := scheduled.procedure.packs.get(buffer):
                name = shared.table.name_of_pack(pack, values)
                operands.append(
                    self.constant(shared.constants.of_pack(pack, values, name, node.device))
                )
            else:
                operands.append(self.address(values[buffer], node.device))
        operands += [self.registers[scratch]] if scratch else []
        operands += map(self.size, node.argument_sizes)
        if isinstance(scheduled.procedure, GridProcedure):
            given = dict(zip(kernel.sizes, node.argument_sizes))
            operands.append(self.size(substitute(scheduled.procedure.groups, given)))
        self.invoke(shared.table.add_kernel(node, scheduled), operands)

    def invoke(self, row: int, operands: list[int]) -> None:
        self.request.sized.append(row)
        self.emit(Opcode.INVOKE_OP, row, operands)

    def control_operands(self, node: Node) -> list[int]:
        """Views that its blocks use get their address now, while sizes can be asked for."""
        for value in node.inputs:
            if value.data is None:
                self.address(value)
        if isinstance(node, Branch):
            return [self.size(node.condition)]
        assert isinstance(node, Loop | Call)
        given = node.initial_sizes if isinstance(node, Loop) else node.argument_sizes
        return [*map(self.address, node.operands()), *map(self.size, given)]

    def control(self, node: Node, operands: list[int]) -> None:
        defined, end = (*node.outputs, *node.symbols), _Label()
        if isinstance(node, Call):
            index = list(self.shared.module.functions).index(node.function)
            self.define(defined, Opcode.CALL, index, operands, ", ".join(map(str, node.origins)))
        elif isinstance(node, Branch):
            results, otherwise = tuple(self.register() for _ in defined), _Label()
            self.jump(otherwise, if_zero=operands[0])
            self.block_into(node.then, results)
            self.jump(end)
            self.code.append(otherwise)
            self.block_into(node.otherwise, results)
            self.registers.update(zip(defined, results))
        elif isinstance(node, Loop):
            state = self.define((*node.body.params, *node.body.symbols), Opcode.MOVE, 0, operands)
            self.code.append(head := _Label())
            with self.scope():
                with self.sizing(Region(0, 0)):
                    self.jump(end, if_zero=self.size(node.condition))
                self.block_into(node.body, state)
            self.jump(head)
            self.registers.update(zip(defined, state))
        self.code.append(end)

    def block_into(self, block: Block, results: tuple[int, ...]) -> None:
        with self.scope():
            operands = self.block(block, owns_params=True)
            self.code.append(Instruction(Opcode.MOVE, 0, tuple(operands), results))


class _Plan:
    """A block's storages by the node at which they start and end."""

    def __init__(self, block: Block, storages: dict[Value, Storage]) -> None:
        self.block, self.storages = block, storages
        self.outputs: dict[Storage, int] = {}
        self.starting: dict[int, list[Storage]] = {}
        self.ending: dict[int, list[Storage]] = {}
        for storage in dict.fromkeys(storages.values()):
            if not storage.arrives:
                self.starting.setdefault(storage.first, []).append(storage)
            if not storage.handed_on:
                self.ending.setdefault(storage.last, []).append(storage)
