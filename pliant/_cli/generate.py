"""Inputs made up from a model's signature: indices in range, masks open, related sizes agreeing."""

from __future__ import annotations

import ast
import math
import operator
import re
import shlex
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from pliant._cli.text import suggest
from pliant._cli.values import Feed
from pliant._dtypes import BOOL, FLOATS, NARROW_INTEGERS, STRING, Array
from pliant._errors import InputError
from pliant.vm.program import Port

_OPERATORS: dict[type[ast.operator], Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}
_MAX_ELEMENTS = 1 << 33


def complete(ports: Sequence[Port], given: Feed, dims: Mapping[str, str]) -> Feed:
    """`given`, and a generated value for every other input. `dims` holds numbers or formulas."""
    wanted = [port for port in ports if port.name not in given]
    for port in wanted:
        if port.kind != "tensor" and not port.optional:
            raise InputError(
                f"input {port.name!r} has no single shape to generate", "give it with --inputs"
            )
    declared = {port.name: port.shape or () for port in ports}
    sizes = _sizes(declared, given, dims)
    needed = [dim for port in wanted if not port.optional for dim in declared[port.name]]
    if missing := list(dict.fromkeys(d for d in needed if isinstance(d, str) and d not in sizes)):
        options = " ".join(f"--dim {shlex.quote(f'{name}=N')}" for name in missing)
        raise InputError(
            f"no size is given for {', '.join(missing)}",
            f"add {options}, or give the inputs with --inputs FILE",
        )
    shapes = {
        name: [sizes.get(dim, 1) if isinstance(dim, str) else dim for dim in shape]
        for name, shape in declared.items()
    }
    # What an input called `lengths` most likely measures: the second axis of the first batch.
    length = next((shape[1] for shape in shapes.values() if len(shape) > 1), 1)
    rng = np.random.default_rng(0)
    made: Feed = {
        port.name: None if port.optional else _values(port, shapes[port.name], length, rng)
        for port in wanted
    }
    return made | given


def _sizes(
    shapes: Mapping[str, Sequence[int | str]], given: Feed, dims: Mapping[str, str]
) -> dict[str, int]:
    names = list(dict.fromkeys(d for shape in shapes.values() for d in shape if isinstance(d, str)))
    sizes: dict[str, int] = {}
    for name, value in given.items():
        if isinstance(value, np.ndarray):
            sizes |= {d: n for d, n in zip(shapes[name], value.shape) if isinstance(d, str)}
    words = [*names, *re.findall(r"[^\W\d]\w*", " ".join(names))]
    for name in dims:
        if name not in words:
            hint = suggest(name, names) if names else "all its inputs have fixed shapes"
            raise InputError(f"the model has no dimension called {name!r}", hint)
    # Some exporters name a dim by its formula, such as `past + 1`.
    pending = {name: name for name in names if name not in sizes} | dict(dims)
    while solved := {n: v for n, f in pending.items() if (v := _evaluate(f, sizes)) is not None}:
        for name, size in solved.items():
            if size < 0:
                raise InputError(f"dimension {name!r} would be {size}", "sizes start at 0")
            if sizes.setdefault(name, size) != size:
                raise InputError(f"--dim makes {name} {size}, but the files make it {sizes[name]}")
            del pending[name]
    for name in pending.keys() & dims.keys():
        raise InputError(
            f"cannot work out --dim {name}={dims[name]}",
            "give a whole number, or a formula with + - * // of dims that have a size",
        )
    return sizes


def _evaluate(formula: str, sizes: Mapping[str, int]) -> int | None:
    def value(node: ast.expr) -> int:
        match node:
            case ast.Constant(int(number)):
                return number
            case ast.Name(name):
                return sizes[name]
            case ast.BinOp(left, op, right):
                return _OPERATORS[type(op)](value(left), value(right))
        raise ValueError(formula)

    try:
        return value(ast.parse(formula.strip(), mode="eval").body)
    except (ArithmeticError, KeyError, RecursionError, SyntaxError, ValueError):
        return None


def _values(port: Port, shape: Sequence[int], length: int, rng: np.random.Generator) -> Array:
    dtype, words = port.dtype, re.findall("[a-z]+", port.name.lower())
    if math.prod(size or 1 for size in shape) > _MAX_ELEMENTS:
        raise InputError(f"input {port.name!r} is too large to generate with shape {list(shape)}")
    values: object
    if dtype == STRING:
        values = "text"
    elif dtype == BOOL or "mask" in port.name.lower():
        values = 1
    elif dtype in FLOATS:
        values = rng.standard_normal(shape, np.float32)
    elif {"position", "positions"} & set(words) and shape:
        values = np.arange(shape[-1]) % (port.index_limit or max(shape[-1], 1))
    elif port.index_limit:
        largest = 1 if dtype in NARROW_INTEGERS else int(np.iinfo(dtype).max)
        values = rng.integers(min(port.index_limit, largest + 1), size=shape)
    elif {"len", "lens", "length", "lengths"} & set(words):
        values = length
    elif dtype in (np.int8, np.uint8):  # Pixels or quantised values.
        values = rng.integers(1, 128, size=shape)
    else:  # Fit to be a count, a size or a divisor.
        values = 1
    return np.broadcast_to(np.asarray(values), shape).astype(dtype, order="C")
