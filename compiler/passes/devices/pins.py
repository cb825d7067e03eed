"""Keeps the nodes that the user pins to the host out of the others' kernels."""

from __future__ import annotations

from dataclasses import replace

from pliant.compiler.ir.graph import Block, Compute, Concat, Module, Node, Routine, Value
from pliant.compiler.ir.lowered import Fence
from pliant.compiler.options import Options
from pliant.kernels.base.errors import Error


def check_pins(module: Module, options: Options) -> None:
    """Takes the module as it was imported, so that a pin stays valid whatever the passes remove."""
    origins = {origin for node in module.all_nodes() for origin in node.origins}
    known = {name for origin in origins for name in (origin.name, origin.op_type)}
    for name in sorted(options.pin.keys() - known):
        raise Error(f"`pin` names {name!r}, but no node that runs has that name or op type")


def fence_pins(module: Module, options: Options) -> Module:
    def fenced(block: Block) -> Block:
        sides: dict[Value, set[bool]] = {}
        for node in block.nodes:
            if isinstance(node, Compute | Concat | Routine):
                for value in (*node.inputs, *node.outputs):
                    sides.setdefault(value, set()).add("cpu" in pins_of(node, options))
        nodes: list[Node] = []
        for node in block.nodes:
            border = tuple(value for value in node.outputs if len(sides.get(value, ())) > 1)
            nodes += [node, Fence(border)] if border else [node]
        return replace(block, nodes=tuple(nodes))

    return module.transformed(fenced) if options.pin else module


def pins_of(node: Node, options: Options) -> set[str | None]:
    return {options.pin.get(o.name) or options.pin.get(o.op_type) for o in node.origins}
