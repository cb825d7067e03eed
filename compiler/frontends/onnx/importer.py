"""Walks a model's nodes, and has each one add itself to the graph."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from pliant.compiler.frontends.onnx import calls, definitions, externals, legacy, ranks, schemas
from pliant.compiler.frontends.onnx.ops import registry
from pliant.compiler.frontends.onnx.source import (
    MAX_NESTING,
    Body,
    LocalFunction,
    Node,
    Reference,
    too_deep,
)
from pliant.compiler.frontends.onnx.ties import Path
from pliant.compiler.ir import flow
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.containers import Item, Unranked, describe
from pliant.compiler.ir.graph import Origin, Value
from pliant.kernels.base.errors import Error, InternalError, ModelError, UnsupportedError

# A loop's body is built more than once, and dynamic ranks and inlining multiply nodes too. So that
# a small file cannot cause endless work, the budget is _SPARE_NODES plus _GROWTH for each node.
_SPARE_NODES = 100_000
_GROWTH = 100
_MAX_DUPLICATIONS = 2
_LONGEST_WAIT = 4  # In nodes, for the ranks that follow from a Squeeze to agree.
_NODES_LISTED = 5
_FOR_ONE_MACHINE = ("com.microsoft.nchwc", "com.ms.internal.nhwc")


class NothingToLearn(Exception):
    """Ends an import that looks for ties, once it has found all that there could be."""


@dataclass(frozen=True)
class Scope:
    """The environment of a node. In an inlined function, `caller` is the model's calling node."""

    opsets: Mapping[str, int]
    path: Path
    items: ChainMap[str, Item | None] = field(default_factory=ChainMap)
    attributes: Mapping[str, Any] = field(default_factory=dict)
    caller: Origin | None = None
    is_standard: bool = False  # Within one of ONNX's own function bodies.
    calls: tuple[tuple[str, ...], ...] = ()  # The outputs of each call that it is inlined for.
    depth: int = 0
    duplications: int = 0  # How many branches on a tensor's rank enclose it.


@dataclass(frozen=True)
class _Subgraph:
    """Implements `ops.attributes.Subgraph`: a graph attribute, with the scope that it reads."""

    importer: Importer
    body: Body
    scope: Scope

    def __call__(self, *inputs: Item) -> list[Item]:
        if len(inputs) != len(self.body.inputs):
            wanted = len(self.body.inputs)
            raise self.importer.g.error(
                f"its subgraph takes {wanted} inputs, but gets {len(inputs)}"
            )
        path = self.scope.path.entered(self.importer.g, (self.body, self.scope.calls))
        return self.importer.run(self.body, inputs, replace(self.scope, path=path))

    def declared_rank(self, position: int) -> int:
        names = self.body.inputs
        declared = self.body.declared.get(names[position]) if position < len(names) else None
        return len(declared.shape or ()) if declared else 0


class Importer:
    def __init__(
        self,
        g: Graph,
        functions: Mapping[tuple[str, str], LocalFunction],
        user_code: externals.Externals,
        keeps_ranks: bool = False,
    ) -> None:
        """If it `keeps_ranks`, a Squeeze without axes never drops a dynamic dim."""
        self.g = g
        self.names: dict[str, Value] = {}
        self.lookups: list[tuple[Value, int]] = []  # Gather's indices, with their tables' lengths.
        # For each tensor of varying rank, the ranks that its readers accept.
        self.viable_ranks: dict[Unranked, set[int]] = {}
        self.unranked_names: set[str] = set()
        self._keeps_ranks = keeps_ranks
        self._functions = functions
        self._externals = user_code
        self._constants: dict[Body, dict[str, Value]] = {}
        self._budget = _SPARE_NODES

    def refuse_unknown_ops(self, main: Body, opsets: Mapping[str, int]) -> None:
        unknown: dict[str, list[str]] = {}
        bodies, seen = [(main, opsets)], set()
        for body, versions in bodies:
            for node in body.all_nodes():
                self._budget += _GROWTH
                key, opset = (node.domain, node.op_type), versions.get(node.domain, 1)
                if self._externals.handler_of(node) or key in seen:
                    continue
                if key in self._functions:
                    seen.add(key)
                    bodies.append(
                        (self._functions[key].body, {**opsets, **self._functions[key].opsets})
                    )
                elif node.domain in _FOR_ONE_MACHINE:
                    raise UnsupportedError(
                        f"{node.origin} is in {node.domain}, in which ONNX Runtime's optimiser lays"
                        " a model out for the one machine that it ran on",
                        "give the original file, or save it with ORT_ENABLE_EXTENDED as the"
                        " graph_optimization_level",
                    )
                elif not registry.find(*key, opset):
                    schema = schemas.find(*key, opset)
                    if not (schema and schema.has_function):
                        name = ".".join(filter(None, key))
                        note = f" at opset {opset}" * (key in registry.OPERATORS)
                        unknown.setdefault(name + note, []).append(node.name)
        if unknown:
            listed = "; ".join(f"{op} ({_node_list(nodes)})" for op, nodes in unknown.items())
            raise UnsupportedError(
                f"the model uses operators that are not supported: {listed}",
                "pliant.External hands an operator to code of your own",
            )

    def constants(self, body: Body) -> dict[str, Value]:
        if body not in self._constants:
            self._constants[body] = {n: self.g.constant(a) for n, a in body.constants.items()}
        return self._constants[body]

    def run(self, body: Body, inputs: Sequence[Item | None], outer: Scope) -> list[Item]:
        if outer.depth > MAX_NESTING:
            raise too_deep()
        scope = replace(outer, items=outer.items.new_child(), depth=outer.depth + 1)
        omitted = [None] * (len(body.inputs) - len(inputs))
        for name, item in (*self.constants(body).items(), *zip(body.inputs, [*inputs, *omitted])):
            self._bind(scope, name, item)
        origin = self.g.origin
        self._run_nodes(body, range(len(body.nodes)), scope)
        self.g.origin = origin
        # An error in an If's arm becomes a run-time failure, which must not hide an empty budget.
        self._spend(0)
        return self._results(scope, body.outputs)

    def _run_nodes(self, body: Body, span: range, scope: Scope) -> None:
        g, position = self.g, span.start
        while position < span.stop:
            node, first = body.nodes[position], len(g.nodes)
            g.origin = scope.caller or node.origin
            inputs = [self._item(scope, name) if name else None for name in node.inputs]
            unranked = [name for name, x in zip(node.inputs, inputs) if isinstance(x, Unranked)]
            apply = partial(self.apply, node, scope=scope)
            if not unranked or node.op_type == "Identity":
                results = ranks.by_length(g, apply, inputs, body.claimed_ranks(node))
            elif ranks.can_broadcast(node, inputs):
                results = [ranks.broadcast(g, apply, inputs)]
            else:
                position = self._run_by_rank(unranked[0], body, range(position, span.stop), scope)
                continue
            for name, result in zip(node.outputs, results):
                if self._keeps_ranks and isinstance(result, Unranked) and result.is_squeezed:
                    result = ranks.at_highest_rank(g, result)
                self._bind(scope, name, result)
                if isinstance(result, Value) and result.elements is None:
                    g.credit(result)
            scope.path.learn(g.nodes[first:])
            if scope.depth == 1 and scope.path.has_learnt_all:
                raise NothingToLearn
            position += 1

    def _run_by_rank(self, name: str, body: Body, span: range, scope: Scope) -> int:
        """Ranks are static, so nodes are built once for each rank that the tensor `name` may have.

        Duplicating all of `span` keeps the most knowledge of sizes, but the work multiplies with
        each such tensor. So after a few, the copies join as soon as the ranks of their results
        agree. A Squeeze for which they do not soon agree gets its highest rank alone.
        Returns the position of the first node after the join.
        """
        g, item = self.g, scope.items[name]
        assert isinstance(item, Unranked)
        viable = self.viable_ranks.setdefault(item, set())

        def build(part: range, live: list[str], tensor: Value) -> list[Item]:
            path = scope.path.entered(g, (body, span.start, name, tensor.rank))
            items, duplications = scope.items.new_child(), scope.duplications + 1
            inner = replace(scope, items=items, path=path, duplications=duplications)
            self._bind(inner, name, tensor)
            self._run_nodes(body, part, inner)
            viable.add(tensor.rank)
            return self._results(inner, live)

        length = len(span) if scope.duplications < _MAX_DUPLICATIONS else 1
        while True:
            is_late = scope.duplications >= _MAX_DUPLICATIONS and length > _LONGEST_WAIT
            if item.is_squeezed and (is_late or scope.duplications > _MAX_DUPLICATIONS):
                self._bind(scope, name, ranks.at_highest_rank(g, item))
                return span.start
            part = span[:length]
            made = (output for position in part for output in body.nodes[position].outputs)
            live = [output for output in made if body.last_read.get(output, 0) >= part.stop]
            with g.scope() as nodes:
                results = flow.by_rank(g, item, partial(build, part, live))
            read = {name for node in body.nodes[part.stop : span.stop] for name in node.reads}
            if not any(ranks.decides_rank(g, x) for n, x in zip(live, results) if n in read):
                break
            length += 1 + length // 4
        g.nodes += nodes
        for output, result in zip(live, results):
            self._bind(scope, output, result)
        return part.stop

    def _results(self, scope: Scope, names: Sequence[str]) -> list[Item]:
        # An output with no name is one that nothing reads, so anything may stand for it.
        items = [scope.items.get(name) if name else self.g.constant(0) for name in names]
        if None in items:
            raise ModelError(f"nothing defines the output {names[items.index(None)]!r}")
        return [item for item in items if item is not None]

    def _spend(self, nodes: int) -> None:
        self._budget -= nodes
        if self._budget < 0:
            raise self.g.unsupported("functions, loops or varying ranks expand into too many nodes")

    def _item(self, scope: Scope, name: str) -> Item | None:
        try:
            item = scope.items[name]
        except KeyError:
            raise self.g.error(f"nothing defines its input {name!r}") from None
        return scope.path.viewed(self.g, item) if isinstance(item, Value) else item

    def _bind(self, scope: Scope, name: str, item: Item | None) -> None:
        scope.items[name] = item
        if name and isinstance(item, Value) and scope.caller is None:
            self.names[name] = item
        elif isinstance(item, Unranked):
            self.unranked_names.add(name)

    def apply(self, node: Node, inputs: Sequence[Item | None], scope: Scope) -> Sequence[Item]:
        """Add one node to the graph. Returns at least as many results as the node names."""
        origin = self.g.origin
        try:
            return self._apply(node, inputs, scope)
        except (Error, InternalError, RecursionError, MemoryError):
            raise
        except Exception as error:
            raise InternalError(
                f"{origin}: {error!r} is a fault in Pliant, not in the model"
            ) from error

    def _apply(self, node: Node, inputs: Sequence[Item | None], scope: Scope) -> Sequence[Item]:
        self._spend(1)
        while inputs and inputs[-1] is None:
            inputs = inputs[:-1]
        node = _resolved(node, scope.attributes)
        external = None if scope.is_standard else self._externals.handler_of(node)
        results: Sequence[Item] = ()
        if external is None or external.shape_rule is None:
            results = self._expand(node, inputs, scope)
        if external is not None:
            named = results[: len(node.outputs)]
            results = externals.call(self.g, external, inputs, node.attributes, named)
        if any(node.outputs[len(results) :]):
            raise self.g.error(f"it names {len(node.outputs)} outputs, but gives {len(results)}")
        if node.op_type == "Gather" and external is None:
            self._note_lookup(node, *inputs)
        return results

    def _expand(self, node: Node, inputs: Sequence[Item | None], scope: Scope) -> list[Item]:
        g, key, opset = self.g, (node.domain, node.op_type), scope.opsets.get(node.domain, 1)
        if key in self._functions and not scope.is_standard:
            local = self._functions[key]
            if local.results is not None:
                return calls.call(g, node.op_type, local, inputs)
            return self._inline(local, node, inputs, scope, is_standard=False)
        operator, schema = registry.find(*key, opset), schemas.find(*key, opset)
        self._refuse_later_version(node.domain, opset, schema.since if operator and schema else 0)
        if operator:
            schema = schema or schemas.fallback(*key)
        if schema:
            schema.check(g, node, inputs, types=not scope.is_standard)
        elif others := [item for item in inputs if not isinstance(item, Value | None)]:
            raise g.error(f"it takes tensors, not {describe(others[0])}")
        if operator:
            node, inputs = legacy.upgraded(g, node, inputs, opset)
            attributes = {
                name: _Subgraph(self, value, scope) if isinstance(value, Body) else value
                for name, value in node.attributes.items()
            }
            context = {"opset": opset, "outputs": tuple(map(bool, node.outputs))}
            defaults = schema.defaults if schema else {}
            return definitions.apply(
                g, operator.define, inputs, attributes, defaults | context, schema
            )
        if not (schema and schema.has_function):
            if scope.is_standard:
                raise g.unsupported(
                    f"it is defined by way of {node.op_type}, which is not supported"
                )
            raise g.unsupported(
                "its outputs' types are not known", "give the External a shape rule"
            )
        for name in node.attributes.keys() - schema.attribute_types.keys():
            raise g.error(f"the op has no attribute {name!r}")
        function = schema.function(g, node, inputs, opset)
        if function is None:
            raise g.unsupported("ONNX defines no function body for these inputs and attributes")
        return self._inline(function, node, inputs, scope, is_standard=True)

    def _refuse_later_version(self, domain: str, opset: int, changed_in: int) -> None:
        """`changed_in` is the opset that gave a definition's op its present meaning."""
        name, hint = f" of {domain}" * bool(domain), "export the model for an older opset"
        implemented = registry.NEWEST_OPSETS.get(domain, changed_in)
        if changed_in > implemented:
            text = f"the op changed in opset {changed_in}{name}, and Pliant follows {implemented}"
            raise self.g.unsupported(text, hint)
        if opset > (known := schemas.newest_known(domain) or opset):
            text = f"the model uses opset {opset}{name}, and the newest known is {known}"
            raise self.g.unsupported(text, hint)

    def _inline(
        self,
        function: LocalFunction,
        node: Node,
        inputs: Sequence[Item | None],
        scope: Scope,
        is_standard: bool,
    ) -> list[Item]:
        body = function.body
        if len(inputs) > len(body.inputs):
            raise self.g.error(f"it has {len(inputs)} inputs, but takes {len(body.inputs)}")
        opsets, attributes = (
            {**scope.opsets, **function.opsets},
            function.defaults | node.attributes,
        )
        inner = replace(
            scope,
            opsets=opsets,
            items=ChainMap(),
            attributes=attributes,
            caller=self.g.origin,
            calls=(*scope.calls, node.outputs),
            is_standard=is_standard,
        )
        return self.run(body, inputs, inner)

    def _note_lookup(self, node: Node, *inputs: Item | None) -> None:
        if len(inputs) == 2 and isinstance(inputs[0], Value) and isinstance(inputs[1], Value):
            length = inputs[0].shape[node.attributes.get("axis", 0)]
            if isinstance(length, int):
                self.lookups.append((inputs[1], length))


def _resolved(node: Node, given: Mapping[str, Any]) -> Node:
    """Replace references by the caller's attributes, and drop those that it does not give."""
    if not any(isinstance(value, Reference) for value in node.attributes.values()):
        return node
    attributes = {
        name: given[value.name] if isinstance(value, Reference) else value
        for name, value in node.attributes.items()
        if not isinstance(value, Reference) or value.name in given
    }
    return replace(node, attributes=attributes)


def _node_list(nodes: Sequence[str]) -> str:
    more = f" and {len(nodes) - _NODES_LISTED} more" * (len(nodes) > _NODES_LISTED)
    return f"node{'s' * (len(nodes) > 1)} {', '.join(map(repr, nodes[:_NODES_LISTED]))}{more}"
