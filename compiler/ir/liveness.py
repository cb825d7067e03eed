"""Liveness analysis in destination-passing form: which storage each block owns, and until when."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from pliant.compiler.ir.allocations import AllocOutput, AllocStorage, AllocTensor, Suballocate
from pliant.compiler.ir.graph import Block, Branch, Call, Loop, Module, Node, Value


@dataclass
class LiveRange:
    """From node `first` to node `last` of a block. A param starts at -1.

    Storage that is `handed_on` becomes another block's or the caller's there, and is not killed.
    """

    first: int
    last: int
    handed_on: bool = False


def bases_of(module: Module) -> dict[Value, Value]:
    """For each value that lies within another, that other one."""
    nodes = (node for node in module.all_nodes() if isinstance(node, AllocTensor | Suballocate))
    return {node.output: node.base for node in nodes}


def storage_roots(module: Module) -> dict[Value, Value]:
    """For each value that lies within another, the outermost."""
    roots: dict[Value, Value] = {}
    for value, base in bases_of(module).items():
        roots[value] = roots.get(base, base)
    return roots


def is_control(node: Node) -> bool:
    return isinstance(node, Branch | Loop | Call)


def handed_over(node: Node) -> tuple[Value, ...]:
    """The values whose storage a node takes over. A call only borrows its arguments."""
    return node.operands() if isinstance(node, Branch | Loop) else ()


def live_ranges(
    block: Block, roots: Mapping[Value, Value], owns_params: bool
) -> dict[Value, LiveRange]:
    """By the root of each storage that the block owns. `roots` is from `storage_roots`."""
    ranges = {roots.get(param, param): LiveRange(-1, -1) for param in block.params if owns_params}

    def used(values: tuple[Value, ...], position: int, handed_on: bool = False) -> None:
        for value in values:
            if live := ranges.get(roots.get(value, value)):
                live.last, live.handed_on = position, handed_on

    for position, node in enumerate(block.nodes):
        used(node.inputs, position)
        used(handed_over(node), position, handed_on=True)
        if isinstance(node, AllocStorage | AllocOutput) or is_control(node):
            ranges.update({value: LiveRange(position, position) for value in node.outputs})
    used(block.results, len(block.nodes), handed_on=True)
    return ranges
