"""Constant folding: what depends only on weights is computed when the model is compiled."""

from __future__ import annotations

from dataclasses import replace

from pliant.compiler.ir.folding import folded
from pliant.compiler.ir.graph import Block, Compute, Concat, Module, Node, Value
from pliant.compiler.ir.substitution import with_values
from pliant.compiler.library.quantization import SMALLEST_WEIGHT
from pliant.compiler.options import Options
from pliant.kernels.base.dtypes import I32, NARROW_INTEGERS, DType
from pliant.kernels.ir.conversions import limits
from pliant.kernels.ir.quantized import Dequantized


def fold_constants(module: Module, options: Options, keeps_levels: bool = False) -> Module:
    """With `keeps_levels`, what dequantises a weight is left for the passes on quantised graphs."""
    may_widen = "widen_weights" not in options.disable
    constants: dict[Value, Value] = {}

    def fold(block: Block) -> Block:
        nodes = []
        for original in block.nodes:
            if original.blocks:
                original = original.with_blocks([fold(inner) for inner in original.blocks])
            node = with_values(original, constants)
            is_kept = keeps_levels and isinstance(node, Compute) and _dequantizes(node)
            if not is_kept and (constant := _constant(node, may_widen)) is not None:
                constants[node.output] = constant
            else:
                nodes.append(node)
        results = tuple(constants.get(value, value) for value in block.results)
        return (block if results == block.results else replace(block, results=results)).with_nodes(
            nodes
        )

    return replace(module, functions={name: fold(b) for name, b in module.functions.items()})


def _dequantizes(node: Compute) -> bool:
    return node.output.dtype != I32 and Dequantized.of(node.body) is not None


def _constant(node: Node, may_widen: bool) -> Value | None:
    operands = {value: value.data for value in node.inputs if value.data is not None}
    if not isinstance(node, Compute | Concat) or len(operands) < len(node.inputs):
        return None
    result, given = node.output, sum(_bits(a.size, a.dtype) for a in operands.values())
    if not isinstance(result.size, int):
        return None
    is_wider = result.size >= SMALLEST_WEIGHT and _bits(result.size, result.dtype) > given > 0
    data = None if is_wider and not may_widen else folded(node, operands)
    if data is None:
        return None
    return Value(result.name, result.dtype, result.shape, data, labels=result.labels)


def _bits(count: int, dtype: DType) -> int:
    return count * int(limits(dtype).bits if dtype in NARROW_INTEGERS else 8 * dtype.itemsize)
