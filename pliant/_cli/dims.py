"""The size of each named dim: from input files, from `--dim`, and from how the model ties them."""

from __future__ import annotations

import ast
import itertools
import operator
import re
import shlex
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from pliant._cli.text import suggest
from pliant._cli.values import Feed
from pliant.kernels.base.errors import InputError, RunError
from pliant.vm.program.program import Port

_OPERATORS: dict[type[ast.operator], Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}
_MOST_RELATED = 4

# Tries the model at some sizes, and raises a RunError if it refuses them.
Trial = Callable[[Mapping[str, int]], object]


def resolve(
    ports: Sequence[Port], given: Feed, dims: Mapping[str, str], trial: Trial
) -> dict[str, int]:
    """`dims` holds numbers or formulas. It is an error if a required input is left unsized."""
    declared = {port.name: port.shape or () for port in ports}
    sizes = stated(declared, given, dims)
    needed = [dim for port in ports if not port.optional for dim in port.shape or ()]
    missing = list(dict.fromkeys(d for d in needed if isinstance(d, str) and d not in sizes))
    if len(missing) == 1 and (size := _implied(trial, sizes, missing[0])) is not None:
        return sizes | {missing[0]: size}
    if missing:
        options = " ".join(f"--dim {shlex.quote(f'{name}=N')}" for name in missing)
        raise InputError(
            f"no size is given for {', '.join(missing)}",
            f"add {options}, or give the inputs with --inputs FILE",
        )
    return sizes


def _implied(trial: Trial, sizes: Mapping[str, int], name: str) -> int | None:
    """The one other dim, or the sum of two, below which the model refuses `name`."""

    def fits(others: Mapping[str, int], terms: Sequence[str], extra: int = 0) -> bool:
        try:
            trial({**others, name: sum(others[term] for term in terms) + extra})
        except RunError:
            return False
        return True

    def is_least(others: Mapping[str, int], terms: Sequence[str]) -> bool:
        return fits(others, terms) and not fits(others, terms, -1)

    if len(sizes) > _MOST_RELATED:
        return None
    formulas = [terms for count in (2, 1) for terms in itertools.combinations(sizes, count)]
    # A size of 1 broadcasts with anything, so small unlike sizes show a relation best.
    probes = [{other: 3 * 2**at + more for at, other in enumerate(sizes)} for more in (0, 1)]
    found = itertools.chain(
        (terms for terms in formulas if all(is_least(probe, terms) for probe in probes)),
        # Some models take only certain sizes.
        (
            terms
            for terms in formulas
            if any(map(sizes.get, terms)) and is_least(sizes, terms) and not fits(sizes, terms, 1)
        ),
    )
    return next((sum(sizes[term] for term in terms) for terms in found), None)


def stated(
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
