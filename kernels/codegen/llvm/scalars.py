"""LLVM instructions for the operators of the loop IR, on scalars and vectors alike."""

from __future__ import annotations

from pliant.kernels.base import llvm_builder as builder
from pliant.kernels.base.dtypes import DType, is_signed
from pliant.kernels.base.llvm_builder import Value
from pliant.kernels.ir.operators import Op

# LLVM may not fuse a product into a sum, or a*a - b*b would not be 0 for equal operands.
_FLOAT_INSTRUCTIONS = {Op.ADD: "fadd", Op.SUB: "fsub", Op.MUL: "fmul", Op.DIV: "fdiv"}
_FLOAT_PREDICATES = {Op.LT: "olt", Op.LE: "ole", Op.EQ: "oeq"}
_FLOAT_INTRINSICS = {
    Op.ABS: "fabs",
    Op.FMA: "fmuladd",
    Op.SQRT: "sqrt",
    Op.FLOOR: "floor",
    Op.CEIL: "ceil",
    Op.TRUNC: "trunc",
    Op.RINT: "rint",
}
_LIBM_FUNCTIONS = {
    Op.REM: "fmod",
    Op.POW: "pow",
    Op.EXP: "exp",
    Op.EXPM1: "expm1",
    Op.LOG: "log",
    Op.LOG1P: "log1p",
    Op.ERF: "erf",
    Op.SIN: "sin",
    Op.COS: "cos",
    Op.TAN: "tan",
    Op.ASIN: "asin",
    Op.ACOS: "acos",
    Op.ATAN: "atan",
    Op.SINH: "sinh",
    Op.COSH: "cosh",
    Op.TANH: "tanh",
    Op.ASINH: "asinh",
    Op.ACOSH: "acosh",
    Op.ATANH: "atanh",
}
# Each entry of these gives the name for unsigned operands, and then that for signed ones.
_INTEGER_INSTRUCTIONS = {
    Op.ADD: ("add", "add"),
    Op.SUB: ("sub", "sub"),
    Op.MUL: ("mul", "mul"),
    Op.DIV: ("udiv", "sdiv"),
    Op.REM: ("urem", "srem"),
    Op.AND: ("and", "and"),
    Op.OR: ("or", "or"),
    Op.XOR: ("xor", "xor"),
    Op.SHL: ("shl", "shl"),
    Op.SHR: ("lshr", "ashr"),
}
_INTEGER_PREDICATES = {Op.LT: ("ult", "slt"), Op.LE: ("ule", "sle"), Op.EQ: ("eq", "eq")}
_INTEGER_INTRINSICS = {Op.MIN: ("umin", "smin"), Op.MAX: ("umax", "smax")}


def apply(op: Op, dtype: DType, a: Value, *rest: Value) -> Value:
    """`dtype` is that of the operands."""
    return _on_floats(op, a, *rest) if a.type.is_float else _on_integers(op, dtype, a, *rest)


def _on_floats(op: Op, a: Value, *rest: Value) -> Value:
    f = a.function
    if op in _FLOAT_INSTRUCTIONS:
        return a.apply(_FLOAT_INSTRUCTIONS[op], *rest)
    if op in _FLOAT_PREDICATES:
        return a.compare(_FLOAT_PREDICATES[op], *rest)
    if op is Op.NEG:
        return f.emit(a.type, f"fneg {a}")
    if op in (Op.MIN, Op.MAX):
        # This order of comparison is one instruction on x86, and keeps a NaN in `a`.
        (b,) = rest
        kept = (b < a if op is Op.MIN else b > a).select(b, a)
        return b.compare("uno", b).select(b, kept)
    if op in _FLOAT_INTRINSICS:
        return f.intrinsic(_FLOAT_INTRINSICS[op], a, *rest)
    return _library_call(_LIBM_FUNCTIONS[op], a, *rest)


def _library_call(name: str, a: Value, *rest: Value) -> Value:
    """A vector takes one call for each lane."""
    f, scalar = a.function, a.type.vector(1)
    symbol = name + "f" * (scalar == builder.F32)
    if a.type.lanes == 1:
        return f.call(scalar, symbol, a, *rest)
    slots = [f.variable(operand) for operand in (a, *rest)]
    with f.loop(0, a.type.lanes) as lane:
        args = [f.load(scalar, slot.address, lane) for slot in slots]
        f.store(f.call(scalar, symbol, *args), slots[0].address, lane)
    return slots[0].get()


def _on_integers(op: Op, dtype: DType, a: Value, *rest: Value) -> Value:
    signed = is_signed(dtype)
    if op in _INTEGER_PREDICATES:
        return a.compare(_INTEGER_PREDICATES[op][signed], *rest)
    if op in _INTEGER_INTRINSICS:
        return a.function.intrinsic(_INTEGER_INTRINSICS[op][signed], a, *rest)
    if op is Op.NEG:
        return a.like(0) - a
    if op is Op.NOT:
        return ~a
    if op is Op.ABS:
        return a.max(a.like(0) - a) if signed else a
    if op is Op.FMA:
        b, c = rest
        return a * b + c
    return a.apply(_INTEGER_INSTRUCTIONS[op][signed], *rest)


def horizontal(kind: Op, dtype: DType, vector: Value) -> Value:
    """Combine a vector's lanes."""
    if not vector.type.is_float:
        # Given the shuffles below, LLVM 22 finds a byte instruction in them and drops lanes.
        name = (_INTEGER_INSTRUCTIONS | _INTEGER_INTRINSICS)[kind][is_signed(dtype)]
        intrinsic = f"llvm.vector.reduce.{name}.{vector.type.suffix}"
        return vector.function.call(vector.type.vector(1), intrinsic, vector)
    vector = folded(kind, dtype, vector, 2)
    return apply(kind, dtype, vector.lane(0), vector.lane(1))


def folded(kind: Op, dtype: DType, vector: Value, lanes: int) -> Value:
    """Combine its halves until it has so many lanes."""
    while (half := vector.type.lanes // 2) >= lanes:
        low, high = (vector.shuffle(vector, range(start, start + half)) for start in (0, half))
        vector = apply(kind, dtype, low, high)
    return vector
