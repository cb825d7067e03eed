"""Typed scalar expressions, and the tensors that they read. An op is defined by one of these."""

from __future__ import annotations

import math
import operator
import zlib
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from pliant.kernels.base.dtypes import BOOL, FLOATS, I32, I64, INTEGERS, STRING, DType, dtype_name
from pliant.kernels.ir import sizes
from pliant.kernels.ir.estimates import magnitude, plain_estimate
from pliant.kernels.ir.operators import REDUCTIONS, SIGNATURES, Op, result_type
from pliant.kernels.ir.sizes import Shape, Size, Sym
from pliant.kernels.ir.terms import Part, Term, rewrite, substitute, walk

Operand: TypeAlias = "Expr | int | float"
Condition: TypeAlias = "Expr | Size"
_UNARY = [op for op, signature in SIGNATURES.items() if signature.arity == 1]
_BINARY = [op for op, signature in SIGNATURES.items() if signature.arity == 2]

_SYMBOLS = {
    Op.ADD: "+",
    Op.SUB: "-",
    Op.MUL: "*",
    Op.DIV: "/",
    Op.LT: "<",
    Op.LE: "<=",
    Op.EQ: "==",
}
_MAY_WRAP = frozenset([Op.ADD, Op.SUB, Op.MUL, Op.NEG, Op.ABS, Op.CAST])
# Arithmetic is assumed not to wrap if, at typical sizes, it stays this many times under its type's
# limit. That holds for the count of an image's elements, but not for a hash.
_HEADROOM = 16


class Tensor:
    """Something with elements to read: a value in a graph, or a buffer in a kernel."""

    def __init__(self, name: str, dtype: DType, shape: Sequence[Size]) -> None:
        self.name = name
        self.dtype = dtype
        self.shape: Shape = tuple(d if isinstance(d, Sym) else int(d) for d in shape)
        self.key = zlib.crc32(name.encode(errors="replace"))

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return sizes.product(self.shape)

    @property
    def type_text(self) -> str:
        return f"{dtype_name(self.dtype)}[{', '.join(map(str, self.shape))}]"

    def __getitem__(self, indices: Size | Sequence[Size]) -> Expr:
        """The element at `indices`, which must be in range. See `guard` for when they may not."""
        return load(self, indices)

    def __repr__(self) -> str:
        return self.name


class Expr(Term):
    """Both operands of an operator have one type, and a Python number takes the other's.

    `/` on integers rounds toward zero, and `%` is its remainder. Neither may see a divisor of 0,
    nor the lowest integer over -1, and shifts must be under the width. Narrow types allow only
    `cast`, `bitcast`, `select` and `guard`; strings only those and `eq`. `==` is identity.
    """

    dtype: DType
    operands: tuple[Any, ...]

    # Each operator's parts, by their positions in `args`, which starts with the type.
    bits = Part[bytes](1, Op.CONST)
    tensor = Part[Any](1, Op.LOAD)
    indices = Part[Shape](2, Op.LOAD)
    size = Part[Size](1, Op.INDEX, Op.TEST)
    source = Part["Expr"](1, Op.CAST, Op.BITCAST)
    condition = Part["Expr"](1, Op.SELECT, Op.GUARD)
    then = Part["Expr"](2, Op.SELECT, Op.GUARD)
    otherwise = Part["Expr"](3, Op.SELECT, Op.GUARD)
    kind = Part[Op](1, Op.REDUCE)
    axes = Part[tuple[Sym, ...]](2, Op.REDUCE)
    element = Part["Expr"](3, Op.REDUCE)
    message = Part[str | int](1, Op.FAIL)
    details = Part[Shape](2, Op.FAIL)
    operand = Part["Expr"](1, *_UNARY)
    left = Part["Expr"](1, *_BINARY)
    right = Part["Expr"](2, *_BINARY)

    def finish(self) -> None:
        self.dtype, self.operands = self.args[0], self.args[1:]
        if self.op is Op.REDUCE:
            self.variables -= set(self.axes)

    def rebuilt(self, args: tuple[Any, ...]) -> Expr:
        if self.op in _SIMPLIFIERS and not self.is_flat:
            return _SIMPLIFIERS[self.op](*args)
        return Expr.make(self.op, *args)

    @property
    def value(self) -> Any:
        """A constant's value, as a numpy scalar."""
        return np.frombuffer(self.bits, I64 if self.dtype == STRING else self.dtype)[0]

    @property
    def is_flat(self) -> bool:
        """Whether it is a load whose one index is an address. `loops.element_at` makes those."""
        return self.op is Op.LOAD and len(self.operands) > 2

    @property
    def operand_type(self) -> DType:
        """The type of an operation's operands, or of what a cast converts."""
        first: Expr = self.operands[0]
        return first.dtype

    def like(self, other: Operand) -> Expr:
        """`other` as an expression of this one's type."""
        if not isinstance(other, Expr):
            return const(other, self.dtype)
        if other.dtype != self.dtype:
            raise TypeError(f"{dtype_name(self.dtype)} meets {dtype_name(other.dtype)}")
        return other

    def apply(self, op: Op, *others: Operand) -> Expr:
        """Any operation in `operators.SIGNATURES`. A wrong arity or type is a TypeError."""
        dtype = result_type(op, self.dtype, 1 + len(others))
        return Expr.make(op, dtype, self, *map(self.like, others))

    def cast(self, dtype: DType) -> Expr:
        """Floats round to nearest, and toward zero on their way to an integer. Integers wrap."""
        return self if dtype == self.dtype else Expr.make(Op.CAST, dtype, self)

    def bitcast(self, dtype: DType) -> Expr:
        return self if dtype == self.dtype else Expr.make(Op.BITCAST, dtype, self)

    def as_index(self) -> Size:
        """This integer, for use as an index or a bound."""
        known = to_size(self)
        return Sym.make(Op.DATA, self.cast(I64)) if known is None else known

    def eq(self, other: Operand) -> Expr:
        return self.apply(Op.EQ, other)

    def ne(self, other: Operand) -> Expr:
        return ~self.eq(other)

    def __lt__(self, other: Operand) -> Expr:
        return self.apply(Op.LT, other)

    def __le__(self, other: Operand) -> Expr:
        return self.apply(Op.LE, other)

    def __gt__(self, other: Operand) -> Expr:
        return self.like(other) < self

    def __ge__(self, other: Operand) -> Expr:
        return self.like(other) <= self

    def __add__(self, other: Operand) -> Expr:
        return self.apply(Op.ADD, other)

    def __sub__(self, other: Operand) -> Expr:
        return self.apply(Op.SUB, other)

    def __mul__(self, other: Operand) -> Expr:
        factor = self.like(other)
        return self if factor.op is Op.CONST and factor.value == 1 else self.apply(Op.MUL, factor)

    def __truediv__(self, other: Operand) -> Expr:
        return self.apply(Op.DIV, other)

    def __mod__(self, other: Operand) -> Expr:
        return self.apply(Op.REM, other)

    def __and__(self, other: Operand) -> Expr:
        return self.apply(Op.AND, other)

    def __or__(self, other: Operand) -> Expr:
        return self.apply(Op.OR, other)

    def __xor__(self, other: Operand) -> Expr:
        return self.apply(Op.XOR, other)

    def __lshift__(self, other: Operand) -> Expr:
        return self.apply(Op.SHL, other)

    def __rshift__(self, other: Operand) -> Expr:
        return self.apply(Op.SHR, other)

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: Operand) -> Expr:
        return self.like(other) - self

    def __rtruediv__(self, other: Operand) -> Expr:
        return self.like(other) / self

    def __neg__(self) -> Expr:
        return self.apply(Op.NEG)

    def __invert__(self) -> Expr:
        return self.apply(Op.NOT)

    def __abs__(self) -> Expr:
        return self.apply(Op.ABS)

    def __repr__(self) -> str:
        return _format(self, 12)


def const(value: Any, dtype: DType) -> Expr:
    stored = I64 if dtype == STRING else dtype
    with np.errstate(all="ignore"):
        return Expr.make(Op.CONST, dtype, np.asarray(value).astype(stored).tobytes())


def load(tensor: Tensor, indices: Size | Sequence[Size]) -> Expr:
    given = tuple(indices) if isinstance(indices, Sequence) else (indices,)
    # Zipping also checks the rank.
    pairs = zip(given, tensor.shape, strict=True)
    position = tuple(0 if n == 1 else i if isinstance(i, Sym) else int(i) for i, n in pairs)
    return Expr.make(Op.LOAD, tensor.dtype, tensor, position)


def scalar(size: Size, dtype: DType = I64) -> Expr:
    """A size or an index, as a number to compute with."""
    if not isinstance(size, Sym):
        return const(size, dtype)
    wide: Expr = size.source if size.op is Op.DATA else Expr.make(Op.INDEX, I64, size)
    return wide.cast(dtype)


def holds(condition: Condition) -> Expr:
    """A condition on sizes, as a bool."""
    if isinstance(condition, Expr):
        return condition
    if isinstance(condition, Sym):
        return Expr.make(Op.TEST, BOOL, condition)
    return const(condition, BOOL)


def select(condition: Condition, then: Operand, otherwise: Operand) -> Expr:
    """Computes both sides."""
    return _choice(Op.SELECT, condition, then, otherwise)


def guard(condition: Condition, then: Operand, otherwise: Operand) -> Expr:
    """Computes only the side that is taken, so that the other may read out of range or fail."""
    return _choice(Op.GUARD, condition, then, otherwise)


def fail(dtype: DType, message: str | int, *details: Size) -> Expr:
    """Makes the run end in an error, with `details` in place of `{0}`... Its value is 0."""
    return Expr.make(Op.FAIL, dtype, message, details)


def maximum(a: Expr, b: Operand) -> Expr:
    """The larger of the two, or NaN if either is NaN."""
    return a.apply(Op.MAX, b)


def minimum(a: Expr, b: Operand) -> Expr:
    return a.apply(Op.MIN, b)


def fma(a: Expr, b: Operand, c: Operand) -> Expr:
    """a * b + c, rounded once where the machine can and twice elsewhere."""
    return a.apply(Op.FMA, b, c)


def reduce(kind: Op, extents: Sequence[Size], body: Callable[..., Expr]) -> Expr:
    """Combine `body(*indices)` over all indices, in any order, by one of `REDUCTIONS`."""
    # Axes are named by how many reductions lie inside, so that nested ones never share one.
    temporary = [0 if n == 1 else sizes.axis(f"%{id(body)}.{i}", n) for i, n in enumerate(extents)]
    element = body(*temporary)
    level = sum(term.op is Op.REDUCE for term in walk(element))
    renamed = {
        old: sizes.axis("k" * (level + 1) + str(i), old.extent)
        for i, old in enumerate(temporary)
        if isinstance(old, Sym)
    }
    return reduction(kind, tuple(renamed.values()), substitute(element, renamed))


def reduction(kind: Op, axes: tuple[Sym, ...], element: Expr) -> Expr:
    if not isinstance(kind, Op) or kind not in REDUCTIONS:
        raise TypeError(f"there is no reduction by {kind!r}")
    if any(axis.extent == 0 for axis in axes):
        return neutral(kind, element.dtype)
    return Expr.make(Op.REDUCE, element.dtype, kind, axes, element) if axes else element


def neutral(kind: Op, dtype: DType) -> Expr:
    """What a reduction over nothing gives."""
    if kind in (Op.ADD, Op.MUL):
        return const(kind is Op.MUL, dtype)
    if dtype in INTEGERS:
        return const(np.iinfo(dtype).min if kind is Op.MAX else np.iinfo(dtype).max, dtype)
    if dtype in FLOATS:
        return const(-math.inf if kind is Op.MAX else math.inf, dtype)
    return const(kind is Op.MIN, dtype)


def loads(root: Any) -> list[Expr]:
    return [term for term in walk(root, lambda term: term.reads_memory) if term.op is Op.LOAD]


def replace_loads(root: Any, rule: Callable[[Expr], Expr]) -> Any:
    return rewrite(root, lambda t: rule(t) if t.op is Op.LOAD else t, lambda t: t.reads_memory)


def to_size(expr: Expr, assumed: list[Size] | None = None) -> Size | None:
    """The size that an integer or bool expression equals, if it reads no memory and cannot fail.

    Sizes do not wrap round, so arithmetic that might has none. But with `assumed`, arithmetic that
    fits at ordinary sizes has one, and the conditions under which it holds are added there.
    """
    if expr.reads_memory or (expr.dtype not in INTEGERS and expr.dtype != BOOL):
        return None
    if expr.op is Op.CONST:
        return int(expr.value)
    if expr.dtype not in (I64, I32, BOOL):
        return None
    if expr.op in (Op.INDEX, Op.TEST):
        return expr.size
    if expr.op not in _ON_SIZES or (expr.op in (Op.AND, Op.OR, Op.NOT) and expr.dtype != BOOL):
        return None
    condition = to_size(expr.condition, assumed) if expr.op is Op.GUARD else None
    if isinstance(condition, int):
        return to_size(expr.then if condition else expr.otherwise, assumed)
    args: list[Any] = [to_size(operand, assumed) for operand in expr.operands]
    if any(arg is None for arg in args):
        return None
    result: Size | None = _ON_SIZES[expr.op](*args)
    if expr.op is Op.CAST and expr.dtype == BOOL and result is not None:
        return sizes.is_zero(sizes.is_zero(result))
    if result is None or expr.dtype == BOOL:
        return result
    low, high = np.iinfo(expr.dtype).min, np.iinfo(expr.dtype).max
    if not isinstance(result, Sym):
        return result if low <= result <= high else None
    if expr.op not in _MAY_WRAP or (expr.op, expr.dtype) == (Op.CAST, I64):
        return result
    if magnitude(result) <= high:
        return result
    if assumed is None or abs(plain_estimate(result)) * _HEADROOM > high:
        return None
    if expr.dtype == I32:  # A shape function checks 64 bits anyway.
        assumed += result >= low, result <= high
    return result


def _truncated_division(a: Size, b: Size) -> Size | None:
    if not sizes.proves_non_negative(b - 1):
        return None
    return sizes.choose(sizes.non_negative(a), a // b, -(-a // b))


def _choice(op: Op, condition: Condition, then: Operand, otherwise: Operand) -> Expr:
    typed = then if isinstance(then, Expr) else otherwise
    assert isinstance(typed, Expr), "one side must have a type"
    test, a, b = holds(condition), typed.like(then), typed.like(otherwise)
    if test.op is Op.CONST:
        return a if test.value else b
    return a if a is b else Expr.make(op, a.dtype, test, a, b)


def _format(arg: Any, depth: int) -> str:
    if isinstance(arg, tuple):
        return ", ".join(_format(item, depth) for item in arg)
    if not isinstance(arg, Expr):
        return str(arg)
    if arg.op is Op.CONST:
        return str(arg.value)
    if depth == 0:
        return "..."

    def text(part: Any) -> str:
        return _format(part, depth - 1)

    if arg.op is Op.LOAD:
        return f"{arg.tensor}[{text(arg.indices)}]"
    if arg.op in (Op.INDEX, Op.TEST):
        return f"({arg.size})"
    if arg.op in _SYMBOLS:
        return f"({text(arg.left)} {_SYMBOLS[arg.op]} {text(arg.right)})"
    if arg.op is Op.REDUCE:
        ranges = ", ".join(f"{axis} < {axis.extent}" for axis in arg.axes)
        return f"reduce_{arg.kind}({text(arg.element)} for {ranges})"
    name = dtype_name(arg.dtype) if arg.op is Op.CAST else arg.op
    return f"{name}({', '.join(map(text, arg.operands))})"


# Each takes an expression's `args`: its type, and then its operands.
_SIMPLIFIERS: dict[Op, Callable[..., Expr]] = {
    Op.LOAD: lambda _, tensor, indices: tensor[indices],
    Op.INDEX: lambda _, size: scalar(size),
    Op.TEST: lambda _, size: holds(size),
    Op.CAST: lambda dtype, source: source.cast(dtype),
    Op.SELECT: lambda _, *operands: select(*operands),
    Op.GUARD: lambda _, *operands: guard(*operands),
    Op.REDUCE: lambda _, *operands: reduction(*operands),
}
_ON_SIZES: dict[Op, Callable[..., Size | None]] = {
    Op.ADD: operator.add,
    Op.SUB: operator.sub,
    Op.MUL: operator.mul,
    Op.DIV: _truncated_division,
    Op.REM: lambda a, b: None if (q := _truncated_division(a, b)) is None else a - q * b,
    Op.NEG: operator.neg,
    Op.ABS: lambda a: sizes.maximum(a, -a),
    Op.MIN: sizes.minimum,
    Op.MAX: sizes.maximum,
    Op.LT: lambda a, b: sizes.non_negative(b - a - 1),
    Op.LE: lambda a, b: sizes.non_negative(b - a),
    Op.EQ: sizes.equal,
    Op.AND: operator.mul,
    Op.OR: lambda a, b: sizes.non_negative(a + b - 1),
    Op.NOT: sizes.is_zero,
    Op.CAST: lambda a: a,
    Op.SELECT: sizes.choose,
    Op.GUARD: sizes.choose,
}
