"""Builds programs by hand, so that the runtime is tested without the compiler."""

import functools

import numpy as np

import pliant
from pliant.kernels.base import abi
from pliant.kernels.base import llvm_builder as ir
from pliant.kernels.base.dtypes import F32, I64
from pliant.kernels.base.target import triple
from pliant.kernels.codegen.llvm.machine import compile_object
from pliant.vm.host import host_cpu
from pliant.vm.native.words import Words
from pliant.vm.program.bytecode import Function, Instruction, Opcode
from pliant.vm.program.program import Argument, PackedFunction, Port, Program, TensorInfo


def port(name, *shape, dtype=F32):
    return Port(name, (TensorInfo(np.dtype(dtype), shape),))


def vector(role, size_at, dtype=F32):
    """A contiguous argument of rank 1, whose length is the argument at `size_at`."""
    return Argument(role, role, "", np.dtype(dtype), (((1, size_at),),), (((1,),),))


def scalar(role, dtype=I64):
    return Argument(role, role, "", np.dtype(dtype), (), ())


SIZE = Argument("size", "n", "n", I64)


def row(symbol, *arguments, kind="kernel", device="cpu", **fields):
    return {"symbol": symbol, "arguments": arguments, "kind": kind, "device": device, **fields}


ROWS = {
    "add": row(
        "add", vector("input", 3), vector("input", 3), vector("output", 3), SIZE, flops=((1, 3),)
    ),
    "copy": row(
        "copy",
        vector("input", 2, np.uint8),
        vector("output", 2, np.uint8),
        SIZE,
        copied_bytes=((1, 2),),
    ),
    "fill": row("fill", vector("output", 1, np.uint8), SIZE, SIZE),
    "mul": row("mul", SIZE, SIZE, kind="shape_func", results=("a * b",)),
    "read": row("read", scalar("input"), kind="shape_func", results=("x",)),
    "write": row("write", scalar("output"), SIZE),
    "sleep": row("sleep", SIZE),
    "below": row("below", SIZE, SIZE, checks=("no", "node '{{g}}': {0} is not below {1}")),
    # Each task counts its visits and notes its thread, and the start of the call that it was in.
    "trace": row("trace", scalar("inout"), SIZE, SIZE, SIZE),
}


@functools.cache
def kernels():
    module = ir.Module()

    def packed(name):
        def define(emit):
            with module.function(name, ir.I32, [ir.PTR, ir.PTR]) as f:
                emit(f, Words(f.params[0]), Words(f.params[1]))
                f.ret(0)

        return define

    def parallel(name, tasks, grain):
        def define(emit):
            with module.function(f"{name}_body", ir.VOID, [ir.PTR] * 2 + [ir.I64] * 3) as f:
                args, _, begin, end, thread = f.params
                with f.loop(begin, end) as task:
                    emit(f, Words(args), task, begin, thread)

            @packed(name)
            def _(f, args, context):
                fork, body = Words(context[abi.PARALLEL_FOR]).pointer, f.address_of(f"{name}_body")
                f.call(ir.VOID, fork, context.pointer, body, args.pointer, args[tasks], grain(args))

        return define

    @parallel("add", 3, lambda args: args.f.constant(ir.I64, 1024))
    def _(f, args, task, begin, thread):
        a, b, c = (Words(args[i]).pointer for i in range(3))
        f.store(f.load(ir.F32, a, task) + f.load(ir.F32, b, task), c, task)

    @parallel("trace", 1, lambda args: args[2])
    def _(f, args, task, begin, thread):
        record = Words(args[0]).after(task * 3)
        record.update("add", 0, 1)
        record[1], record[2] = thread, begin
        with f.when(args[3] > 0):
            f.call(ir.I32, "usleep", args[3].convert("trunc", ir.I32))

    @packed("copy")
    def _(f, args, context):
        f.call(ir.PTR, "memmove", Words(args[1]).pointer, Words(args[0]).pointer, args[2])

    @packed("fill")
    def _(f, args, context):
        f.call(ir.PTR, "memset", Words(args[0]).pointer, args[2].convert("trunc", ir.I32), args[1])

    @packed("mul")
    def _(f, args, context):
        args[2] = args[0] * args[1]

    @packed("read")
    def _(f, args, context):
        args[1] = Words(args[0])[0]

    @packed("write")
    def _(f, args, context):
        Words(args[0])[0] = args[1]

    @packed("sleep")
    def _(f, args, context):
        f.call(ir.I32, "usleep", args[0].convert("trunc", ir.I32))

    @packed("below")
    def _(f, args, context):
        with f.when(args[0] >= args[1]):
            context[abi.DETAILS], context[abi.DETAILS + 1] = args[0], args[1]
            f.ret(2)

    return compile_object(str(module), host_cpu())


class Assembler:
    """One function. `code.params` are registers, and each method gives its result's register."""

    def __init__(self, params, name="main", rows=ROWS):
        self.name, self.rows = name, rows
        self.params = list(range(params))
        self.registers = params
        self.code = []

    def emit(self, opcode, immediate=0, operands=(), results=0, note=""):
        if isinstance(results, int):
            self.registers += results
            results = range(self.registers - results, self.registers)
        self.code.append(Instruction(opcode, immediate, tuple(operands), tuple(results), note))
        return results[0] if len(results) == 1 else list(results)

    def int(self, value):
        return self.emit(Opcode.LOAD_INT, value, results=1)

    def plus(self, register, value):
        return self.emit(Opcode.ALLOC_TENSOR, 0, [register, self.int(value)], 1)

    def times(self, register, value):
        return self.invoke("mul", register, self.int(value))

    def storage(self, size, note=""):
        return self.emit(Opcode.ALLOC_STORAGE, 0, [size], 1, note)

    def kill(self, storage):
        self.emit(Opcode.KILL, 0, [storage])

    def output(self, index, *dims):
        return self.emit(Opcode.ALLOC_OUTPUT, index, dims, 1)

    def invoke(self, name, *operands):
        results = len(self.rows[name].get("results", ()))
        return self.emit(Opcode.INVOKE_OP, list(self.rows).index(name), operands, results)

    def unless_zero(self, condition):
        """Skip ahead, to where the function that this gives is called."""
        at = len(self.code)
        self.code.append(None)

        def land():
            self.code[at] = Instruction(Opcode.JUMP_IF_ZERO, len(self.code), (condition,))

        return land

    def ret(self, *values):
        self.emit(Opcode.RETURN, 0, values)

    def function(self):
        return Function(self.name, len(self.params), self.registers, tuple(self.code))


def program(inputs, outputs, main, *others, constants=(), **fields):
    rows = tuple(
        PackedFunction(
            index=index,
            name=name,
            num_args=len(given["arguments"]),
            op_types=(name.title(),),
            nodes=(f"/{name}",),
            shape_func=None,
            schedule="default",
            **given,
        )
        for index, (name, given) in enumerate(main.rows.items())
    )
    cpu, ports = host_cpu(), (tuple(inputs), tuple(outputs))
    functions = tuple(code.function() for code in (main, *others))
    parts = functions, rows, tuple(constants), (kernels(),)
    return Program("cpu", cpu, triple(cpu), *ports, *parts, **fields)


def machine(inputs, outputs, *functions, **options):
    return pliant.VirtualMachine(pliant.Executable(program(inputs, outputs, *functions)), **options)


def tripler():
    """y = (x + x) + x, through one intermediate tensor."""
    code = Assembler(2)
    x, n = code.params
    twice = code.storage(code.times(n, 4), note="'twice'")
    code.invoke("add", x, x, twice, n)
    code.invoke("add", twice, x, code.output(0, n), n)
    code.kill(twice)
    code.ret()
    return pliant.Executable(program([port("x", "n")], [port("y", "n")], code))


def identity(*inputs, **fields):
    """Copies each input port to an output port of the same name."""
    tensors = [tensor for each in inputs for tensor in each.tensors]
    code = Assembler(sum(1 + len(tensor.shape) for tensor in tensors))
    registers = iter(code.params)
    for index, tensor in enumerate(tensors):
        address, dims = next(registers), [next(registers) for _ in tensor.shape]
        size = code.int(tensor.dtype.itemsize)
        for dim in dims:
            size = code.invoke("mul", size, dim)
        code.invoke("copy", address, code.output(index, *dims), size)
    code.ret()
    return pliant.Executable(program(inputs, inputs, code, **fields))
