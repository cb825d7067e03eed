"""Removes what no result needs. Checks stay, and so do calls that may have effects."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from pliant.compiler.ir.graph import Block, Branch, Call, External, Module, Node, Require, Value
from pliant.kernels.ir.terms import free_variables


def remove_dead_code(module: Module, keep: Iterable[str] = ()) -> Module:
    """The tensors that `keep` names count as results."""
    effectful, wanted = _effectful_functions(module), module.values_named(keep)
    swept = {name: _sweep(block, effectful, wanted) for name, block in module.functions.items()}
    module = replace(module, functions=swept)
    reached = ["main"]
    for name in reached:
        called = (n.function for n in module.functions[name].all_nodes() if isinstance(n, Call))
        reached += [function for function in dict.fromkeys(called) if function not in reached]
    return replace(module, functions={name: module.functions[name] for name in reached})


def _has_effect(node: Node, effectful: set[str]) -> bool:
    if isinstance(node, External):
        return not node.pure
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


def _sweep(block: Block, effectful: set[str], wanted: set[Value]) -> Block:
    shapes = tuple(value.shape for value in block.results)
    live: set[Any] = {*wanted, *block.results, *free_variables((block.result_sizes, shapes))}
    kept = []
    for node in reversed(block.nodes):
        needed = isinstance(node, Require) or not live.isdisjoint((*node.outputs, *node.symbols))
        if needed or _has_effect(node, effectful):
            if isinstance(node, Branch):
                node = _without_dead_outputs(node, live)
            node = node.with_blocks([_sweep(inner, effectful, wanted) for inner in node.blocks])
            live.update(node.inputs, node.free_symbols)
            kept.append(node)
    return replace(block, nodes=tuple(reversed(kept)))


def _without_dead_outputs(node: Branch, live: set[Any]) -> Node:
    def wanted(values: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(value for value, output in zip(values, node.outputs) if output in live)

    arms = [replace(arm, results=wanted(arm.results)) for arm in node.blocks]
    return replace(node, outputs=wanted(node.outputs)).with_blocks(arms)
