"""Typed scalar expressions, and the tensors that they read. An op is defined by one of these."""

from __future__ import annotations

import math
import operator
import zlib
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from pliant._dtypes import BOOL, FLOATS, I32, I64, INTEGERS, STRING, DType, dtype_name
from pliant.kernels import sizes
from pliant.kernels.sizes import Shape, Size, Sym
from pliant.kernels.terms import Term, rewrite, substitute, walk

Operand: TypeAlias = "Expr | int | float"
Condition: TypeAlias = "Expr | Size"

_SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "lt": "<", "le": "<=", "eq": "=="}
_MAY_WRAP = frozenset(["add", "sub", "mul", "neg", "abs", "cast"])
_HEADROOM = 16  # Hashes fail this at typical sizes, and a count of an image's elements passes.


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

    def finish(self) -> None:
        self.dtype, self.operands = self.args[0], self.args[1:]
        if self.op == "reduce":
            self.variables -= set(self.operands[1])

    def rebuilt(self, args: tuple[Any, ...]) -> Expr:
        if self.op in _SIMPLIFIERS and args[-1] != "flat":
            return _SIMPLIFIERS[self.op](*args[1:])
        return args[1].cast(args[0]) if self.op == "cast" else Expr.make(self.op, *args)

    @property
    def value(self) -> Any:
        """Of a constant, as a numpy scalar."""
        return np.frombuffer(self.operands[0], I64 if self.dtype == STRING else self.dtype)[0]

    @property
    def tensor(self) -> Any:
        """Of a load."""
        return self.operands[0]

    @property
    def indices(self) -> Shape:
        """Of a load."""
        indices: Shape = self.operands[1]
        return indices

    def like(self, other: Operand) -> Expr:
        if not isinstance(other, Expr):
            return const(other, self.dtype)
        if other.dtype != self.dtype:
            raise TypeError(f"{dtype_name(self.dtype)} meets {dtype_name(other.dtype)}")
        return other

    def apply(self, op: str, *others: Operand) -> Expr:
        """An operator whose result has this type: see docs/adding-an-op.md for the list."""
        return Expr.make(op, self.dtype, self, *map(self.like, others))

    def cast(self, dtype: DType) -> Expr:
        """Floats round to nearest, and toward zero on their way to an integer. Integers wrap."""
        return self if dtype == self.dtype else Expr.make("cast", dtype, self)

    def bitcast(self, dtype: DType) -> Expr:
        return self if dtype == self.dtype else Expr.make("bitcast", dtype, self)

    def as_index(self) -> Size:
        """This integer, for use as an index or a bound."""
        known = to_size(self)
        return Sym.make("data", self.cast(I64)) if known is None else known

    def eq(self, other: Operand) -> Expr:
        return Expr.make("eq", BOOL, self, self.like(other))

    def ne(self, other: Operand) -> Expr:
        return ~self.eq(other)

    def __lt__(self, other: Operand) -> Expr:
        return Expr.make("lt", BOOL, self, self.like(other))

    def __le__(self, other: Operand) -> Expr:
        return Expr.make("le", BOOL, self, self.like(other))

    def __gt__(self, other: Operand) -> Expr:
        return self.like(other) < self

    def __ge__(self, other: Operand) -> Expr:
        return self.like(other) <= self

    def __add__(self, other: Operand) -> Expr:
        return self.apply("add", other)

    def __sub__(self, other: Operand) -> Expr:
        return self.apply("sub", other)

    def __mul__(self, other: Operand) -> Expr:
        factor = self.like(other)
        return self if factor.op == "const" and factor.value == 1 else self.apply("mul", factor)

    def __truediv__(self, other: Operand) -> Expr:
        return self.apply("div", other)

    def __mod__(self, other: Operand) -> Expr:
        return self.apply("rem", other)

    def __and__(self, other: Operand) -> Expr:
        return self.apply("and", other)

    def __or__(self, other: Operand) -> Expr:
        return self.apply("or", other)

    def __xor__(self, other: Operand) -> Expr:
        return self.apply("xor", other)

    def __lshift__(self, other: Operand) -> Expr:
        return self.apply("shl", other)

    def __rshift__(self, other: Operand) -> Expr:
        return self.apply("shr", other)

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: Operand) -> Expr:
        return self.like(other) - self

    def __rtruediv__(self, other: Operand) -> Expr:
        return self.like(other) / self

    def __neg__(self) -> Expr:
        return self.apply("neg")

    def __invert__(self) -> Expr:
        return self.apply("not")

    def __abs__(self) -> Expr:
        return self.apply("abs")

    def __repr__(self) -> str:
        return _format(self, 12)


def const(value: Any, dtype: DType) -> Expr:
    stored = I64 if dtype == STRING else dtype
    with np.errstate(all="ignore"):
        return Expr.make("const", dtype, np.asarray(value).astype(stored).tobytes())


def load(tensor: Tensor, indices: Size | Sequence[Size]) -> Expr:
    given = tuple(indices) if isinstance(indices, Sequence) else (indices,)
    # Zipping also checks the rank.
    pairs = zip(given, tensor.shape, strict=True)
    position = tuple(0 if n == 1 else i if isinstance(i, Sym) else int(i) for i, n in pairs)
    return Expr.make("load", tensor.dtype, tensor, position)


def scalar(size: Size, dtype: DType = I64) -> Expr:
    """A size or an index, as a number to compute with."""
    if not isinstance(size, Sym):
        return const(size, dtype)
    wide: Expr = size.args[0] if size.op == "data" else Expr.make("index", I64, size)
    return wide.cast(dtype)


def holds(condition: Condition) -> Expr:
    """A condition on sizes, as a bool."""
    if isinstance(condition, Expr):
        return condition
    if isinstance(condition, Sym):
        return Expr.make("test", BOOL, condition)
    return const(condition, BOOL)


def select(condition: Condition, then: Operand, otherwise: Operand) -> Expr:
    """Computes both sides."""
    return _choice("select", condition, then, otherwise)


def guard(condition: Condition, then: Operand, otherwise: Operand) -> Expr:
    """Computes only the side that is taken, so that the other may read out of range or fail."""
    return _choice("guard", condition, then, otherwise)


def fail(dtype: DType, message: str | int, *details: Size) -> Expr:
    """Makes the run end in an error, with `details` in place of `{0}`... Until then it is 0."""
    return Expr.make("fail", dtype, message, details)


def maximum(a: Expr, b: Operand) -> Expr:
    """NaN if either is."""
    return a.apply("max", b)


def minimum(a: Expr, b: Operand) -> Expr:
    return a.apply("min", b)


def fma(a: Expr, b: Operand, c: Operand) -> Expr:
    """a * b + c, rounded once where the machine can and twice elsewhere."""
    return a.apply("fma", b, c)


def reduce(kind: str, extents: Sequence[Size], body: Callable[..., Expr]) -> Expr:
    """Combine `body(*indices)` over all indices, in any order, by "add", "mul", "max" or "min"."""
    # Axes are named by how many reductions lie inside, so that nested ones never share one.
    temporary = [0 if n == 1 else sizes.axis(f"%{id(body)}.{i}", n) for i, n in enumerate(extents)]
    element = body(*temporary)
    level = sum(term.op == "reduce" for term in walk(element))
    renamed = {
        old: sizes.axis("k" * (level + 1) + str(i), old.extent)
        for i, old in enumerate(temporary)
        if isinstance(old, Sym)
    }
    return reduction(kind, tuple(renamed.values()), substitute(element, renamed))


def reduction(kind: str, axes: tuple[Sym, ...], element: Expr) -> Expr:
    if any(axis.extent == 0 for axis in axes):
        return neutral(kind, element.dtype)
    return Expr.make("reduce", element.dtype, kind, axes, element) if axes else element


def neutral(kind: str, dtype: DType) -> Expr:
    """What a reduction over nothing gives."""
    if kind in ("add", "mul"):
        return const(kind == "mul", dtype)
    if dtype in INTEGERS:
        return const(np.iinfo(dtype).min if kind == "max" else np.iinfo(dtype).max, dtype)
    if dtype in FLOATS:
        return const(-math.inf if kind == "max" else math.inf, dtype)
    return const(kind == "min", dtype)


def loads(root: Any) -> list[Expr]:
    return [term for term in walk(root, lambda term: term.reads_memory) if term.op == "load"]


def replace_loads(root: Any, rule: Callable[[Expr], Expr]) -> Any:
    return rewrite(root, lambda t: rule(t) if t.op == "load" else t, lambda t: t.reads_memory)


def to_size(expr: Expr, assumed: list[Size] | None = None) -> Size | None:
    """The size that an integer or bool expression equals, if it reads no memory and cannot fail.

    Sizes do not wrap round, so arithmetic that might has none. But with `assumed`, arithmetic that
    fits at ordinary sizes has one, and the conditions under which it holds are added there.
    """
    if expr.reads_memory or (expr.dtype not in INTEGERS and expr.dtype != BOOL):
        return None
    if expr.op == "const":
        return int(expr.value)
    if expr.dtype not in (I64, I32, BOOL):
        return None
    if expr.op in ("index", "test"):
        size: Size = expr.operands[0]
        return size
    if expr.op not in _ON_SIZES or (expr.op in ("and", "or", "not") and expr.dtype != BOOL):
        return None
    condition = to_size(expr.operands[0], assumed) if expr.op == "guard" else None
    if isinstance(condition, int):
        return to_size(expr.operands[1 if condition else 2], assumed)
    args: list[Any] = [to_size(operand, assumed) for operand in expr.operands]
    if any(arg is None for arg in args):
        return None
    if expr.op == "cast" and expr.dtype == BOOL:
        return sizes.is_zero(sizes.is_zero(args[0]))
    result: Size | None = _ON_SIZES[expr.op](*args)
    if result is None or expr.dtype == BOOL:
        return result
    low, high = np.iinfo(expr.dtype).min, np.iinfo(expr.dtype).max
    if not isinstance(result, Sym):
        return result if low <= result <= high else None
    if expr.op not in _MAY_WRAP or (expr.op, expr.dtype) == ("cast", I64):
        return result
    if sizes.magnitude(result) <= high:
        return result
    if assumed is None or abs(sizes.estimate(result)) * _HEADROOM > high:
        return None
    if expr.dtype == I32:  # A shape function checks 64 bits anyway.
        assumed += result >= low, result <= high
    return result


def _truncated_division(a: Size, b: Size) -> Size | None:
    if not sizes.proves_non_negative(b - 1):
        return None
    return sizes.choose(sizes.non_negative(a), a // b, -(-a // b))


def _choice(op: str, condition: Condition, then: Operand, otherwise: Operand) -> Expr:
    typed = then if isinstance(then, Expr) else otherwise
    assert isinstance(typed, Expr), "one side must have a type"
    test, a, b = holds(condition), typed.like(then), typed.like(otherwise)
    if test.op == "const":
        return a if test.value else b
    return a if a is b else Expr.make(op, a.dtype, test, a, b)


def _format(arg: Any, depth: int) -> str:
    if isinstance(arg, tuple):
        return ", ".join(_format(item, depth) for item in arg)
    if not isinstance(arg, Expr):
        return str(arg)
    if arg.op == "const":
        return str(arg.value)
    if depth == 0:
        return "..."
    parts = [_format(operand, depth - 1) for operand in arg.operands]
    if arg.op == "load":
        return f"{parts[0]}[{parts[1]}]"
    if arg.op in ("index", "test"):
        return f"({parts[0]})"
    if arg.op in _SYMBOLS:
        return f"({parts[0]} {_SYMBOLS[arg.op]} {parts[1]})"
    if arg.op == "reduce":
        ranges = ", ".join(f"{axis} < {axis.extent}" for axis in arg.operands[1])
        return f"reduce_{parts[0]}({parts[2]} for {ranges})"
    return f"{dtype_name(arg.dtype) if arg.op == 'cast' else arg.op}({', '.join(parts)})"


_SIMPLIFIERS: dict[str, Callable[..., Expr]] = {
    "load": lambda tensor, indices: tensor[indices],
    "index": scalar,
    "test": holds,
    "select": select,
    "guard": guard,
    "reduce": reduction,
}
_ON_SIZES: dict[str, Callable[..., Size | None]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": _truncated_division,
    "rem": lambda a, b: None if (q := _truncated_division(a, b)) is None else a - q * b,
    "neg": operator.neg,
    "abs": lambda a: sizes.maximum(a, -a),
    "min": sizes.minimum,
    "max": sizes.maximum,
    "lt": lambda a, b: sizes.non_negative(b - a - 1),
    "le": lambda a, b: sizes.non_negative(b - a),
    "eq": sizes.equal,
    "and": operator.mul,
    "or": lambda a, b: sizes.non_negative(a + b - 1),
    "not": sizes.is_zero,
    "cast": lambda a: a,
    "select": sizes.choose,
    "guard": sizes.choose,
}
