"""The sizes that a trace is right for.

A trace takes one way through each `if` on a size. PyTorch notes the condition, but ONNX has no
place for it, so a graph would quietly take that way at every size. Here they become checks.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain, combinations
from typing import Any

import sympy
import torch
from torch.utils._sympy.printers import PythonPrinter

from pliant.compiler.ir.graph import Origin, Require
from pliant.kernels.base.errors import UnsupportedError, escaped
from pliant.kernels.ir import sizes
from pliant.kernels.ir.sizes import Size

_ORIGIN = Origin("inputs", "Input")
_LARGEST_TRIAL = 2048  # A longer text would take a language model minutes and gigabytes.
_SAMPLES = *range(1, 66), 127, 128, 1000, 1023, 1024, 4097, 65537


def _remainder(a: Size, b: Size) -> Size:
    return a - sizes.floordiv(a, b) * b


# By the name of sympy's or PyTorch's class. A condition is a size that is 0 or 1.
_BINARY: dict[str, Callable[[Size, Size], Size]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "And": operator.mul,
    "Or": lambda a, b: sizes.is_zero(sizes.is_zero(a) * sizes.is_zero(b)),
    "Min": sizes.minimum,
    "Max": sizes.maximum,
    **dict.fromkeys(("FloorDiv", "CleanDiv"), sizes.floordiv),
    **dict.fromkeys(("Mod", "PythonMod"), _remainder),
    "Equality": sizes.equal,
    "Unequality": lambda a, b: sizes.is_zero(sizes.equal(a, b)),
    "GreaterThan": lambda a, b: sizes.non_negative(a - b),
    "LessThan": lambda a, b: sizes.non_negative(b - a),
    "StrictGreaterThan": lambda a, b: sizes.non_negative(a - b - 1),
    "StrictLessThan": lambda a, b: sizes.non_negative(b - a - 1),
}


class Assumptions:
    """`dims` has a formula for each dim of each input, and `conditions` are on their symbols."""

    def __init__(self, program: Any) -> None:
        users = program.graph_signature.user_inputs
        nodes = program.graph.find_nodes(op="placeholder")
        values = [node.meta["val"] for node in nodes if node.name in users]
        if any(isinstance(value, torch.SymInt) for value in values):
            raise UnsupportedError("an int argument cannot be dynamic", "pass it as a tensor")
        shapes = [value.shape for value in values if torch.is_tensor(value)]
        dynamic = [n.node for shape in shapes for n in shape if isinstance(n, torch.SymInt)]
        self.shape_env = env = dynamic[0].shape_env if dynamic else None
        noted = chain(env.guards, *env.deferred_runtime_asserts.values()) if env else ()
        guards = [env.replace(guard.expr) for guard in noted if env]
        self._ranks = [sympy.Ne(size, 1) for size in _not_squeezed(program)]
        guards += self._ranks
        for symbol, limits in program.range_constraints.items():
            guards += [sympy.Eq(symbol, limits.lower)] if limits.is_singleton() else []
            # As in PyTorch, whose ranges start at 2 unless the user says more.
            guards += [symbol >= limits.lower] if limits.lower > 2 else []
            guards += [symbol <= limits.upper] if limits.upper.is_Integer else []
        fixed = {g.lhs: g.rhs for g in guards if g.is_Equality and g.lhs.is_Symbol}
        fixed = {symbol: size for symbol, size in fixed.items() if size.is_Integer}
        self.dims = [[sympy.sympify(n).xreplace(fixed) for n in shape] for shape in shapes]
        self._traced = self._bound([[_traced_size(n) for n in shape] for shape in shapes])
        self.conditions = [
            self._checkable(guard)
            for guard in dict.fromkeys(guard.xreplace(fixed) for guard in guards)
            if guard.free_symbols and guard.free_symbols <= self._traced.keys()
        ]

    def settle_edges(self, differs: Callable[[list[list[int]]], bool]) -> None:
        """Allow a size of 1, or one at a limit, unless the trace `differs` from the module there.

        The conditions cannot say. PyTorch's ops note that a size is not 1, or that a slice is not
        the whole, when they only pick strides by it. Elsewhere they assume it without a note.
        """

        def differs_at(sizes: Mapping[Any, int]) -> bool:
            return differs(self._shapes({**self._traced, **sizes}))

        def everywhere(sizes: Mapping[Any, int]) -> Any:
            return sympy.And(*(sympy.Eq(symbol, size) for symbol, size in sizes.items()))

        def allow(edge: Mapping[Any, int]) -> None:
            point = {**self._traced, **edge}
            self.conditions = [
                each if each in self._ranks or _size(each, point) else each | everywhere(edge)
                for each in self.conditions
            ]

        allowed = []
        for ones in self._alike():
            if differs_at(ones):
                self.conditions += [sympy.Ne(symbol, 1) for symbol in ones]
            else:
                allowed.append(ones)
                allow(ones)
        least = {symbol: 1 for ones in allowed for symbol in ones}
        # `if batch == 1 and seq == 1` leaves a condition on only the first of them.
        if len(allowed) > 1 and differs_at(least):
            self.conditions += [~everywhere(a | b) for a, b in combinations(allowed, 2)]
        for limit in [each for each in self.conditions if isinstance(each, sympy.Lt)]:
            if limit.lhs.is_Symbol and limit.rhs.is_Integer and limit.rhs <= _LARGEST_TRIAL:
                edge = {limit.lhs: int(limit.rhs)}
                if not differs_at(least | edge):
                    allow(edge)

    def accepts(self, shapes: Sequence[Sequence[int]]) -> bool:
        bound = self._bound(shapes)
        fits = self._shapes(bound) == [list(shape) for shape in shapes]
        return fits and all(_size(condition, bound) for condition in self.conditions)

    def checks(
        self, shapes: Sequence[Sequence[Size]], names: Mapping[Any, str]
    ) -> Iterator[Require]:
        """What must hold of inputs with these shapes. `names` are those of the dims' formulas."""
        bound = self._bound(shapes)
        spelled = {dim: sympy.Symbol(name) for dim, name in names.items() if dim.is_Symbol}
        for condition in self.conditions:
            symbols = sorted(condition.free_symbols, key=str)
            found = " and ".join(
                f"{escaped(str(spelled.get(s, s)))} is {{{place}}}"
                for place, s in enumerate(symbols)
            )
            text = escaped(PythonPrinter().doprint(condition.xreplace(spelled)))
            details = tuple(bound[symbol] for symbol in symbols)
            yield _check(_size(condition, bound), f"{text}, but {found}", details)
        for formulas, shape in zip(self.dims, shapes):
            for dim, size in zip(formulas, shape):
                if not dim.is_Atom:
                    wanted = _size(dim, bound)
                    text = escaped(f"{names[dim]} is {dim.xreplace(spelled)}") + ", but it is {0}"
                    yield _check(sizes.equal(size, wanted), text, (size,))

    def _alike(self) -> list[dict[Any, int]]:
        """A size of 1 for each set of symbols that go together, such as the inputs' batches."""
        axes = {dim: axis for shape in self.dims for axis, dim in enumerate(shape)}
        sets: dict[object, dict[Any, int]] = {}
        for symbol, size in self._traced.items():
            sets.setdefault((axes.get(symbol), size), {})[symbol] = 1
        return list(sets.values())

    def _shapes(self, bound: Mapping[Any, Size]) -> list[list[Any]]:
        return [[_size(dim, bound) for dim in shape] for shape in self.dims]

    def _bound(self, shapes: Sequence[Sequence[Size]]) -> dict[Any, Size]:
        """Each symbol's size: that of a dim that it is alone in, as in `s` or `2 * s + 1`."""
        bound: dict[Any, Size] = {}
        pairs = [pair for dims, shape in zip(self.dims, shapes) for pair in zip(dims, shape)]
        for dim, size in sorted(pairs, key=lambda pair: not pair[0].is_Symbol):
            offset, rest = dim.as_coeff_Add()
            scale, symbol = rest.as_coeff_Mul()
            if symbol.is_Symbol and scale > 0:
                bound.setdefault(symbol, sizes.floordiv(size - int(offset), int(scale)))
        for dim, _ in pairs:
            if not dim.free_symbols <= bound.keys():
                message = f"an input has the size {dim}, whose terms no other dim gives"
                raise UnsupportedError(message, "fix that dim in `dynamic_shapes`")
        return bound

    def _checkable(self, condition: Any) -> Any:
        """One that goes through floats, as for a Resize's scale, is tried at many sizes instead."""
        try:
            _size(condition, self._traced)
        except UnsupportedError:
            return sympy.And(*(self._sampled(condition, s) for s in condition.free_symbols))
        return condition

    def _sampled(self, condition: Any, symbol: Any) -> Any:
        """A least size, if `condition` holds from there on, and otherwise just the traced size."""
        point = {each: sympy.Integer(size) for each, size in self._traced.items()}
        holds = (condition.xreplace(point | {symbol: sympy.Integer(n)}) for n in _SAMPLES)
        least = 1 + max((n for n, each in zip(_SAMPLES, holds) if each != sympy.true), default=0)
        return symbol >= least if least <= point[symbol] else sympy.Eq(symbol, point[symbol])


def _not_squeezed(program: Any) -> Iterator[Any]:
    """The sizes that `squeeze` took not to be 1. The ranks of all that follows depend on it."""
    for node in program.graph.nodes:
        packet = getattr(node.target, "overloadpacket", None)
        if packet in (torch.ops.aten.squeeze, torch.ops.aten.squeeze_):
            shape = [sympy.sympify(size) for size in node.args[0].meta["val"].shape]
            kept = [sympy.sympify(size) for size in node.meta["val"].shape]
            axes = node.args[1] if len(node.args) > 1 else range(len(shape))
            asked = [shape[axis] for axis in ([axes] if isinstance(axes, int) else axes) if shape]
            yield from (size for size in asked if size in kept)


def _traced_size(size: Any) -> int:
    """A program that was loaded from a file may not know it."""
    return int((size.node.hint or 2) if isinstance(size, torch.SymInt) else size)


def _size(formula: Any, bound: Mapping[Any, Size]) -> Size:
    if formula.is_Symbol:
        return bound[formula]
    if formula.is_Integer:
        return int(formula)
    if formula in (sympy.true, sympy.false):
        return int(bool(formula))
    if formula.is_Not:
        return sizes.is_zero(_size(formula.args[0], bound))
    if formula.is_Pow and formula.exp.is_Integer and formula.exp > 0:
        return sizes.product([_size(formula.base, bound)] * int(formula.exp))
    if function := _BINARY.get(type(formula).__name__):
        return functools.reduce(function, (_size(operand, bound) for operand in formula.args))
    raise UnsupportedError(f"the size {formula} is not a formula of whole numbers")


def _check(condition: Size, text: str, details: tuple[Size, ...]) -> Require:
    message = f"PyTorch traced the module for sizes where {text}"
    return Require(condition, message, details, origins=(_ORIGIN,))
