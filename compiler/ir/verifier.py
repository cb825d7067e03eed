"""Checks the rules that every stage of a module keeps. A failure is a fault in the compiler."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable
from typing import Any

from pliant.compiler.ir.graph import Block, Branch, Call, Compute, Loop, Module, Node, Value
from pliant.kernels.ir.terms import free_variables


class InvalidModuleError(AssertionError):
    pass


def verify(module: Module) -> None:
    for block in module.functions.values():
        _verify_block(block, ChainMap(), module)


def _verify_block(block: Block, outer: ChainMap[Any, None], module: Module) -> None:
    defined = outer.new_child(dict.fromkeys((*block.params, *block.symbols)))

    def check_defined(items: Iterable[Any], where: object) -> None:
        for item in items:
            if item not in defined and not (isinstance(item, Value) and item.data is not None):
                raise InvalidModuleError(f"{item} is used before it is defined, by {where}")

    for node in block.nodes:
        check_defined((*node.inputs, *node.free_symbols), node.origins)
        for inner in node.blocks:
            _verify_block(inner, defined, module)
        _verify_types(node, module)
        for item in (*node.outputs, *node.symbols):
            if item in defined:
                raise InvalidModuleError(f"{item} is defined twice, by {node.origins}")
            defined[item] = None
    check_defined((*block.results, *free_variables(block.result_sizes)), "a block's results")


def _verify_types(node: Node, module: Module) -> None:
    def check_match(a: Iterable[Value], b: Iterable[Value]) -> None:
        if [(v.dtype, v.rank) for v in a] != [(v.dtype, v.rank) for v in b]:
            raise InvalidModuleError(f"types differ across the border of {node.origins}")

    if isinstance(node, Compute) and node.body.dtype != node.output.dtype:
        raise InvalidModuleError(f"the body of {node.origins} has another type than its output")
    if isinstance(node, Branch | Loop | Call):
        for block in (module.functions[node.function],) if isinstance(node, Call) else node.blocks:
            check_match(node.operands(), block.params)
            check_match(block.results, node.outputs)
            if len(block.result_sizes) != len(node.symbols):
                raise InvalidModuleError(f"sizes differ across the border of {node.origins}")
