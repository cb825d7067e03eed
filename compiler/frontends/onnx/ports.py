"""A model's inputs and outputs: the symbols for their dims, and the ports that users see."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import replace
from functools import partial
from typing import Any

from pliant.compiler.frontends.onnx.source import Body, Declared, Dims
from pliant.compiler.frontends.onnx.ties import Ties
from pliant.compiler.ir import containers, flow
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.containers import Item, Kind, OptionalItem
from pliant.compiler.ir.graph import Block, Compute, Value
from pliant.kernels.base.dtypes import BOOL, I64
from pliant.kernels.base.errors import Error
from pliant.kernels.ir import sizes
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size, Sym
from pliant.kernels.ir.terms import substitute
from pliant.vm.program.program import Port, TensorInfo

# Exporters write these for "unknown", so two dims that have one need not be equal.
_PLACEHOLDERS = {"", "none", "null", "?", "*", "_", "-1", "unk", "unknown", "dyn", "dynamic"}
_MAX_UNDECLARED_RANK = 5  # Of an input, or an item of one, whose type gives no rank.
_MAX_VIEWS_FOLLOWED = 16


class Signature:
    """The inputs' types, as the file and the option `shapes` of `pliant.compile` give them."""

    def __init__(self, main: Body, shapes: Mapping[str, Any] | None) -> None:
        self.declared = dict(main.declared)
        self.with_defaults = main.declared.keys() & main.defaults.keys()
        self.pins: dict[str, int | str] = {}
        self.trusted: set[str] = set()  # Names that the user has given, and so means.
        if not isinstance(shapes, Mapping | None):
            raise Error("`shapes` must be a dict, by the names of dims or of inputs")
        for name, given in (shapes or {}).items():
            if isinstance(given, Sequence) and not isinstance(given, str):
                self.reshape(name, given)
            else:
                self.pins[name] = _checked_dim(name, given)
        self.trusted.update(dim for dim in self.pins.values() if isinstance(dim, str))

    def reshape(self, name: str, given: Sequence[Any]) -> None:
        if name not in self.declared:
            known = ", ".join(map(repr, self.declared))
            raise Error(f"`shapes` names {name!r}, which is no input", f"the model takes {known}")
        shape = tuple(None if dim is None else _checked_dim(name, dim) for dim in given)
        old = self.declared[name].shape
        if old is not None and len(old) != len(shape):
            raise Error(f"`shapes` gives input {name!r} rank {len(shape)}, but it has {len(old)}")
        self.declared[name] = replace(self.declared[name], shape=shape)
        self.trusted.update(dim for dim in shape if isinstance(dim, str))


class Inputs:
    """Makes the params of the main function. Without `ties`, dims of one name share a symbol."""

    def __init__(
        self, g: Graph, signature: Signature, ties: Ties | None, constants: Mapping[str, Value]
    ) -> None:
        self._g, self._signature, self._ties = g, signature, ties
        self._path = (ties or Ties()).on_every_path()
        dims = (dim for d in signature.declared.values() for dim in d.shape or ())
        self._taken = {dim for dim in (*dims, *signature.trusted) if isinstance(dim, str)}
        self._used: dict[str, None] = {}
        self.names: dict[Sym, Sym] = {}  # What users see of each symbol that is not the first.
        self.params: list[Value] = []
        self.ports: list[Port] = []
        self.items = [
            self._item(name, declared, constants.get(name))
            for name, declared in signature.declared.items()
        ]
        for name in signature.pins.keys() - self._used.keys():
            known = ", ".join(map(repr, self._used)) or "none"
            raise Error(
                f"`shapes` names {name!r}, which is no dim of an input", f"they have {known}"
            )

    def _item(self, name: str, declared: Declared, default: Value | None) -> Item:
        g, shape = self._g, declared.shape
        carriers = [g.value(BOOL, ())] if declared.is_optional else []
        patterns: tuple[containers.Pattern, ...]
        if declared.is_sequence or shape is None:
            ranks = range(_MAX_UNDECLARED_RANK + 1) if shape is None else [len(shape)]
            # Each item's dims come from the table of shapes, not from the declaration.
            patterns = tuple((None,) * rank for rank in ranks)
            length = self._unnamed(f"{name}_length") if declared.is_sequence else 1
            carriers.append(g.value(declared.dtype, [self._unnamed(f"{name}_elements")]))
            carriers.append(g.value(I64, [length, max(ranks) + 1]))
        else:
            # An absent optional has 0 for each dynamic dim, so it shares none with another input.
            dims = [None if declared.is_optional and isinstance(d, str) else d for d in shape]
            extents = tuple(self._size(dim, name, axis) for axis, dim in enumerate(dims))
            patterns = (extents,)
            carriers.append(g.value(declared.dtype, extents))
        if declared.key_dtype is not None:
            carriers.append(g.value(declared.key_dtype, carriers[-1].shape))
        flags = declared.is_sequence, declared.is_optional
        kind = Kind(declared.dtype, patterns, *flags, declared.key_dtype)
        self.params += carriers
        self.ports.append(self._port(name, kind, carriers))
        item = containers.rebuild(g, kind, iter(carriers))
        if declared.is_sequence and shape is not None:
            containers.require_rank(g, carriers[-1], len(shape), f"input {name!r}")
        return _or_else(g, item, default) if name in self._signature.with_defaults else item

    def _port(self, name: str, kind: Kind, carriers: Sequence[Value]) -> Port:
        port = _port(name, kind, carriers, lambda dim, _: str(dim))
        if not self.names.keys().isdisjoint(shape := carriers[-1].shape):
            shown = (n if isinstance(n, int) else str(n) for n in substitute(shape, self.names))
            port = replace(port, declared=tuple(shown))
        return replace(port, has_default=name in self._signature.with_defaults)

    def _size(self, dim: int | str | None, input: str, axis: int) -> Size:
        if isinstance(dim, int):
            return dim
        if dim is None or _is_placeholder(dim):
            return self._unnamed(f"{input}_dim{axis}")
        is_first = dim not in self._used
        size = self._named(dim)
        if not self._ties or dim in self._signature.pins or dim in self._signature.trusted:
            return size
        assert isinstance(size, Sym)
        own = size if is_first else user_symbol(self._fresh(f"{dim}@{input}"))
        self._ties.names[own] = dim
        if (leader := self._path.leader(own)) is not size:
            self.names[leader] = size
        return leader

    def _named(self, dim: str) -> Size:
        self._used[dim] = None
        pinned = self._signature.pins.get(dim, dim)
        return pinned if isinstance(pinned, int) else user_symbol(pinned)

    def _unnamed(self, stem: str) -> Size:
        return self._named(self._fresh(stem))

    def _fresh(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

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


def with_open_defaults(main: Body, overridable: Set[str] | bool) -> Body:
    """With an optional input for each of the initializers that a run may replace."""
    if isinstance(overridable, bool):
        overridable = main.defaults.keys() if overridable else set()
    for name in sorted(overridable - main.defaults.keys()):
        raise Error(
            f"`overridable` names {name!r}, which is not both an initializer and an input",
            f"the model has {', '.join(map(repr, main.defaults)) or 'none'}",
        )
    opened = {
        name: replace(declared, is_optional=True)
        for name, declared in main.defaults.items()
        if name in overridable
    }
    return replace(main, inputs=(*main.inputs, *opened), declared=main.declared | opened)


def folded_inputs(main: Body) -> tuple[Port, ...]:
    def tensor(name: str, declared: Declared) -> TensorInfo:
        dims = enumerate(declared.shape or ())
        return TensorInfo(
            declared.dtype, tuple(f"{name}_dim{i}" if n is None else n for i, n in dims)
        )

    closed = (name for name in main.defaults if name not in main.declared)
    return tuple(Port(name, (tensor(name, main.defaults[name]),)) for name in closed)


def _or_else(g: Graph, given: Item, default: Value | None) -> Item:
    """There is no `default` if nothing reads it."""
    assert isinstance(given, OptionalItem)
    if (content := given.content) is None or default is None:
        return given
    return flow.branch(g, given.present, lambda: [content], lambda: [default])[0]


def _port(
    name: str, kind: Kind, carriers: Sequence[Value], label: Callable[[Sym, int], str]
) -> Port:
    tensors = tuple(TensorInfo(x.dtype, _labelled(x.shape, label)) for x in carriers)
    form = "sequence" if kind.is_sequence else "unranked" if kind.is_packed else "tensor"
    if kind.key_dtype is not None:
        form = "map" if carriers[0].rank == 1 else "maps"
    return Port(name, tensors, form, kind.is_optional)


def _labelled(shape: Sequence[Size], label: Callable[[Sym, int], str]) -> tuple[int | str, ...]:
    return tuple(dim if isinstance(dim, int) else label(dim, i) for i, dim in enumerate(shape))


def finish_main(
    g: Graph, inputs: Inputs, main: Body, items: Sequence[Item]
) -> tuple[Block, tuple[Port, ...]]:
    symbols = dict.fromkeys(dim for x in inputs.params for dim in x.shape if isinstance(dim, Sym))

    def label(claimed: Dims, dim: Sym, axis: int) -> str:
        """A formula of the inputs' dims says most. Failing that, the file's name for the dim."""
        is_clear = len({inputs.names.get(s, s) for s in dim.variables}) == len(dim.variables)
        name = claimed[axis] if claimed else None
        if not (is_clear and dim.variables <= symbols.keys()):
            if isinstance(name, str) and not _is_placeholder(name):
                return name
        return g.names.spelled(str(substitute(dim, inputs.names) if is_clear else dim))

    results: list[Value] = []
    ports = []
    for name, item in zip(main.outputs, items):
        kind = containers.kind_of(item)
        carriers = containers.flatten(g, item, kind)
        results += carriers
        highest = kind.patterns[-1] if kind.patterns else ()
        claimed = main.claimed.get(name, ())
        named = partial(label, claimed if len(claimed) == len(highest) else ())
        port = _port(name, kind, carriers, partial(label, ()) if kind.is_packed else named)
        if port.kind == "unranked":
            dims = (
                user_symbol(f"{name}_dim{i}") if n is None else n for i, n in enumerate(highest)
            )
            port = replace(port, declared=_labelled([*dims], named))
        ports.append(port)
    return Block(tuple(inputs.params), tuple(symbols), tuple(g.nodes), tuple(results)), tuple(ports)


def _is_placeholder(name: str) -> bool:
    return name.strip().lower() in _PLACEHOLDERS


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
