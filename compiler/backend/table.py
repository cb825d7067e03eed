"""The packed-function table, with a row for each call and shared code behind equal rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from pliant.compiler.backend.machine_code import Function
from pliant.compiler.backend.shapes import shape_function
from pliant.compiler.backend.size_steps import size_steps
from pliant.compiler.ir.allocations import InvokeExternal, InvokeOp, ShapeCall
from pliant.compiler.ir.graph import Block, Module, Node, Origin, Value
from pliant.compiler.ir.liveness import is_control
from pliant.compiler.ir.naming import SymbolNames
from pliant.kernels.base.dtypes import I64, U8, bits_type
from pliant.kernels.ir import sizes
from pliant.kernels.ir.grid import count_parameters
from pliant.kernels.ir.sizes import Size, Sym
from pliant.vm.program.dtypes import is_narrow
from pliant.vm.program.program import Argument, PackedFunction, Polynomial


class Table:
    """`row_of` has each calling node's row, and `code` each distinct function's symbol."""

    def __init__(self, module: Module, symbol_of: Callable[[Function], str]) -> None:
        self._symbol_of = symbol_of
        self.rows: list[PackedFunction] = []
        self.row_of: dict[Node, int] = {}
        self.code: dict[Function, str] = {}
        ports = (port for port in module.outputs for _ in port.tensors)
        results = zip(module.functions["main"].results, ports)
        self._output_names = {value: port.name if port.is_plain else "" for value, port in results}
        self._computed_by: dict[str, int] = {}
        self._spelled = SymbolNames(module.all_nodes()).spelled
        self._name_counts: Counter[str] = Counter()
        for block in module.functions.values():
            self._add_block(block)

    def name_of(self, value: Value) -> str:
        return self._output_names.get(value, value.label)

    def fused_away(self) -> dict[str, int]:
        """The row that computes each of the model's tensors that is no function's argument."""
        shown = {argument.name for row in self.rows for argument in row.arguments}
        return {name: row for name, row in self._computed_by.items() if name not in shown}

    def _add_block(self, block: Block) -> None:
        """A region's shape function has the row after those of the calls that it sizes."""
        call, sized = None, list[int]()
        for node in (*block.nodes, None):
            if isinstance(node, InvokeOp | InvokeExternal):
                sized.append(
                    self._add_kernel(node)
                    if isinstance(node, InvokeOp)
                    else self._add_external(node)
                )
                self.row_of[node] = sized[-1]
            elif node is None or isinstance(node, ShapeCall) or is_control(node):
                if call is not None:
                    self.row_of[call] = self._add_shape_function(call, sized)
                call, sized = node if isinstance(node, ShapeCall) else None, []
                for inner in node.blocks if node else ():
                    self._add_block(inner)

    def _add(self, name: str, origins: Sequence[Origin], **fields: Any) -> int:
        count = self._name_counts[name]
        self._name_counts[name] += 1
        defaults: dict[str, Any] = {"device": "cpu", "shape_func": None, "schedule": "default"}
        defaults["num_args"] = len(fields["arguments"]) + len(fields.get("results", ()))
        fields["arguments"] = tuple(
            replace(argument, text=self._spelled(argument.text))
            if "%" in argument.text
            else argument
            for argument in fields["arguments"]
        )
        self.rows.append(
            PackedFunction(
                index=len(self.rows),
                name=f"{name}_{count}" if count else name,
                op_types=tuple(origin.op_type for origin in origins),
                nodes=tuple(origin.name for origin in origins),
                **defaults | fields,
            )
        )
        return len(self.rows) - 1

    def _symbol(self, function: Function) -> str:
        return self.code.setdefault(function, self._symbol_of(function))

    def _add_kernel(self, call: InvokeOp) -> int:
        callee, procedure = call.callee, call.callee.procedure
        first_size = len(procedure.buffers) + bool(procedure.scratch)
        positions = {symbol: first_size + i for i, symbol in enumerate(procedure.sizes)}
        arguments = []
        for buffer, value in zip(procedure.buffers, (*call.arguments, *call.results)):
            name, shape = (
                self.name_of(value),
                tuple(_polynomial(n, positions) for n in buffer.shape),
            )
            # Such as a tied table. To name its type, loading would import the library of those.
            is_own_form = value.data is not None and not value.labels and is_narrow(value.dtype)
            if buffer in procedure.packs or is_own_form:
                holds = dict(zip(procedure.packs, procedure.formats)).get(buffer)
                text = f"packed {holds}, as " if holds else "packed "
                text += buffer.type_text
                arguments.append(Argument("input", name, text, bits_type(buffer.dtype), shape))
                continue
            role = "output" if buffer in callee.outputs else "input"
            role = "inout" if call.updates and buffer == callee.outputs[0] else role
            strides = tuple(_polynomial(stride, positions) for stride in buffer.strides)
            arguments.append(Argument(role, name, value.type_text, value.dtype, shape, strides))
        arguments += [Argument("scratch", "", "scratch", U8)] * bool(procedure.scratch)
        arguments += map(_size_argument, call.argument_sizes)
        on_device = call.groups is not None
        arguments += [Argument("size", "", "work-groups", I64)] * on_device
        index = self._add(
            call.info.name,
            call.origins,
            kind="kernel",
            device="opencl" if on_device else "cpu",
            num_args=count_parameters(procedure),
            schedule=callee.description,
            workload=callee.workload,
            symbol=self._symbol(procedure),
            arguments=tuple(arguments),
            checks=call.info.messages,
            flops=_polynomial(callee.flops, positions),
            copied_bytes=_polynomial(callee.copied_bytes, positions),
            notes=call.info.notes + procedure.notes,
        )
        stored = (label for value in call.results for label in value.labels)
        self._computed_by.update(dict.fromkeys((*call.info.hidden, *stored), index))
        return index

    def _add_external(self, node: InvokeExternal) -> int:
        tensors = node.operands()
        arguments, position = [], len(tensors)
        for number, value in enumerate(tensors):
            dims = range(position, position + value.rank)
            shape = tuple(((1, dim),) for dim in dims)
            strides = tuple(((1, *dims[i + 1 :]),) for i in range(value.rank))
            role = "input" if number < len(node.arguments) else "output"
            arguments.append(
                Argument(role, self.name_of(value), value.type_text, value.dtype, shape, strides)
            )
            position += value.rank
        arguments += [_size_argument(dim) for value in tensors for dim in value.shape]
        name = node.name.partition(":")[0]
        fields = {"kind": "external", "schedule": "", "symbol": node.name}
        return self._add(name, node.origins, arguments=tuple(arguments), **fields)

    def _add_shape_function(self, call: ShapeCall, sized: Sequence[int]) -> int:
        """`sized` are the rows whose results it sizes."""
        (function, messages), sources = shape_function(call), call.operands()
        arguments = [Argument("input", self.name_of(v), v.type_text, v.dtype) for v in sources]
        index = self._add(
            "shapes",
            call.origins,
            kind="shape_func",
            symbol=self._symbol(function),
            arguments=(*arguments, *map(_size_argument, function.sizes)),
            results=tuple(self._spelled(_short(result)) for result in function.results),
            size_steps=size_steps(function),
            checks=tuple(messages),
        )
        for row in sized:
            self.rows[row] = replace(self.rows[row], shape_func=index)
        return index


def _short(size: Size) -> str:
    text = str(size)
    return text if len(text) <= 200 else text[:197] + "..."


def _size_argument(size: Size) -> Argument:
    return Argument("size", "", _short(size), I64)


def _polynomial(size: Size, positions: dict[Sym, int]) -> Polynomial:
    return tuple(
        (factor, *(positions[atom] for atom in monomial))
        for monomial, factor in sizes.monomials_of(size).items()
    )
