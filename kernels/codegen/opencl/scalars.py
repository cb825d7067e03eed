"""OpenCL C for the types, constants and operators of the loop IR. Operands are plain names."""

from __future__ import annotations

import math

from pliant.kernels.base.dtypes import BOOL, F32, F64, I32, NARROW, STRING, DType, is_signed
from pliant.kernels.ir.expr import Expr
from pliant.kernels.ir.operators import Op

_INTEGER_NAMES = {1: "char", 2: "short", 4: "int", 8: "long"}
# On integers these wrap round, so their operands are made unsigned.
_WRAPPING = {
    Op.ADD: "{} + {}",
    Op.SUB: "{} - {}",
    Op.MUL: "{} * {}",
    Op.FMA: "{} * {} + {}",
    Op.NEG: "-{}",
    Op.SHL: "{} << {}",
}
_COMMON = {Op.LT: "{} < {}", Op.LE: "{} <= {}", Op.EQ: "{} == {}", Op.DIV: "{} / {}"}
_ON_INTEGERS = {
    **_COMMON,
    Op.AND: "{} & {}",
    Op.OR: "{} | {}",
    Op.XOR: "{} ^ {}",
    Op.NOT: "~{}",
    Op.REM: "{} % {}",
    Op.SHR: "{} >> {}",
    Op.ABS: "abs({})",
    Op.MIN: "{0} < {1} ? {0} : {1}",
    Op.MAX: "{0} > {1} ? {0} : {1}",
}
_ON_FLOATS = {
    **_COMMON,
    **{op: _WRAPPING[op] for op in (Op.ADD, Op.SUB, Op.MUL, Op.NEG)},
    Op.MIN: "({1} < {0}) | isnan({1}) ? {1} : {0}",  # fmin and fmax would drop a NaN.
    Op.MAX: "({1} > {0}) | isnan({1}) ? {1} : {0}",
    Op.ABS: "fabs({})",
    Op.REM: "fmod({}, {})",
    Op.POW: "pow({}, {})",
    Op.SQRT: "sqrt({})",
    Op.FLOOR: "floor({})",
    Op.CEIL: "ceil({})",
    Op.TRUNC: "trunc({})",
    Op.RINT: "rint({})",
    Op.EXP: "exp({})",
    Op.EXPM1: "expm1({})",
    Op.LOG: "log({})",
    Op.LOG1P: "log1p({})",
    Op.ERF: "erf({})",
    Op.SIN: "sin({})",
    Op.COS: "cos({})",
    Op.TAN: "tan({})",
    Op.ASIN: "asin({})",
    Op.ACOS: "acos({})",
    Op.ATAN: "atan({})",
    Op.SINH: "sinh({})",
    Op.COSH: "cosh({})",
    Op.TANH: "tanh({})",
    Op.ASINH: "asinh({})",
    Op.ACOSH: "acosh({})",
    Op.ATANH: "atanh({})",
}
ALLOW_FUSING = "#pragma OPENCL FP_CONTRACT ON"


def prelude(uses_float64: bool) -> str:
    """What a program starts with.

    A product and a sum fuse only where that is asked for, or a * a - b * b would not be 0 for equal
    operands. OpenCL's own `fma` will not do there: a device without the instruction emulates it.
    """
    lines = ["#pragma OPENCL EXTENSION cl_khr_fp64 : enable"] * uses_float64 + [ALLOW_FUSING]
    for kind in ["float"] + ["double"] * uses_float64:
        parameters = ", ".join(f"{kind} {name}" for name in "abc")
        lines.append(f"{kind} muladd_{kind}({parameters}) {{ return a * b + c; }}")
    return "\n".join([*lines, "#pragma OPENCL FP_CONTRACT OFF\n"])


def memory_type(dtype: DType) -> str:
    """Narrow types are carried as their bits."""
    if dtype in (F32, F64):
        return "float" if dtype == F32 else "double"
    signed = dtype == STRING or (is_signed(dtype) and dtype not in NARROW)
    return "u" * (not signed) + _INTEGER_NAMES[dtype.itemsize]


def register_type(dtype: DType) -> str:
    return "bool" if dtype == BOOL else memory_type(dtype)


def integer(value: int) -> str:
    if abs(value) >= 1 << 63:
        return f"((long){value % (1 << 64)}UL)"
    return f"{value}L" if value >= 0 else f"({value}L)"


def constant(expr: Expr) -> str:
    kind, bits = register_type(expr.dtype), int.from_bytes(expr.bits, "little")
    if expr.dtype not in (F32, F64):
        return f"(({kind}){bits}UL)"
    if math.isfinite(expr.value):
        return f"({float(expr.value)!r}{'f' * (expr.dtype == F32)})"
    return f"as_{kind}({bits:#x}{'U' if expr.dtype == F32 else 'UL'})"


def apply(op: Op, dtype: DType, *operands: str) -> str:
    """`dtype` is that of the operands."""
    if dtype in (F32, F64) and op is Op.FMA:
        return f"muladd_{memory_type(dtype)}({', '.join(operands)})"
    if dtype in (F32, F64):
        return _ON_FLOATS[op].format(*operands)
    if op in _WRAPPING:  # Signed overflow is undefined in C.
        unsigned = "ulong" if dtype.itemsize == 8 else "uint"
        return _WRAPPING[op].format(*(f"({unsigned}){operand}" for operand in operands))
    if op is Op.NOT and dtype == BOOL:
        return "!{}".format(*operands)
    return _ON_INTEGERS[op].format(*operands)


def cast(operand: str, source: DType, dtype: DType) -> str:
    """Between ordinary types. A float out of range gives some value, never an undefined one."""
    if dtype == BOOL:
        return f"{operand} != 0"
    if source in (F32, F64) and dtype not in (F32, F64):
        operand = f"convert_{memory_type(dtype if dtype.itemsize >= 4 else I32)}_sat({operand})"
    return f"({memory_type(dtype)}){operand}"
