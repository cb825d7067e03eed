"""A model's inputs and outputs: the symbols for their dims, and the ports that users see."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from pliant.compiler.frontends.onnx.source import Declared
from pliant.compiler.ir import containers
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.containers import Item, Kind
from pliant.compiler.ir.graph import Block, Compute, Value
from pliant.kernels.base.dtypes import BOOL, I64
from pliant.kernels.base.errors import Error, ModelError
from pliant.kernels.ir import sizes
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size, Sym
from pliant.vm.program.program import Port, TensorInfo

# Exporters write these for "unknown", so two dims that have one need not be equal.
_PLACEHOLDERS = {"", "none", "null", "?", "*", "_", "-1", "unk", "unknown", "dyn", "dynamic"}
_MAX_ITEM_RANK = 5  # In a sequence whose type gives no rank.
_MAX_VIEWS_FOLLOWED = 16


class Inputs:
    """Makes the params of the main function. `shapes` is the option of `pliant.compile`."""

    def __init__(
        self, g: Graph, declared: Mapping[str, Declared], shapes: Mapping[str, Any] | None
    ) -> None:
        self._g = g
        self._pins: dict[str, int | str] = {}
        self._declared = dict(declared)
        if not isinstance(shapes, Mapping | None):
            raise Error("`shapes` must be a dict, by the names of dims or of inputs")
        for name, given in (shapes or {}).items():
            if isinstance(given, Sequence) and not isinstance(given, str):
                self._reshape(name, given)
            else:
                self._pins[name] = _checked_dim(name, given)
        dims = (dim for d in self._declared.values() for dim in d.shape or ())
        self._names = {dim for dim in (*dims, *self._pins.values()) if isinstance(dim, str)}
        self._used: dict[str, None] = {}
        self.params: list[Value] = []
        self.ports: list[Port] = []
        self.items = [self._item(name, declared) for name, declared in self._declared.items()]
        for name in self._pins.keys() - self._used.keys():
            known = ", ".join(map(repr, self._used)) or "none"
            raise Error(
                f"`shapes` names {name!r}, which is no dim of an input", f"they have {known}"
            )

    def _reshape(self, name: str, given: Sequence[Any]) -> None:
        if name not in self._declared:
            known = ", ".join(map(repr, self._declared))
            raise Error(f"`shapes` names {name!r}, which is no input", f"the model takes {known}")
        shape = tuple(None if dim is None else _checked_dim(name, dim) for dim in given)
        old = self._declared[name].shape
        if old is not None and len(old) != len(shape):
            raise Error(f"`shapes` gives input {name!r} rank {len(shape)}, but it has {len(old)}")
        self._declared[name] = replace(self._declared[name], shape=shape)

    def _item(self, name: str, declared: Declared) -> Item:
        g, shape = self._g, declared.shape
        carriers = [g.value(BOOL, ())] if declared.is_optional else []
        patterns: tuple[containers.Pattern, ...]
        if declared.is_sequence:
            ranks = range(_MAX_ITEM_RANK + 1) if shape is None else [len(shape)]
            # Each item's dims come from the sequence's table of shapes, not from the declaration.
            patterns = tuple((None,) * rank for rank in ranks)
            carriers.append(g.value(declared.dtype, [self._size(None, f"{name}_elements")]))
            carriers.append(g.value(I64, [self._size(None, f"{name}_length"), max(ranks) + 1]))
        elif shape is None:
            raise ModelError(
                f"the model does not say what rank input {name!r} has",
                f"give it, as in shapes={{{name!r}: ['batch', 3]}}",
            )
        else:
            # An absent optional has 0 for each dynamic dim, so it shares none with another input.
            dims = [None if declared.is_optional and isinstance(d, str) else d for d in shape]
            patterns = (tuple(self._size(d, f"{name}_dim{i}") for i, d in enumerate(dims)),)
            carriers.append(g.value(declared.dtype, patterns[0]))  # type: ignore[arg-type]
        kind = Kind(declared.dtype, patterns, declared.is_sequence, declared.is_optional)
        self.params += carriers
        self.ports.append(port(name, kind, carriers))
        item = containers.rebuild(g, kind, iter(carriers))
        if declared.is_sequence and shape is not None:
            containers.require_rank(g, carriers[-1], len(shape), f"input {name!r}")
        return item

    def _size(self, dim: int | str | None, fallback: str) -> Size:
        if isinstance(dim, int):
            return dim
        if dim is None or dim.strip().lower() in _PLACEHOLDERS:
            dim = fallback
            while dim in self._names:
                dim += "_"
            self._names.add(dim)
        self._used[dim] = None
        pinned = self._pins.get(dim, dim)
        return pinned if isinstance(pinned, int) else user_symbol(pinned)

    def limited_ports(self, lookups: Sequence[tuple[Value, int]]) -> tuple[Port, ...]:
        """The ports, with `index_limit` set on each input that is the indices of a lookup."""
        limits: dict[Value, int] = {}
        for indices, length in lookups:
            source = _viewed(self._g, indices)
            limits[source] = min(length, limits.get(source, length))
        return tuple(
            replace(port, index_limit=limits.get(item)) if isinstance(item, Value) else port
            for port, item in zip(self.ports, self.items)
        )


def user_symbol(name: str) -> Sym:
    """The compiler's own symbols start with "%", so a name that does gets a quote in front."""
    return sizes.symbol("'" + name if name.startswith(("%", "'")) else name)


def port(name: str, kind: Kind, carriers: Sequence[Value]) -> Port:
    tensors = tuple(
        TensorInfo(x.dtype, tuple(dim if isinstance(dim, int) else str(dim) for dim in x.shape))
        for x in carriers
    )
    form = "sequence" if kind.is_sequence else "unranked" if kind.is_packed else "tensor"
    return Port(name, tensors, form, kind.is_optional)


def finish_main(
    g: Graph, params: Sequence[Value], outputs: Sequence[tuple[str, Item]]
) -> tuple[Block, tuple[Port, ...]]:
    results: list[Value] = []
    ports = []
    for name, item in outputs:
        kind = containers.kind_of(item)
        carriers = containers.flatten(g, item, kind)
        results += carriers
        ports.append(port(name, kind, carriers))
    symbols = dict.fromkeys(dim for x in params for dim in x.shape if isinstance(dim, Sym))
    return Block(tuple(params), tuple(symbols), tuple(g.nodes), tuple(results)), tuple(ports)


def _viewed(g: Graph, value: Value) -> Value:
    """The tensor whose elements these are, through views and casts."""
    for _ in range(_MAX_VIEWS_FOLLOWED):
        node = g.producers.get(value)
        if not isinstance(node, Compute):
            break
        element = node.body.source if node.body.op is Op.CAST else node.body
        if element.op is not Op.LOAD:
            break
        value = element.tensor
    return value


def _checked_dim(name: str, dim: object) -> int | str:
    if isinstance(dim, str):
        return dim
    if isinstance(dim, numbers.Integral) and 0 <= int(dim) < 1 << 63:
        return int(dim)
    raise Error(f"`shapes` gives {name!r} the size {dim!r}", "use a name, or an int from 0 up")
