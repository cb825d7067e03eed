"""LLVM IR for packed functions, with the signature that `abi` lays down."""

from __future__ import annotations

from collections.abc import Sequence

from pliant.kernels.base import abi
from pliant.kernels.base.dtypes import I64 as INT64
from pliant.kernels.base.llvm_builder import (
    I1,
    I32,
    I64,
    PTR,
    VOID,
    FunctionBuilder,
    Module,
    Type,
    Value,
)
from pliant.kernels.base.target import Cpu
from pliant.kernels.codegen.llvm.expressions import ExpressionEmitter
from pliant.kernels.codegen.llvm.reductions import ReductionEmitter
from pliant.kernels.codegen.llvm.transposes import load_squares, store_interleaved
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr
from pliant.kernels.ir.kernel import Procedure, ShapeFunction, aligned
from pliant.kernels.ir.loops import (
    BlockMicrokernelCall,
    Body,
    Buffer,
    For,
    If,
    MicrokernelCall,
    Prefetch,
    Statement,
    Store,
    While,
    map_terms,
)
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size, Sym
from pliant.kernels.ir.terms import substitute, walk
from pliant.kernels.microkernels.block_gemm import BlockMicrokernel
from pliant.kernels.microkernels.gemm import Microkernel

_CHECKED_INTRINSICS = {Op.ADD: "llvm.sadd.with.overflow.i64", Op.MUL: "llvm.smul.with.overflow.i64"}


class CodeUnit:
    """An LLVM module of packed functions. `microkernels` are those that they call."""

    def __init__(self, cpu: Cpu) -> None:
        self.cpu = cpu
        self.module = Module()
        self.microkernels: dict[Microkernel, None] = {}

    def add_kernel(self, symbol: str, procedure: Procedure) -> None:
        with self.module.function(symbol, I32, [PTR, PTR]) as f:
            args, context = f.params
            emitter = _StatementEmitter(self, f, procedure, f.constant(I64, 0))
            for position, statement in enumerate(procedure.body):
                if isinstance(statement, For) and statement.kind == "parallel":
                    body = self._outline(f"{symbol}_part{position}", procedure, statement)
                    launch = f.load(PTR, context, abi.PARALLEL_FOR)
                    counts = (
                        emitter.size(statement.stop).max(0),
                        emitter.size(statement.width).max(1),
                    )
                    f.call(VOID, launch, context, f.address_of(body), args, *counts)
                else:
                    emitter.body((statement,))
            f.ret(f.load(I64, context, abi.STATUS).convert("trunc", I32))

    def _outline(self, symbol: str, procedure: Procedure, loop: For) -> str:
        with self.module.function(symbol, VOID, [PTR, PTR, I64, I64, I64], "internal") as f:
            _, _, begin, end, thread = f.params
            emitter = _StatementEmitter(self, f, procedure, thread)
            with f.loop(begin, end) as index:
                emitter.known[loop.var] = index
                emitter.body(loop.body)
        return symbol

    def add_shape_function(self, symbol: str, function: ShapeFunction) -> None:
        with self.module.function(symbol, I32, [PTR, PTR]) as f:
            emitter = _CheckedEmitter(f, f.params[1], self.cpu)
            count = _bind_arguments(emitter, function.buffers, function.sizes)
            for name, element in function.reads:
                emitter.known[name] = emitter.value(element.cast(INT64))
            for position, result in enumerate(function.results):
                f.store(emitter.in_order(result), f.params[0], count + position)
            for number, check in enumerate(function.checks, 1):
                emitter.in_order(check.condition)
                broken, overflowed = ~emitter.test(check.condition), emitter.overflowed
                with f.when(broken | overflowed if check.is_limit else broken & ~overflowed):
                    with emitter.scope():
                        emitter.report(number, [emitter.size(size) for size in check.details])
                    f.ret(number)
                emitter.overflowed = overflowed
            f.ret(0)


def _bind_arguments(
    emitter: ExpressionEmitter, buffers: Sequence[Buffer | None], symbols: Sequence[Sym]
) -> int:
    f = emitter.f
    args, context = f.params[:2]
    for position, buffer in enumerate(buffers):
        if buffer is not None:
            emitter.pointers[buffer] = f.load(PTR, args, position)
    for position, symbol in enumerate(symbols, len(buffers)):
        emitter.known[symbol] = f.load(I64, args, position)
    emitter.known[sizes.THREADS] = f.load(I64, context, abi.THREADS)
    return len(buffers) + len(symbols)


class _CheckedEmitter(ReductionEmitter):
    """For shape functions. Sizes come from the user, so it tracks whether arithmetic overflows."""

    def __init__(self, function: FunctionBuilder, context: Value, cpu: Cpu) -> None:
        super().__init__(function, context, cpu)
        self.overflowed = function.constant(I1, 0)

    def arithmetic(self, op: Op, a: Value, b: Value) -> Value:
        pair = self.f.call(Type("{i64, i1}"), _CHECKED_INTRINSICS[op], a, b)
        self.overflowed |= self.f.emit(I1, f"extractvalue {pair}, 1")
        return self.f.emit(I64, f"extractvalue {pair}, 0")

    def in_order(self, size: Size) -> Value:
        """Emits `size` from its leaves up, since sizes can nest too deeply for recursion."""
        for term in walk(size, lambda term: term not in self.known):
            self.size(term)
        return self.size(size)


class _StatementEmitter(ReductionEmitter):
    def __init__(
        self, unit: CodeUnit, f: FunctionBuilder, procedure: Procedure, thread: Value
    ) -> None:
        super().__init__(f, f.params[1], unit.cpu)
        self.unit = unit
        _bind_arguments(
            self, [*procedure.buffers, *[None] * bool(procedure.scratch)], procedure.sizes
        )
        if procedure.scratch:
            share = self.size(procedure.scratch_per_thread) * thread
            base = f.load(PTR, f.params[0], len(procedure.buffers)).at(share)
            for buffer, end in procedure.scratch.items():
                start = end - aligned(buffer.size * buffer.dtype.itemsize)
                self.pointers[buffer] = base.at(self.size(start))

    def body(self, body: Body) -> None:
        for statement in body:
            self.statement(statement)

    def statement(self, statement: Statement) -> None:
        """A store may change what an expression reads, so statements share no computed values."""
        match statement:
            case Store(targets, values):
                with self.scope():
                    load_squares(self, values)
                    self.reduce_together(values)
                    results = [self.value(value) for value in values]
                    if not store_interleaved(self, targets, results):
                        for target, value in zip(targets, results):
                            self.store(target, value)
            case For(var, stop, body, "vectorize", int(width)) if self.lane is None and width > 1:
                for index in self.vector_loop(var, stop, width):
                    self.body(map_terms(body, lambda term, index=index: substitute(term, index)))  # type: ignore[misc]
            case For(var, stop, body, kind):
                for _ in self.serial_loop(var, stop, unroll=kind == "unroll"):
                    self.body(body)
            case If(condition, body, otherwise) if condition.op is Op.CONST:
                self.body(body if condition.value else otherwise)
            case If(condition, body, otherwise):
                for side in self.branch(condition):
                    self.body(body if side else otherwise)
            case While(condition, body):
                with self.f.forever() as loop:
                    with self.scope():
                        loop.leave_if(~self.value(condition))
                    self.body(body)
            case MicrokernelCall():
                self.call_microkernel(statement)
            case Prefetch(elements):
                with self.scope():
                    for element in elements:
                        self.f.prefetch(self.pointer(element), level=1)

    def call_microkernel(self, call: MicrokernelCall) -> None:
        kind = BlockMicrokernel if isinstance(call, BlockMicrokernelCall) else Microkernel
        function = kind.of(call)
        self.unit.microkernels[function] = None
        with self.scope():
            args = [self.argument(getattr(call, name)) for name in function.params]
            self.f.call(VOID, function.name, *args)

    def argument(self, field: Expr | Size | None) -> Value:
        if field is None:
            return self.f.constant(PTR, 0)
        return self.pointer(field) if isinstance(field, Expr) else self.size(field)
