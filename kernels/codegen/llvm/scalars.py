"""LLVM instructions for the operators of the loop IR, on scalars and vectors alike."""

from __future__ import annotations

from pliant.kernels.base import llvm_builder as builder
from pliant.kernels.base.dtypes import DType, is_signed
from pliant.kernels.base.llvm_builder import Value
from pliant.kernels.ir.operators import Op

_FLOAT_INTRINSICS = {"abs": "fabs", "fma": "fmuladd", "rint": "rint"} | {
    name: name for name in ("sqrt", "floor", "ceil", "trunc")
}


def apply(op: Op, dtype: DType, a: Value, *rest: Value) -> Value:
    """`dtype` is that of the operands."""
    return _on_floats(op, a, *rest) if a.type.is_float else _on_integers(op, dtype, a, *rest)


def _on_floats(op: Op, a: Value, *rest: Value) -> Value:
    f = a.function
    if op in (Op.ADD, Op.SUB, Op.MUL, Op.DIV):
        # LLVM may not fuse a product into a sum, or a*a - b*b would not be 0 for equal operands.
        return a.apply(f"f{op}", *rest)
    if op in (Op.LT, Op.LE, Op.EQ):
        return a.compare(f"o{op}", *rest)
    if op is Op.NEG:
        return f.emit(a.type, f"fneg {a}")
    if op in (Op.MIN, Op.MAX):
        # This order of comparison is one instruction on x86, and keeps a NaN in `a`.
        (b,) = rest
        kept = (b < a if op is Op.MIN else b > a).select(b, a)
        return b.compare("uno", b).select(b, kept)
    if op in _FLOAT_INTRINSICS:
        return f.intrinsic(_FLOAT_INTRINSICS[op], a, *rest)
    return _library_call("fmod" if op is Op.REM else op, a, *rest)


def _library_call(name: str, a: Value, *rest: Value) -> Value:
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
    sign = "s" if is_signed(dtype) else "u"
    if op in (Op.ADD, Op.SUB, Op.MUL, Op.AND, Op.OR, Op.XOR, Op.SHL):
        return a.apply(op, *rest)
    if op in (Op.DIV, Op.REM):
        return a.apply(sign + op, *rest)
    if op is Op.SHR:
        return a.apply("ashr" if sign == "s" else "lshr", *rest)
    if op in (Op.LT, Op.LE, Op.EQ):
        return a.compare(op if op is Op.EQ else sign + op, *rest)
    if op in (Op.MIN, Op.MAX):
        return a.function.intrinsic(sign + op, a, *rest)
    if op is Op.ABS:
        return a.max(a.like(0) - a) if sign == "s" else a
    if op is Op.FMA:
        return a * rest[0] + rest[1]
    return {"neg": lambda: a.like(0) - a, "not": lambda: ~a}[op]()


def horizontal(kind: Op, dtype: DType, vector: Value) -> Value:
    """Combine a vector's lanes."""
    if not vector.type.is_float:
        # Given the shuffles below, LLVM 22 finds a byte instruction in them and drops lanes.
        name = kind if kind in ("add", "mul") else ("s" if is_signed(dtype) else "u") + kind
        intrinsic = f"llvm.vector.reduce.{name}.{vector.type.suffix}"
        return vector.function.call(vector.type.vector(1), intrinsic, vector)
    while (half := vector.type.lanes // 2) > 1:
        low, high = (vector.shuffle(vector, range(start, start + half)) for start in (0, half))
        vector = apply(kind, dtype, low, high)
    return apply(kind, dtype, vector.lane(0), vector.lane(1))
