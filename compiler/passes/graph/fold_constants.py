"""Constant folding: what depends only on weights is computed when the model is compiled."""

from __future__ import annotations

from dataclasses import replace

from pliant.compiler.ir.folding import folded
from pliant.compiler.ir.graph import Block, Compute, Concat, Module, Node, Value
from pliant.compiler.ir.substitution import with_values
from pliant.compiler.library.quantization import SMALLEST_WEIGHT
from pliant.compiler.options import Options


def fold_constants(module: Module, options: Options) -> Module:
    may_widen = "widen_weights" not in options.disable
    constants: dict[Value, Value] = {}

    def fold(block: Block) -> Block:
        nodes = []
        for original in block.nodes:
            if original.blocks:
                original = original.with_blocks([fold(inner) for inner in original.blocks])
            node = with_values(original, constants)
            if (constant := _constant(node, may_widen)) is not None:
                constants[node.output] = constant
            else:
                nodes.append(node)
        results = tuple(constants.get(value, value) for value in block.results)
        return (block if results == block.results else replace(block, results=results)).with_nodes(
            nodes
        )

    return replace(module, functions={name: fold(b) for name, b in module.functions.items()})


def _constant(node: Node, may_widen: bool) -> Value | None:
    operands = {value: value.data for value in node.inputs if value.data is not None}
    if not isinstance(node, Compute | Concat) or len(operands) < len(node.inputs):
        return None
    result, given = node.output, sum(array.nbytes for array in operands.values())
    if not isinstance(result.size, int):
        return None
    is_wider = result.size >= SMALLEST_WEIGHT and result.size * result.dtype.itemsize > given > 0
    data = None if is_wider and not may_widen else folded(node, operands)
    if data is None:
        return None
    return Value(result.name, result.dtype, result.shape, data, labels=result.labels)
