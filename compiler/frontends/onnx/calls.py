"""Functions that are called rather than inlined. Each dynamic dim is passed as a size."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from pliant.compiler.frontends.onnx.source import Declared, LocalFunction
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.containers import Item, describe
from pliant.compiler.ir.graph import Block, Call, Origin, Value
from pliant.kernels.base.dtypes import dtype_name
from pliant.kernels.ir.sizes import Size, Sym

# The size of each dim that is not fixed: by its name, or by its place if it has none.
Sizes = dict[object, Size]


def define(
    g: Graph, name: str, function: LocalFunction, build: Callable[[list[Value]], list[Item]]
) -> Block:
    with g.scope() as nodes:
        g.origin = Origin(name, "Function")
        known: Sizes = {}
        params, symbols = _new_values(g, "argument", _parameters(function), known)
        results = _checked_values(g, "result", function.results or (), build(params), known)
    result_sizes = tuple(known.values())[len(symbols) :]
    return Block(tuple(params), symbols, tuple(nodes), results, result_sizes)


def call(g: Graph, name: str, function: LocalFunction, inputs: Sequence[Item | None]) -> list[Item]:
    known: Sizes = {}
    arguments = _checked_values(g, "argument", _parameters(function), inputs, known)
    argument_sizes = tuple(known.values())
    outputs, symbols = _new_values(g, "result", function.results or (), known)
    g.add(Call(name, arguments, argument_sizes, outputs=tuple(outputs), symbols=symbols))
    return list(outputs)


def _parameters(function: LocalFunction) -> list[Declared]:
    return [function.body.declared[name] for name in function.body.inputs]


def _new_values(
    g: Graph, role: str, types: Sequence[Declared], known: Sizes
) -> tuple[list[Value], tuple[Sym, ...]]:
    """Values of these types, and a symbol for each dim that was not `known`."""
    values, symbols = [], []
    for position, declared in enumerate(types):
        shape: list[Size] = []
        for axis, dim in enumerate(declared.shape or ()):
            key = dim or (role, position, axis)
            if not isinstance(dim, int) and key not in known:
                symbols.append(g.symbol())
                known[key] = symbols[-1]
            shape.append(dim if isinstance(dim, int) else known[key])
        values.append(g.value(declared.dtype, shape))
    return values, tuple(symbols)


def _checked_values(
    g: Graph, role: str, types: Sequence[Declared], items: Sequence[Item | None], known: Sizes
) -> tuple[Value, ...]:
    """`items`, checked against their types. The sizes of their dynamic dims go into `known`."""
    if len(items) != len(types):
        raise g.error(f"it has {len(items)} {role}s, but {len(types)} are declared")
    values = []
    for position, (declared, item) in enumerate(zip(types, items)):
        dims = declared.shape or ()
        if not isinstance(item, Value) or (item.dtype, item.rank) != (declared.dtype, len(dims)):
            found = "missing" if item is None else describe(item)
            raise g.error(
                f"{role} {position} is {found}, not {dtype_name(declared.dtype)}{list(dims)}"
            )
        shape: list[Size] = []
        for axis, (dim, size) in enumerate(zip(dims, item.shape)):
            key = dim or (role, position, axis)
            shape.append(dim if isinstance(dim, int) else known.setdefault(key, size))
            g.same(size, shape[-1], f"{role} {position} has {{0}} on axis {axis}, not {{1}}")
        values.append(_with_shape(g, item, shape))
    return tuple(values)


def _with_shape(g: Graph, x: Value, shape: Sequence[Size]) -> Value:
    return g.compute(shape, lambda *i: x[i])
