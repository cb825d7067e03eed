"""The packed-function table, with a row for each call and shared code behind equal rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pliant.compiler.backend.size_steps import size_steps
from pliant.compiler.ir.graph import External, Origin, Value
from pliant.compiler.ir.lowered import Launch
from pliant.compiler.passes.scheduling import Scheduled
from pliant.kernels.base.dtypes import I64, U8, bits_type
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import loads
from pliant.kernels.ir.grid import GridProcedure, count_parameters
from pliant.kernels.ir.kernel import Pack, Procedure, ShapeFunction
from pliant.kernels.ir.loops import Buffer
from pliant.kernels.ir.sizes import Size, Sym
from pliant.vm.program.program import Argument, PackedFunction, Polynomial


class Table:
    def __init__(self, names: dict[str, Value], outputs: dict[Value, str]) -> None:
        self.rows: list[PackedFunction] = []
        self.code: dict[Procedure | ShapeFunction, str] = {}
        self.model_names = names
        self.names = {value: name for name, value in reversed(names.items())} | outputs
        self._computed_by: dict[Value, int] = {}
        self._name_counts: Counter[str] = Counter()

    def name_of(self, value: Value) -> str:
        return self.names.get(value, "")

    def name_of_pack(self, pack: Pack, values: dict[Buffer, Value]) -> str:
        """That of the first weights in it."""
        return next((self.name_of(values[element.tensor]) for element in loads(pack.element)), "")

    def fused_away(self) -> dict[str, int]:
        shown = {argument.name for row in self.rows for argument in row.arguments}
        return {
            name: self._computed_by[value]
            for name, named in self.model_names.items()
            for value in (named.unrounded, named)
            if value in self._computed_by and name not in shown
        }

    def _add(self, name: str, origins: Sequence[Origin], **fields: Any) -> int:
        count = self._name_counts[name]
        self._name_counts[name] += 1
        defaults: dict[str, Any] = {"device": "cpu", "shape_func": None, "schedule": "default"}
        defaults["num_args"] = len(fields["arguments"]) + len(fields.get("results", ()))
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

    def _symbol(self, function: Procedure | ShapeFunction) -> str:
        stem = "kernel" if isinstance(function, Procedure) else "shapes"
        return self.code.setdefault(function, f"{stem}{len(self.code)}")

    def add_kernel(self, launch: Launch, scheduled: Scheduled) -> int:
        kernel, procedure = launch.kernel, scheduled.procedure
        first_size = len(procedure.buffers) + bool(procedure.scratch)
        positions = {symbol: first_size + i for i, symbol in enumerate(procedure.sizes)}
        values = dict(zip((*kernel.inputs, *kernel.outputs), (*launch.arguments, *launch.outputs)))
        arguments = []
        for buffer in procedure.buffers:
            shape = tuple(_polynomial(dim, positions) for dim in buffer.shape)
            if buffer in procedure.packs:
                name = self.name_of_pack(procedure.packs[buffer], values)
                text = f"packed {buffer.type_text}"
                arguments.append(Argument("input", name, text, bits_type(buffer.dtype), shape))
                continue
            value = values[buffer]
            role = "output" if buffer in kernel.outputs else "input"
            role = "inout" if launch.updates and buffer == kernel.outputs[0] else role
            strides = tuple(_polynomial(stride, positions) for stride in buffer.strides)
            arguments.append(
                Argument(role, self.name_of(value), value.type_text, value.dtype, shape, strides)
            )
        arguments += [Argument("scratch", "", "scratch", U8)] * bool(procedure.scratch)
        arguments += map(_size_argument, launch.argument_sizes)
        on_device = isinstance(procedure, GridProcedure)
        arguments += [Argument("size", "", "work-groups", I64)] * on_device
        copied = kernel.copied_bytes
        index = self._add(
            launch.name,
            launch.origins,
            kind="kernel",
            device="opencl" if on_device else "cpu",
            num_args=count_parameters(procedure),
            schedule=scheduled.description,
            workload=scheduled.workload,
            symbol=self._symbol(procedure),
            arguments=tuple(arguments),
            checks=launch.messages,
            flops=_polynomial(kernel.flops if copied is None else 0, positions),
            copied_bytes=_polynomial(0 if copied is None else copied, positions),
            notes=launch.notes + procedure.notes,
        )
        self._computed_by.update(dict.fromkeys((*launch.hidden, *launch.outputs), index))
        return index

    def add_external(self, node: External) -> int:
        tensors = (*node.arguments, *node.outputs)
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

    def add_shape_function(
        self,
        function: ShapeFunction,
        sources: Sequence[Value],
        messages: Sequence[str],
        origins: Sequence[Origin],
        sized: Sequence[int],
    ) -> int:
        """`sized` are the rows whose results it sizes."""
        arguments = [Argument("input", self.name_of(v), v.type_text, v.dtype) for v in sources]
        index = self._add(
            "shapes",
            origins,
            kind="shape_func",
            symbol=self._symbol(function),
            arguments=(*arguments, *map(_size_argument, function.sizes)),
            results=tuple(_short(result) for result in function.results),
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
        for monomial, factor in sizes.terms_of(size).items()
    )
