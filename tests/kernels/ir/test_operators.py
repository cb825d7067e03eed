"""Every operator is checked when it is built, and means the same to numpy and both back ends."""

import ctypes

import numpy as np
import pyopencl as cl
import pytest

from pliant.kernels.base import abi
from pliant.kernels.base.dtypes import BOOL, F16, F32, F64, I32, I64, STRING, U32
from pliant.kernels.base.target import Device, Target
from pliant.kernels.codegen.llvm.functions import CodeUnit
from pliant.kernels.codegen.llvm.machine import compile_object
from pliant.kernels.codegen.opencl.functions import kernel_source
from pliant.kernels.codegen.opencl.scalars import prelude
from pliant.kernels.ir import sizes
from pliant.kernels.ir.evaluate import NotConstantError, evaluate
from pliant.kernels.ir.expr import const, fail, guard, holds, reduce, scalar, select
from pliant.kernels.ir.grid import DeviceKernel
from pliant.kernels.ir.kernel import Kernel, Stage
from pliant.kernels.ir.loops import Buffer, Store
from pliant.kernels.ir.operators import REDUCTIONS, SIGNATURES, Op
from pliant.kernels.ir.terms import walk
from pliant.kernels.schedule.cpu.nest import CpuLoopNest
from pliant.kernels.schedule.gpu.nest import GpuLoopNest
from pliant.vm.host import host_cpu
from pliant.vm.library import Library
from pliant.vm.opencl import drivers
from tests.oracle import assert_same

# Three operands of each type, which tell signed from unsigned, and `<` from `<=`.
_FLOATS = [[0.3, -0.7, 2.5, 1.5, -3.25, 1.5], [2, 3, 0.5, 1.5, -2, 4], [1, 2, 3, 4, 5, 6]]
_INTEGERS = [[7, -7, 0, 3, -100, 1], [2, 3, 5, 3, 7, 1], [1, 2, 3, 4, 5, 6]]
_BOOLS = [[0, 1, 0, 1, 1, 0], [0, 0, 1, 1, 0, 1], [0] * 6]
VALUES = {F32: _FLOATS, F64: _FLOATS, I32: _INTEGERS, U32: _INTEGERS, BOOL: _BOOLS}
INPUTS = {dtype: Buffer(f"in_{dtype}", dtype, (3, 6)) for dtype in VALUES}
DATA = {INPUTS[dtype]: np.array(values).astype(dtype) for dtype, values in VALUES.items()}
AXIS = sizes.axis("i", 6)


def operands(dtype):
    return [INPUTS[dtype][row, AXIS] for row in range(3)]


def operations():
    """Each row of `SIGNATURES`, on each of these types that it takes."""
    for op, signature in SIGNATURES.items():
        for dtype in VALUES:
            if dtype in signature.types:
                first, *rest = operands(dtype)[: signature.arity]
                yield first.apply(op, *rest)


def other_expressions():
    (x, y, _), (a, b, _) = operands(F32), (value.as_index() for value in operands(I32))
    yield from (x.cast(I32), x.bitcast(U32), holds(a > b), select(x < y, x, 2), guard(x < y, 3, y))
    for kind in REDUCTIONS:
        for dtype in F32, I32, U32:
            yield reduce(kind, [3], lambda k, dtype=dtype: INPUTS[dtype][k, AXIS])
    yield from map(scalar, (a * b + AXIS, a // b, sizes.minimum(a, b), sizes.maximum(a, b)))
    yield from map(scalar, (a >= b, sizes.equal(a, b), sizes.choose(a > 0, a, b)))
    yield scalar(sizes.broadcast(b, sizes.choose(a > 0, b, 1)))


EXPRESSIONS = (*operations(), *other_expressions())
FAILING = guard(operands(I32)[0] < 0, fail(F32, 1), 0)


def kernel_of(kind, values):
    outputs = tuple(Buffer(f"out{n}", value.dtype, (6,)) for n, value in enumerate(values))
    stage = Stage((AXIS,), Store(tuple(output[AXIS] for output in outputs), values))
    arrays = DATA | {output: np.zeros(6, output.dtype) for output in outputs}
    return kind(tuple(DATA), outputs, (), stages=(stage,)), arrays


def on_llvm(values):
    """Gives the status and the results."""
    kernel, arrays = kernel_of(Kernel, values)
    nest, unit = CpuLoopNest(kernel, Target("cpu", host_cpu())), CodeUnit(host_cpu())
    nest.vectorize("i", 4)
    unit.add_kernel("f", procedure := nest.lower())
    library = Library([compile_object(str(unit.module), host_cpu())], ["f"])
    call = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p)(library["f"])
    args = np.array([arrays[buffer].ctypes.data for buffer in procedure.buffers], I64)
    context = np.zeros(abi.CONTEXT_WORDS, I64)
    return call(args.ctypes.data, context.ctypes.data), [arrays[out] for out in kernel.outputs]


def on_opencl(values):
    kernel, arrays = kernel_of(DeviceKernel, values)
    nest = GpuLoopNest(kernel, Target("opencl", host_cpu(), Device()))
    procedure, context = nest.lower(), cl.Context([drivers.find("")])
    program = cl.Program(context, prelude(True) + kernel_source("f", procedure)).build(["-w"])
    arrays["status"] = np.zeros(2 + abi.MAX_DETAILS, I64)
    flags, queue = cl.mem_flags.COPY_HOST_PTR, cl.CommandQueue(context)
    memory = {name: cl.Buffer(context, flags, hostbuf=array) for name, array in arrays.items()}
    passed = [*procedure.buffers, *["status"] * procedure.can_fail]
    args = [arg for name in passed for arg in (memory[name], np.int64(0))]
    cl.Kernel(program, "f")(queue, (1,), (1,), *args)
    for name in (*kernel.outputs, "status"):
        cl.enqueue_copy(queue, arrays[name], memory[name])
    return arrays["status"][0], [arrays[out] for out in kernel.outputs]


def test_every_operator_is_among_those_tested():
    """An operation gets there through its row in `SIGNATURES`, and any other needs an example."""
    assert {term.op for term in walk((*EXPRESSIONS, FAILING))} == set(Op)


@pytest.mark.parametrize("run", [on_llvm, on_opencl])
def test_generated_code_agrees_with_evaluation(run):
    status, results = run(EXPRESSIONS)
    assert status == 0
    for expr, result in zip(EXPRESSIONS, results, strict=True):
        assert_same(result, evaluate(expr, [AXIS], DATA.get), 1e-6, 1e-7, what=str(expr))


@pytest.mark.parametrize("run", [on_llvm, on_opencl])
def test_a_failure_sets_the_status_and_is_never_folded(run):
    assert run((FAILING,))[0] == 1
    with pytest.raises(NotConstantError):
        evaluate(FAILING, [AXIS], DATA.get)


X, N = const(1, F32), const(1, I32)


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda: X.apply("tanhh"), "no operation 'tanhh'"),
        (lambda: X.apply("tanh"), "no operation 'tanh'"),
        (lambda: X.apply(Op.LOAD), "no operation"),
        (lambda: X.apply(Op.TANH, X), "takes 1 operands, not 2"),
        (lambda: X.apply(Op.POW), "takes 2 operands, not 1"),
        (lambda: N.apply(Op.TANH), "does not apply to int32"),
        (lambda: X << X, "does not apply to float32"),
        (lambda: X.cast(F16) + 1, "does not apply to float16"),
        (lambda: const(1, STRING) < 1, "does not apply to string"),
        (lambda: X.cast(F64).apply(Op.EXP_FLUSH), "does not apply to float64"),
        (lambda: X + N, "float32 meets int32"),
        (lambda: reduce(Op.SUB, [3], lambda k: X), "no reduction"),
    ],
)
def test_a_malformed_operation_is_refused(build, reason):
    with pytest.raises(TypeError, match=reason):
        build()


def test_a_term_has_only_the_parts_of_its_operator():
    half = sizes.symbol("n") // 2
    assert (half.dividend, half.divisor, (X - 2).right.value) == (sizes.symbol("n"), 2, 2)
    for missing in lambda: half.tested, lambda: (X - 2).tensor:
        with pytest.raises(AssertionError, match="has no such part"):
            missing()
