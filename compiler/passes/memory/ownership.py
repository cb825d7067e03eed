"""Makes ownership static: whatever takes over a value's storage gets a value that dies there.

A block's results, a loop's first values and the operand of an in-place update are taken over. One
that is borrowed, shared or still needed is copied first. No reference is ever counted at run time.
"""

from __future__ import annotations

from dataclasses import replace

from pliant.compiler.ir.graph import Block, Branch, Call, Loop, Module, Node, Value
from pliant.compiler.ir.lowered import Launch
from pliant.compiler.ir.state import CloseState
from pliant.compiler.options import Options
from pliant.compiler.passes.fusion.lower import copy_of


def settle_ownership(module: Module, options: Options) -> Module:
    functions = {
        name: _Owner(block, options, owns_params=False).run(is_main=name == "main")
        for name, block in module.functions.items()
    }
    return replace(module, functions=functions)


class _Owner:
    def __init__(self, block: Block, options: Options, owns_params: bool) -> None:
        self.block, self.options = block, options
        self.owned = set(block.params if owns_params else ())
        self.in_arena = set(self.owned)  # Storage that cannot be handed to the caller of `run`.
        self.nodes: list[Node] = []
        self.last_use = {
            value.root: position
            for position, values in enumerate([*(n.inputs for n in block.nodes), block.results])
            for value in values
        }

    def run(self, is_main: bool = False) -> Block:
        for position, node in enumerate(self.block.nodes):
            node = self.settled(node, position)
            self.nodes.append(node)
            self.owned.update(value for value in node.outputs if value.root is value)
            if isinstance(node, CloseState):
                self.owned.difference_update(node.values)
            elif isinstance(node, Branch | Loop | Call):
                self.in_arena.update(node.outputs)
            elif isinstance(node, Launch) and node.updates in self.in_arena:
                self.in_arena.add(node.outputs[0])
        results = []
        for value in self.block.results:
            free = self.is_free(value, len(self.block.nodes))
            if is_main and (value in self.in_arena or value.root is not value):
                free = False
            results.append(self.taken(value, free, "a result needs storage of its own", None))
        return replace(self.block, nodes=tuple(self.nodes), results=tuple(results))

    def is_free(self, value: Value, position: int) -> bool:
        dies = self.last_use[value.root] == position
        return dies and value.root in self.owned and value.layout.offset == 0

    def taken(self, value: Value, free: bool, reason: str, reader: Node | None) -> Value:
        if free:
            self.owned.remove(value.root)
            return value
        self.nodes.append(copy_of(value, value.device, reason, self.options, reader))
        return self.nodes[-1].output

    def settled(self, node: Node, position: int) -> Node:
        if isinstance(node, Launch) and (old := node.updates) is not None:
            is_read = any(value.root is old for value in node.arguments)
            free = self.is_free(old, position) and old.root is old and not is_read
            return replace(
                node, updates=self.taken(old, free, "the old value is still needed", node)
            )
        if isinstance(node, Loop):
            read = {value.root for value in node.body.captured}
            reason = "the loop must own the values that it carries"
            initial = tuple(
                self.taken(v, self.is_free(v, position) and v.root not in read, reason, node)
                for v in node.initial
            )
            return replace(node, initial=initial, body=_Owner(node.body, self.options, True).run())
        if isinstance(node, Branch):
            roots = dict.fromkeys(value.root for value in node.inputs)
            given = tuple(root for root in roots if self.is_free(root, position))
            self.owned.difference_update(given)
            arms = (replace(arm, params=given) for arm in node.blocks)
            return node.with_blocks([_Owner(arm, self.options, True).run() for arm in arms])
        return node
