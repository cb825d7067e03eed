"""Every operator of the expression IR, with its arity and types.

To add one, give it a name and a row here, and an entry in the tables of `evaluate.py` and of each
code generator's `scalars.py`. tests/kernels/ir/test_operators.py fails until it has them all.
"""

from __future__ import annotations

from collections.abc import Set
from enum import StrEnum, auto
from typing import NamedTuple

from pliant.kernels.base.dtypes import BOOL, F32, F64, INTEGERS, NARROW, STRING, DType, dtype_name


class Op(StrEnum):
    # Expressions that hold more than operands. `Expr` has an accessor for each part.
    CONST = auto()
    LOAD = auto()
    INDEX = auto()  # A size, as an int64.
    TEST = auto()  # A condition on sizes, as a bool.
    CAST = auto()
    BITCAST = auto()
    SELECT = auto()  # Computes both sides.
    GUARD = auto()  # Computes only the side that is taken.
    REDUCE = auto()
    FAIL = auto()
    # Operations on operands of one type. `SIGNATURES` has a row for each.
    ADD = auto()
    SUB = auto()
    MUL = auto()
    DIV = auto()
    REM = auto()
    FMA = auto()
    NEG = auto()
    ABS = auto()
    MIN = auto()
    MAX = auto()
    LT = auto()
    LE = auto()
    EQ = auto()
    AND = auto()
    OR = auto()
    XOR = auto()
    NOT = auto()
    SHL = auto()
    SHR = auto()
    SQRT = auto()
    FLOOR = auto()
    CEIL = auto()
    TRUNC = auto()
    RINT = auto()
    POW = auto()
    EXP = auto()
    EXP_FLUSH = auto()  # exp, with 0 in place of denormal results.
    EXPM1 = auto()
    LOG = auto()
    LOG1P = auto()
    ERF = auto()
    SIN = auto()
    COS = auto()
    TAN = auto()
    ASIN = auto()
    ACOS = auto()
    ATAN = auto()
    SINH = auto()
    COSH = auto()
    TANH = auto()
    ASINH = auto()
    ACOSH = auto()
    ATANH = auto()
    # Sizes (`Sym`) have these, and MIN, MAX, SELECT and EQ, which compares one size with 0.
    VAR = auto()
    SUM = auto()
    FLOORDIV = auto()
    GE = auto()  # Whether a size is 0 or more.
    BROADCAST = auto()
    DATA = auto()  # An int64 expression, as a size.


class Signature(NamedTuple):
    """`result` is None where it is the operands' type."""

    arity: int
    types: Set[DType]
    result: DType | None = None


_REALS = frozenset([F32, F64])
_WHOLE = INTEGERS - NARROW
_NUMBERS = _REALS | _WHOLE
ROUNDINGS = (Op.FLOOR, Op.CEIL, Op.TRUNC, Op.RINT)
# No instruction computes these. `maths.expand` rewrites some, and the rest are library calls.
TRANSCENDENTALS = frozenset(
    {Op.POW, Op.EXP, Op.EXP_FLUSH, Op.EXPM1, Op.LOG, Op.LOG1P, Op.ERF}
    | {Op.SIN, Op.COS, Op.TAN, Op.ASIN, Op.ACOS, Op.ATAN}
    | {Op.SINH, Op.COSH, Op.TANH, Op.ASINH, Op.ACOSH, Op.ATANH}
)
REDUCTIONS = (Op.ADD, Op.MUL, Op.MIN, Op.MAX)
SIGNATURES: dict[Op, Signature] = {
    **dict.fromkeys([Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.REM], Signature(2, _NUMBERS)),
    Op.FMA: Signature(3, _NUMBERS),
    **dict.fromkeys([Op.NEG, Op.ABS], Signature(1, _NUMBERS)),
    **dict.fromkeys([Op.MIN, Op.MAX], Signature(2, _NUMBERS | {BOOL})),
    **dict.fromkeys([Op.LT, Op.LE], Signature(2, _NUMBERS | {BOOL}, BOOL)),
    Op.EQ: Signature(2, _NUMBERS | {BOOL, STRING}, BOOL),
    **dict.fromkeys([Op.AND, Op.OR, Op.XOR], Signature(2, _WHOLE | {BOOL})),
    Op.NOT: Signature(1, _WHOLE | {BOOL}),
    **dict.fromkeys([Op.SHL, Op.SHR], Signature(2, _WHOLE)),
    **dict.fromkeys([Op.SQRT, *ROUNDINGS, *sorted(TRANSCENDENTALS)], Signature(1, _REALS)),
    Op.POW: Signature(2, _REALS),
    Op.EXP_FLUSH: Signature(1, {F32}),
}


def result_type(op: Op, dtype: DType, count: int) -> DType:
    """The type of `op` on `count` operands of `dtype`. A TypeError is a fault in the compiler."""
    if not isinstance(op, Op) or op not in SIGNATURES:  # An `Op` equals its name as a string.
        raise TypeError(f"there is no operation {op!r}")
    arity, types, result = SIGNATURES[op]
    if count != arity:
        raise TypeError(f"{op} takes {arity} operands, not {count}")
    if dtype not in types:
        raise TypeError(f"{op} does not apply to {dtype_name(dtype)}")
    return dtype if result is None else result
