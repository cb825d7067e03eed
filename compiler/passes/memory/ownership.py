"""Makes ownership static: whatever takes over a value's storage gets a value that dies there.

A block's results, a loop's first values and the operand of an in-place update are taken over. One
that is borrowed, shared or still needed is copied first. No reference is ever counted at run time.
"""

from __future__ import annotations

from dataclasses import replace

from pliant.compiler.ir.builder import axes_of
from pliant.compiler.ir.graph import Block, Branch, Call, Loop, Module, Node, Routine, Value
from pliant.compiler.ir.lowered import Fused, Layouts
from pliant.kernels.ir.expr import load, loads
from pliant.kernels.ir.kernel import Stage
from pliant.kernels.ir.loops import Store
from pliant.kernels.ir.sizes import Sym


def settle_ownership(module: Module, layouts: Layouts) -> Module:
    functions = {
        name: _Owner(block, layouts, owns_params=False).run(is_main=name == "main")
        for name, block in module.functions.items()
    }
    return replace(module, functions=functions)


def copy_of(value: Value, reason: str, reader: Node | None = None) -> Fused:
    copy, axes = Value(f"{value.name}.copy", value.dtype, value.shape), axes_of(value.shape)
    store = Store((load(copy, axes),), (value[axes] if value.elements else load(value, axes),))
    stage = Stage(tuple(axis for axis in axes if isinstance(axis, Sym)), store)
    origins = reader.origins if reader else ()
    return Fused((), (stage,), notes=(f"copies, since {reason}",), outputs=(copy,), origins=origins)


class _Owner:
    def __init__(self, block: Block, layouts: Layouts, owns_params: bool) -> None:
        self.block, self.layouts = block, layouts
        self.owned = set(block.params if owns_params else ())
        self.in_arena = set(self.owned)  # Storage that cannot be handed to the caller of `run`.
        self.nodes: list[Node] = []
        self.last_use = {
            layouts.root(value): position
            for position, values in enumerate([*(n.inputs for n in block.nodes), block.results])
            for value in values
        }

    def run(self, is_main: bool = False) -> Block:
        for position, node in enumerate(self.block.nodes):
            node = self.settled(node, position)
            self.nodes.append(node)
            self.owned.update(value for value in node.outputs if self.layouts.root(value) is value)
            if isinstance(node, Branch | Loop | Call):
                self.in_arena.update(node.outputs)
            elif isinstance(node, Routine) and node.updates in self.in_arena:
                self.in_arena.add(node.outputs[0])
        results = []
        for value in self.block.results:
            free = self.is_free(value, len(self.block.nodes))
            if is_main and (value in self.in_arena or self.layouts.root(value) is not value):
                free = False
            results.append(self.taken(value, free, "a result needs storage of its own", None))
        return replace(self.block, nodes=tuple(self.nodes), results=tuple(results))

    def is_free(self, value: Value, position: int) -> bool:
        placement = self.layouts.placement(value)
        dies = self.last_use[placement.root] == position
        return dies and placement.root in self.owned and placement.offset == 0

    def taken(self, value: Value, free: bool, reason: str, reader: Node | None) -> Value:
        if free:
            self.owned.remove(self.layouts.root(value))
            return value
        self.nodes.append(copy_of(value, reason, reader))
        self.layouts.devices[self.nodes[-1].output] = self.layouts.device(value)
        return self.nodes[-1].output

    def settled(self, node: Node, position: int) -> Node:
        root = self.layouts.root
        if isinstance(node, Routine) and (old := node.updates) is not None:
            read = {root(e.tensor) for e in loads(node.terms()) if isinstance(e.tensor, Value)}
            free = self.is_free(old, position) and root(old) is old and old not in read
            return replace(
                node, updates=self.taken(old, free, "the old value is still needed", node)
            )
        if isinstance(node, Loop):
            read = set(map(root, node.body.captured))
            reason = "the loop must own the values that it carries"
            initial = tuple(
                self.taken(v, self.is_free(v, position) and root(v) not in read, reason, node)
                for v in node.initial
            )
            return replace(node, initial=initial, body=_Owner(node.body, self.layouts, True).run())
        if isinstance(node, Branch):
            dying = (v for v in map(root, node.inputs) if self.is_free(v, position))
            given = tuple(dict.fromkeys(dying))
            self.owned.difference_update(given)
            arms = (replace(arm, params=given) for arm in node.blocks)
            return node.with_blocks([_Owner(arm, self.layouts, True).run() for arm in arms])
        return node
