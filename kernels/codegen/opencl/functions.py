"""OpenCL C for whole kernels, with the signature that `grid` lays down.

`vm.opencl.coarsening` reads this text back, also from the files of earlier releases.
"""

from __future__ import annotations

from pliant.kernels.codegen.opencl.expressions import ExpressionWriter
from pliant.kernels.codegen.opencl.scalars import ALLOW_FUSING, memory_type
from pliant.kernels.ir.grid import GridProcedure
from pliant.kernels.ir.kernel import aligned, buffers_in
from pliant.kernels.ir.loops import (
    Barrier,
    Body,
    For,
    If,
    ItemMicrokernelCall,
    Statement,
    Store,
    While,
)
from pliant.kernels.ir.operators import Op

_SPACES = {"global": "__global", "scratch": "__global", "local": "__local", "private": "__private"}


def kernel_source(symbol: str, procedure: GridProcedure) -> str:
    writer = _KernelWriter(procedure)
    writer.line(f"__attribute__((reqd_work_group_size({procedure.group_size}, 1, 1)))")
    with writer.block(f"__kernel void {symbol}({', '.join(writer.parameters())})"):
        writer.declare_arrays()
        writer.body(procedure.body)
    return "\n".join(writer.lines) + "\n"


class _KernelWriter(ExpressionWriter):
    def __init__(self, procedure: GridProcedure) -> None:
        super().__init__()
        self.procedure = procedure
        self.spaces = {
            buffer: "__constant" if buffer in procedure.constants else "__global"
            for buffer in procedure.buffers
        }

    def parameters(self) -> list[str]:
        procedure = self.procedure
        memory = {buffer.name: space for buffer, space in self.spaces.items()}
        memory |= {"scratch": "__global"} if procedure.scratch else {}
        self.known.update({symbol: symbol.name for symbol in procedure.sizes})
        return [
            *(f"{space} char *{name}_base, long {name}_offset" for name, space in memory.items()),
            *(f"long {symbol.name}" for symbol in procedure.sizes),
            *["__global long *status, long row"] * procedure.can_fail,
        ]

    def declare_arrays(self) -> None:
        procedure = self.procedure
        for buffer, space in self.spaces.items():
            kind = f"{space} {memory_type(buffer.dtype)} *"
            name = self.arrays[buffer] = buffer.name
            self.line(f"{kind}{name} = ({kind})({name}_base + {name}_offset);")
        owner = "get_group_id(0)" if procedure.shares_scratch else "get_global_id(0)"
        for buffer, end in procedure.scratch.items():
            start = self.size(end - aligned(buffer.size * buffer.dtype.itemsize))
            offset = f"{owner} * {self.size(procedure.scratch_per_thread)} + {start}"
            kind = f"__global {memory_type(buffer.dtype)} *"
            self.arrays[buffer] = self.define(
                kind, f"({kind})(scratch_base + scratch_offset + {offset})"
            )
        for scope in ("local", "private"):
            for buffer in buffers_in(procedure.body, scope):
                name = self.arrays[buffer] = self.name(scope)
                declaration = f"{memory_type(buffer.dtype)} {name}[{max(buffer.size, 1)}]"
                alignment = " __attribute__((aligned(64)))" * (scope == "local")
                self.line(f"{_SPACES[scope]} {declaration}{alignment};")

    def body(self, body: Body) -> None:
        """A store may change what an expression reads, so statements share no computed values."""
        for statement in body:
            with self.scope():
                self.statement(statement)

    def statement(self, statement: Statement) -> None:
        match statement:
            case Store(targets, values):
                computed = [self.value(value) for value in values]
                for place, value in zip([self.element(target) for target in targets], computed):
                    self.line(f"{place} = {value};")
            case For(var, _, body, "group"):
                self.known[var] = self.define("long", "get_group_id(0)")
                self.body(body)
            case For(var, stop, body, "item", width):
                item = self.known[var] = self.define("long", "get_local_id(0)")
                if stop == width:
                    self.body(body)
                else:
                    with self.block(f"if ({item} < {self.size(stop)})"):
                        self.body(body)
            case For(var, stop, body, kind):
                with self.loop(var, stop, unroll=kind == "unroll"):
                    self.body(body)
            case If(condition, body, otherwise) if condition.op is Op.CONST:
                self.body(body if condition.value else otherwise)
            case If(condition, body, otherwise):
                with self.scope():
                    test = self.value(condition)
                with self.block(f"if ({test})"):
                    self.body(body)
                if otherwise:
                    with self.block("else"):
                        self.body(otherwise)
            case While(condition, body):
                with self.block("for (;;)"):
                    with self.scope():
                        self.line(f"if (!{self.value(condition)}) break;")
                    self.body(body)
            case Barrier(covers_global):
                fences = "CLK_LOCAL_MEM_FENCE" + " | CLK_GLOBAL_MEM_FENCE" * covers_global
                self.line(f"barrier({fences});")
            case ItemMicrokernelCall():
                self.microkernel(statement)
            case _:
                raise AssertionError(f"{type(statement).__name__} is for the host")

    def microkernel(self, call: ItemMicrokernelCall) -> None:
        """Written inline. The sums are vector variables, since an array might stay in memory."""
        lanes, scalar = call.lanes, memory_type(call.sums.dtype)
        vector, stored = f"{scalar}{lanes}", f"{memory_type(call.right.dtype)}{lanes}"
        pointer = f"const {_SPACES[call.right.tensor.scope]} {stored} *"
        sums = self.define(f"{scalar} *", f"&{self.element(call.sums)}")
        left_kind = f"const __local {memory_type(call.left.dtype)} *"
        left = self.define(left_kind, f"&{self.element(call.left)}")
        right = self.define(pointer, f"({pointer})&{self.element(call.right)}")
        cells = [(r, v) for r in range(call.rows) for v in range(call.vectors)]
        totals = {
            cell: self.define(vector, f"vload{lanes}({number}, {sums})")
            for number, cell in enumerate(cells)
        }
        with self.block(f"for (long k = 0; k < {self.size(call.depth)}; k++)"):
            self.line(ALLOW_FUSING)
            widen, step = f"convert_{vector}" * (stored != vector), call.right_step // lanes
            columns = [
                self.define(vector, f"{widen}({right}[k * {step} + {v}])")
                for v in range(call.vectors)
            ]
            for r in range(call.rows):
                factor = self.define(scalar, f"{left}[k + {r * call.left_step}]")
                for v, column in enumerate(columns):
                    self.line(f"{totals[r, v]} += {factor} * {column};")
        for number, cell in enumerate(cells):
            self.line(f"vstore{lanes}({totals[cell]}, {number}, {sums});")
