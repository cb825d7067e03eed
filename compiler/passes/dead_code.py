"""Dead code elimination (DCE), at any level: marks what the results need, and sweeps the rest.

Writes to state and calls with effects stay, as do the checks of any block that runs. Control flow
goes value by value, so a loop's unused carried values and a function's unused results are removed.
In destination-passing form, a write is needed if its storage is.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, TypeVar

from pliant.compiler.ir.allocations import AllocState, InvokeExternal
from pliant.compiler.ir.graph import (
    Block,
    Branch,
    Call,
    External,
    Level,
    Loop,
    Module,
    Node,
    Require,
    Value,
)
from pliant.compiler.ir.liveness import storage_roots
from pliant.compiler.ir.state import CloseState
from pliant.compiler.options import Options
from pliant.compiler.passes.memory.bookkeeping import with_bookkeeping, without_bookkeeping
from pliant.kernels.ir.terms import free_variables

_T = TypeVar("_T")


def remove_dead_code(module: Module, options: Options) -> Module:
    """The tensors that `options.keep` names count as results."""
    is_manifest = module.level is Level.DESTINATION_PASSING
    bare = without_bookkeeping(module) if is_manifest else module
    needs = _Needs(bare)
    live = needs.closure(["main", *needs.slots("main"), *bare.values_labelled(options.keep)])
    if needs.removable <= live:
        return module
    sweep = _Sweep(live)
    functions = {n: sweep.function(n, b) for n, b in bare.functions.items() if n in live}
    swept = replace(bare, functions=functions)
    return with_bookkeeping(swept) if is_manifest else swept


class _Needs:
    """What each thing needs if it is live. A thing is a node, a value, a symbol, the name of a
    function, or a function's name with the position of a result or, after those, of a result size.
    """

    def __init__(self, module: Module) -> None:
        self.module, self.roots = module, storage_roots(module)
        self.effectful = _effectful_functions(module)
        self.edges: defaultdict[Any, list[Any]] = defaultdict(list)
        self.removable: set[Any] = set(module.functions)
        for name, block in module.functions.items():
            self.block(block, name)
            for slot, result in zip(self.slots(name), _results(block)):
                self.edges[slot] += _parts(result)
                self.removable.add(slot)

    def slots(self, function: str) -> list[tuple[str, int]]:
        count = len(_results(self.module.functions[function]))
        return [(function, position) for position in range(count)]

    def closure(self, needed: Iterable[Any]) -> set[Any]:
        live, pending = set(), list(needed)
        while pending:
            if (thing := pending.pop()) not in live:
                live.add(thing)
                pending += self.edges.get(thing, ())
                if isinstance(thing, Value) and thing.data is None:
                    layout = thing.layout
                    pending += (
                        thing.root,
                        *free_variables((thing.shape, layout.strides, layout.offset)),
                    )
        return live

    def block(self, block: Block, owner: Node | str) -> None:
        for node in block.nodes:
            self.removable.add(node)
            self.edges[node].append(owner)
            if isinstance(node, Require) or _has_effect(node, self.effectful):
                self.edges[owner].append(node)
            if isinstance(node, AllocState):
                self.edges[node].append(node.output)
            written = (self.roots.get(value, value) for value in node.destinations())
            for thing in (*_defined(node), *written):
                self.edges[thing].append(node)
            if isinstance(node, Branch | Loop | Call):
                self.removable.update(_defined(node))
                self.control(node)
            else:
                self.edges[node] += *node.inputs, *node.free_symbols
            for inner in node.blocks:
                self.block(inner, node)

    def control(self, node: Branch | Loop | Call) -> None:
        edges, defined = self.edges, _defined(node)
        if isinstance(node, Branch):
            edges[node] += _parts(node.condition)
            for thing, *results in zip(defined, *map(_results, node.blocks)):
                edges[thing] += _parts(*results)
        elif isinstance(node, Loop):
            body = node.body
            edges[node] += *_parts(node.condition, node.trips), body.symbols[0]
            firsts = (*node.initial, *node.initial_sizes)
            for thing, param, *given in zip(defined, _params(body), firsts, _results(body)):
                edges[thing].append(param)
                edges[param] += thing, *_parts(*given)
        else:
            edges[node] += node.function, *_parts(*node.arguments, *node.argument_sizes)
            slots = dict(zip(defined, self.slots(node.function)))
            for thing, slot in slots.items():
                edges[thing].append(slot)
            # Every call keeps a result that any call needs, and so also the sizes in its shape.
            for value in node.outputs:
                edges[slots[value]] += (slots[s] for s in free_variables(value.shape) if s in slots)


class _Sweep:
    def __init__(self, live: set[Any]) -> None:
        self.live = live

    def function(self, name: str, block: Block) -> Block:
        return self.block(block, self.wanted_results(name, len(_results(block))))

    def wanted_results(self, function: str, count: int) -> list[bool]:
        return [(function, position) in self.live for position in range(count)]

    def block(self, block: Block, wanted: Sequence[bool]) -> Block:
        nodes = tuple(self.node(node) for node in block.nodes if node in self.live)
        results, result_sizes = _kept(wanted, block.results, block.result_sizes)
        return replace(block, nodes=nodes, results=results, result_sizes=result_sizes)

    def node(self, node: Node) -> Node:
        if not isinstance(node, Branch | Loop | Call):
            return node
        wanted = [thing in self.live for thing in _defined(node)]
        if isinstance(node, Call):
            wanted = self.wanted_results(node.function, len(wanted))
        elif isinstance(node, Branch):
            given = tuple(value for value in node.then.params if value in self.live)
            node = node.with_blocks(
                [replace(self.block(b, wanted), params=given) for b in node.blocks]
            )
        else:
            params, symbols = _kept(wanted, node.body.params, node.body.symbols)
            body = replace(self.block(node.body, wanted), params=params, symbols=symbols)
            initial, initial_sizes = _kept(wanted, node.initial, node.initial_sizes)
            node = replace(node, initial=initial, initial_sizes=initial_sizes, body=body)
        outputs, symbols = _kept(wanted, node.outputs, node.symbols)
        return replace(node, outputs=outputs, symbols=symbols)


def _kept(
    wanted: Sequence[bool], values: Sequence[Value], sizes: Sequence[_T]
) -> tuple[tuple[Value, ...], tuple[_T, ...]]:
    """`wanted` has a flag for each value, and then one for each size."""
    return tuple(compress(values, wanted)), tuple(compress(sizes, wanted[len(values) :]))


def _defined(node: Node) -> tuple[Any, ...]:
    return (*node.outputs, *node.symbols)


def _params(block: Block) -> tuple[Any, ...]:
    return (*block.params, *block.symbols)


def _results(block: Block) -> tuple[Any, ...]:
    return (*block.results, *block.result_sizes)


def _parts(*items: Any) -> list[Any]:
    """The values among `items`, and the symbols in the sizes among them."""
    return [*(item for item in items if isinstance(item, Value)), *free_variables(items)]


def _has_effect(node: Node, effectful: set[str]) -> bool:
    if isinstance(node, External | InvokeExternal):
        return not node.pure
    if isinstance(node, CloseState | AllocState):
        return True
    if isinstance(node, Call):
        return node.function in effectful
    return any(_has_effect(inner, effectful) for block in node.blocks for inner in block.nodes)


def _effectful_functions(module: Module) -> set[str]:
    found: set[str] = set()
    while True:
        count = len(found)
        for name, block in module.functions.items():
            if any(_has_effect(node, found) for node in block.nodes):
                found.add(name)
        if len(found) == count:
            return found
