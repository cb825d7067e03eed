"""Builds graphs, with CSE: equal nodes are made once. It also works out what ops need to know."""

from __future__ import annotations

import itertools
import math
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from pliant.compiler.ir import half_precision, size_tensors
from pliant.compiler.ir.folding import Constants
from pliant.compiler.ir.graph import (
    Compute,
    Concat,
    External,
    Node,
    Origin,
    ReadSizes,
    Require,
    Routine,
    Value,
    axes_of,
    concat_element,
)
from pliant.compiler.ir.half_precision import HALVES
from pliant.compiler.ir.naming import SymbolNames
from pliant.compiler.ir.size_tensors import MAX_ELEMENTS_TRACKED, SIZE_TYPES
from pliant.kernels.base.dtypes import (
    BOOL,
    F32,
    I64,
    INTEGERS,
    STRING,
    Array,
    DType,
    dtype_name,
)
from pliant.kernels.base.errors import ModelError, UnsupportedError, escaped
from pliant.kernels.ir import sizes
from pliant.kernels.ir.estimates import estimate
from pliant.kernels.ir.expr import Expr
from pliant.kernels.ir.loops import BodyBuilder, Buffer, map_terms
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Shape, Size, Sym
from pliant.kernels.ir.terms import substitute

MAX_RANK = 32
_MAX_SIZES_READ = 4096
_DEEPEST_CLAMP = 3  # Of min(c, a + b), as one Slice of an input gives.


class UnknownLength(UnsupportedError):
    """An operand that gives sizes or axes has a `length` that only the run decides."""

    length: Size


class RoutineBuilder(BodyBuilder):
    """What `Graph.routine` hands out: `outputs` to fill at `indices`."""

    def __init__(self, outputs: tuple[Value, ...], indices: Shape) -> None:
        super().__init__()
        self.outputs = outputs
        self.indices = indices
        self.buffers: list[Buffer] = []

    def scratch(self, dtype: DType, shape: Sequence[Size]) -> Buffer:
        """Undefined working memory for one index, of a shape known before the kernel runs."""
        self.buffers.append(Buffer(self.name("t"), dtype, shape, scope="scratch"))
        return self.buffers[-1]


class Graph:
    """Nodes go into the innermost open `scope`, on behalf of the user's node `origin`."""

    def __init__(self, prefix: str = "%") -> None:
        """The names of its values start with `prefix`. A pass that adds nodes gives its own."""
        self._prefix = prefix
        self.nodes: list[Node] = []
        self.origin = Origin("", "")
        self.strings: dict[str, int] = {"": 0}
        self.producers: dict[Value, Node] = {}
        # What is known in the open scopes: the nodes made so far, and the checks that have passed.
        self._made: ChainMap[Any, Any] = ChainMap()
        self._numbers = itertools.count()
        self.names = SymbolNames()
        self._constants = Constants()
        self._with_twins: list[Value] = []
        self._unwrapped: dict[Value, size_tensors.Unwrapped] = {}

    @contextmanager
    def scope(self) -> Iterator[list[Node]]:
        """Collect nodes for a block of their own."""
        outer = self.nodes, self._made, self.origin
        self.nodes, self._made = [], self._made.new_child()
        try:
            yield self.nodes
        finally:
            self.nodes, self._made, self.origin = outer

    def add(self, node: Node) -> None:
        node.origins = (self.origin,)
        self.nodes.append(node)
        self.producers.update(dict.fromkeys(node.outputs, node))

    def credit(self, value: Value) -> None:
        """Add the current op to the origins of `value`, which it gives without making a node."""
        node = self.producers.get(value)
        if node and node.origins[-1] != self.origin:
            node.origins += (self.origin,)

    def error(self, message: str) -> ModelError:
        return ModelError(f"{self.origin}: {self.names.spelled(message)}")

    def unsupported(self, message: str, hint: str = "") -> UnsupportedError:
        return UnsupportedError(f"{self.origin}: {self.names.spelled(message)}", hint)

    def message(self, text: str) -> str:
        """A message for `fail` or `Code.require`, which starts with the node's name."""
        return f"{escaped(str(self.origin))}: {self.names.spelled(text, escaped)}"

    def symbol(self, stem: str = "n", signed: bool = False) -> Sym:
        symbol = sizes.symbol(f"%{stem}{next(self._numbers)}", signed)
        self.names.add(symbol, self.origin)
        return symbol

    def value(self, dtype: DType, shape: Sequence[Size]) -> Value:
        """A value that the caller goes on to define."""
        self._check_rank(shape)
        for dim in shape:
            self.require(dim >= 0, "a result would have a dimension of {0}", dim)
        return Value(f"{self._prefix}{next(self._numbers)}", dtype, shape)

    def constant(self, content: Any, dtype: DType | None = None) -> Value:
        data = np.asarray(content, dtype)
        if data.dtype.kind not in "OUS":
            return self._constant(data, data.dtype)
        texts = (t.decode() if isinstance(t, bytes) else str(t) for t in data.flat)
        numbers = [self.strings.setdefault(text, len(self.strings)) for text in texts]
        return self._constant(np.array(numbers, I64).reshape(data.shape), STRING)

    def _constant(self, data: Array, dtype: DType) -> Value:
        small = data.size <= MAX_ELEMENTS_TRACKED
        key = (dtype, data.shape, data.tobytes()) if small else object()
        if key not in self._made:
            self._made[key] = self.value(dtype, data.shape)
            self._made[key].data = data
        value: Value = self._made[key]
        return value

    def from_sizes(
        self, elements: Sequence[Size], shape: Sequence[int] | None = None, dtype: DType = I64
    ) -> Value:
        """An integer tensor, by default of rank 1, whose elements are sizes."""
        dims = (len(elements),) if shape is None else tuple(shape)
        if not any(isinstance(element, Sym) for element in elements):
            return self.constant(np.array(elements, I64).astype(dtype).reshape(dims))
        self._mark_origin()
        key = (dtype, dims, tuple(elements))
        if key not in self._made:
            value = self._made[key] = self.value(dtype, dims)
            value.elements = tuple(elements)
            self.add(Compute(axes_of(dims), value[axes_of(dims)], outputs=(value,)))
        known: Value = self._made[key]
        return known

    def _mark_origin(self) -> None:
        """Record that the current op computes sizes, so that its shape function's row names it."""
        if self._made.setdefault(self.origin, marker := Require(1)) is marker:
            self.add(marker)

    def integers(self, value: Value) -> list[Size]:
        """The elements of a small integer tensor as sizes, read at run time if they must be."""
        if value.dtype not in INTEGERS and value.dtype != BOOL:
            raise self.error(f"an operand must hold integers, not {dtype_name(value.dtype)}")
        value = self.unwrapped(value)
        if value.data is not None:
            return [int(element) for element in value.data.flat]
        if value.elements is not None:
            return list(value.elements)
        if not isinstance(value.size, int) or value.size > _MAX_SIZES_READ:
            text = (
                f"an operand of type {value.type_text} gives sizes or axes, so its own length "
                f"must be fixed and at most {_MAX_SIZES_READ}"
            )
            error = UnknownLength(self.unsupported(text).message, "pin it with `shapes`")
            error.length = value.size
            raise error
        node = self.producers.get(value)
        if isinstance(node, Concat) and node.axis == 0 and any(map(_is_known, node.parts)):
            return [size for part in node.parts for size in self.integers(part)]
        if value not in self._made:
            self._made[value] = [self.symbol(signed=value.dtype != BOOL) for _ in range(value.size)]
            self.add(ReadSizes(value, symbols=tuple(self._made[value])))
        return list(self._made[value])

    def integer(self, value: Value) -> Size:
        if value.size != 1:
            self.require(
                sizes.equal(value.size, 1), "an operand has {0} elements, not 1", value.size
            )
            source = value
            value = self.compute((), lambda: source[(0,) * source.rank])
        return self.integers(value)[0]

    def require(self, condition: Size, text: str, *details: Size) -> None:
        """Check now if that is possible, and otherwise in each run. `text` quotes `{0}`..."""
        if not isinstance(condition, Sym):
            if not condition:
                raise self.error(text.format(*details))
        elif ("holds", condition) not in self._made:
            self._made["holds", condition] = True
            if self.settled(condition) != 1:
                self.add(Require(condition, self.message(text), details))
                self._learn(condition)

    def _learn(self, condition: Sym) -> None:
        """Keep the least value that a condition such as `2 * n - 1 >= 0` leaves to its symbol."""
        if condition.op is Op.GE and len(condition.variables) == 1:
            (symbol,) = condition.variables
            slope, rest = sizes.split_linear(condition.tested, symbol) or (0, 0)
            if isinstance(slope, int) and isinstance(rest, int) and slope > 0 and symbol.low == 0:
                self._made["least", symbol] = -(rest // slope)

    def settled(self, size: Size) -> Size:
        """`size`, simplified with the lower bounds that earlier checks have given its symbols."""
        symbols = size.variables if isinstance(size, Sym) else ()
        least = {s: self._made["least", s] for s in symbols if ("least", s) in self._made}
        above = substitute(size, {symbol: symbol + low for symbol, low in least.items()})
        return substitute(above, {symbol: symbol - low for symbol, low in least.items()})

    def assume(self, condition: Sym, outcome: int) -> None:
        """Within the open scope, because of the branch that leads there."""
        self._made["outcome", condition] = outcome

    def decided(self, condition: Size) -> Size:
        outcome: Size = self._made.get(("outcome", condition), self.settled(condition))
        return outcome

    def dim(self, size: Size, text: str = "a size must not be negative, but is {0}") -> Size:
        """Check that `size` is not negative, and give it in a form in which that can be proved."""
        self.require(size >= 0, text, size)
        return sizes.maximum(self.settled(size), 0)

    def same(self, a: Size, b: Size, text: str) -> Size:
        """Require that two sizes, quoted as `{0}` and `{1}`, are equal. Gives the simpler."""
        self.require(sizes.equal(a, b), text, a, b)
        return min(a, b, key=_complexity)

    def compute(
        self,
        shape: Sequence[Size],
        element: Callable[..., Expr],
        is_reshape: bool = False,
        rounds: bool = False,
    ) -> Value:
        """The tensor whose element at `indices` is `element(*indices)`.

        If that is float16 or bfloat16, its readers see it unrounded unless it `rounds`.
        """
        self._check_rank(shape)
        dims = tuple(dim if isinstance(dim, Sym) else int(dim) for dim in shape)
        axes = axes_of(dims)
        body = element(*axes)
        if self._with_twins:
            body = half_precision.reading_twins(body)
        if body.op is Op.LOAD and body.tensor.shape == dims and body.indices == axes:
            source: Value = body.tensor
            return source
        if (dims, body, rounds) not in self._made:
            twin, stored = None, body
            if half_precision.rounds(body) and not rounds:
                twin = self.compute(dims, lambda *_: half_precision.unrounded(body), is_reshape)
                stored = twin[axes].cast(body.dtype) if body.op is Op.CAST else body
            node = Compute(axes, stored, is_reshape)
            if (value := self._evaluated(node, body.dtype, dims)) is None:
                value = self._defined_by(node, body.dtype, dims)
                self._note_unwrapped(value, stored)
            self._made[dims, body, rounds] = self._with_twin(value, twin)
        made: Value = self._made[dims, body, rounds]
        return made

    def _with_twin(self, value: Value, twin: Value | None) -> Value:
        if twin is None:
            return value
        if value.data is not None:  # Equal constants are shared, but their twins may differ.
            value = Value(
                f"{self._prefix}{next(self._numbers)}", value.dtype, value.shape, value.data
            )
        value.unrounded = twin
        self._with_twins.append(value)
        return value

    def forget_twins(self) -> None:
        """Call this when the graph is complete. Twins are no part of a module."""
        for value in self._with_twins:
            value.unrounded = None

    def cast(self, x: Value, dtype: DType) -> Value:
        return self.compute(x.shape, lambda *i: x[i].cast(dtype))

    def _note_unwrapped(self, value: Value, body: Expr) -> None:
        if (found := size_tensors.unwrapped(value, body, self._unwrapped)) is not None:
            self._unwrapped[value] = found
            self._mark_origin()

    def unwrapped(self, value: Value) -> Value:
        """`value` with its `elements`, if it has them as long as no arithmetic wraps round."""
        if value not in self._unwrapped:
            return value
        elements, conditions = self._unwrapped[value]
        for condition in conditions:
            self.require(condition, "a size that it is given has overflowed int32")
        return self.from_sizes(elements, [*map(estimate, value.shape)], value.dtype)

    def _check_rank(self, shape: Sequence[Size]) -> None:
        if len(shape) > MAX_RANK:
            raise self.unsupported(f"a tensor has rank {len(shape)}, and the limit is {MAX_RANK}")

    def _evaluated(self, node: Compute | Concat, dtype: DType, shape: Shape) -> Value | None:
        """The node's result, if ops may need to know it: a small tensor, indices, a mask or a fill.

        Folding anything else, which means weights, is left to a pass.
        """
        dims = [dim for dim in shape if isinstance(dim, int) and dim >= 0]
        if len(dims) < len(shape):
            return None
        if 0 in dims:
            stored = I64 if dtype == STRING else dtype
            if math.prod(filter(None, dims)) * stored.itemsize > np.iinfo(np.intp).max:
                raise self.error(f"a tensor of shape {dims} is empty, but its strides overflow")
            return self._constant(np.zeros(dims, stored), dtype)
        if isinstance(node, Compute) and all(value.data is not None for value in node.inputs):
            if not all(variable.is_axis for variable in node.body.variables):
                elements = size_tensors.as_sizes(shape, node.body)
                return None if elements is None else self.from_sizes(elements, dims, dtype)
        is_fill = isinstance(node, Compute) and node.body.op is Op.CONST
        if math.prod(dims) > MAX_ELEMENTS_TRACKED and dtype not in SIZE_TYPES and not is_fill:
            return None
        data = self._constants.result(node)
        return None if data is None else self._constant(data, dtype)

    def data(self, value: Value) -> Array | None:
        """The content of a value that depends only on constants, for an op that must look at it."""
        return self._constants.content(value)

    def _defined_by(self, node: Compute | Concat, dtype: DType, shape: Shape) -> Value:
        """Add a node that has no output yet, and give it one."""
        node.outputs = (self.value(dtype, shape),)
        self.add(node)
        self._constants.note(node)
        return node.output

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        """`axis` must be in [0, rank)."""
        first = parts[0]
        for part in parts[1:]:
            if part.rank != first.rank or part.dtype != first.dtype:
                raise self.error(f"cannot join {first.type_text} with {part.type_text}")
        kept = tuple(part for part in parts if part.shape[axis] != 0) or (first,)
        shape = [
            sizes.total(part.shape[axis] for part in kept)
            if dim == axis
            else self._common_dim(kept, axis, dim)
            for dim in range(first.rank)
        ]
        if len(kept) > 1:
            shape[axis] = _bounded(shape[axis])
        if len(kept) == 1:
            return self.compute(shape, lambda *index: kept[0][index])
        if (kept, axis) not in self._made:
            value = self._joined(kept, axis, shape)
            self._made[kept, axis] = self._with_twin(value, self._joined_twin(kept, axis, value))
        made: Value = self._made[kept, axis]
        return made

    def _common_dim(self, parts: Sequence[Value], axis: int, dim: int) -> Size:
        """An operand that adds nothing along `axis` need not fit, as an empty cache may not.

        Only an input or a loop's value is expected to be such a stand-in. Where there are others,
        they give the dim, which keeps it simple, and else the last of many does.
        """
        trusted = (
            part.shape[dim]
            for part in parts
            if part in self.producers or sizes.bounds(part.shape[axis])[0] > 0
        )
        known = [*(n for part in parts if isinstance(n := part.shape[dim], int)), *trusted]
        first, last = parts[0], parts[-1]
        either = sizes.choose(last.shape[axis] > 0, last.shape[dim], first.shape[dim])
        size = min(known, key=_complexity, default=either if len(parts) == 2 else last.shape[dim])
        text = f"operands have {{0}} and {{1}} on axis {dim}, where they must agree"
        for position, part in enumerate(parts):
            fits = sizes.equal(part.shape[dim], size) | sizes.is_zero(part.shape[axis])
            pair = (size, part.shape[dim]) if position else (part.shape[dim], size)
            self.require(fits, text, *pair)
        return size

    def _joined(self, parts: tuple[Value, ...], axis: int, shape: Sequence[Size]) -> Value:
        dtype, count, node = parts[0].dtype, sizes.product(shape), Concat(parts, axis)
        if (value := self._evaluated(node, dtype, tuple(shape))) is not None:
            return value
        if isinstance(count, int) and count <= MAX_ELEMENTS_TRACKED:
            if all(part.elements or part.data is not None for part in parts):
                pieces = [np.array(self.integers(p), object).reshape(p.shape) for p in parts]  # type: ignore[arg-type]
                joined = np.concatenate(pieces, axis)
                return self.from_sizes(list(joined.flat), joined.shape, dtype)
        value = self._defined_by(node, dtype, tuple(shape))
        if any(part in self._unwrapped for part in parts):
            self._note_unwrapped(value, concat_element(node, axes_of(shape)))
        return value

    def _joined_twin(self, parts: tuple[Value, ...], axis: int, value: Value) -> Value | None:
        if not any(part.unrounded for part in parts):
            return None
        if len(parts) == 2 and not all(part.unrounded for part in parts):
            # As an expression, so that a cache of halves is read where it lies, not widened whole.
            node = Concat(parts, axis, outputs=(value,))
            return self.compute(value.shape, lambda *i: concat_element(node, i).cast(F32))
        return self.concat([self.cast(part, F32) for part in parts], axis)

    @contextmanager
    def routine(
        self,
        outputs: Sequence[tuple[DType, Sequence[Size]]],
        over: Sequence[Size] = (),
        updates: Value | None = None,
    ) -> Iterator[RoutineBuilder]:
        """Define an op by loops. The body runs, perhaps in parallel, for each index in `over`.

        It may read its outputs back. With `updates`, the first output starts out equal to that.
        """
        values = tuple(self.value(dtype, shape) for dtype, shape in outputs)
        code = RoutineBuilder(values, axes_of(over))
        yield code
        axes = tuple(axis for axis in code.indices if isinstance(axis, Sym))
        node = Routine(axes, code.finish(), tuple(code.buffers), updates, outputs=values)
        if any(value.dtype in HALVES for value in (*node.inputs, *values)):
            self._add_unrounded(node)
        else:
            self.add(node)

    def _add_unrounded(self, node: Routine) -> None:
        """The routine writes twins in place of the half outputs that it would round."""
        for value in half_precision.rounded_outputs(node):
            self._with_twin(value, self.value(F32, value.shape))
        outputs = tuple(value.unrounded or value for value in node.outputs)
        updates = node.updates and self.cast(node.updates, outputs[0].dtype)
        body = map_terms(half_precision.storing_twins(node.body), half_precision.reading_twins)
        self.add(replace(node, body=body, updates=updates, outputs=outputs))
        for value in node.outputs:
            if value.unrounded:
                axes = axes_of(value.shape)
                self.add(Compute(axes, value.unrounded[axes].cast(value.dtype), outputs=(value,)))

    def external(
        self,
        name: str,
        arguments: Sequence[Value],
        outputs: Sequence[tuple[DType, Sequence[Size]]],
        pure: bool = True,
    ) -> tuple[Value, ...]:
        values = tuple(self.value(dtype, shape) for dtype, shape in outputs)
        self.add(External(name, tuple(arguments), pure, outputs=values))
        return values


def _is_known(value: Value) -> bool:
    return value.data is not None or value.elements is not None


def _complexity(size: Size) -> int:
    return size.depth if isinstance(size, Sym) else 0


def _bounded(length: Size) -> Size:
    """A sum of clamped sums becomes one atom. Each round of Slice and Concat would otherwise
    multiply the terms that every later proof goes through.
    """
    atoms = (atom for monomial in sizes.monomials_of(length) for atom in monomial)
    nested = sum(
        atom.op in (Op.MIN, Op.MAX, Op.SELECT) and atom.depth > _DEEPEST_CLAMP for atom in atoms
    )
    return sizes.maximum(sizes.opaque(length), 0) if nested > 1 else length
