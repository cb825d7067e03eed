"""Constant folding: what depends only on weights is computed when the model is compiled."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

from pliant.compiler.ir.folding import folded, is_cheap
from pliant.compiler.ir.graph import Block, Compute, Concat, Module, Node, Routine, Value
from pliant.compiler.ir.substitution import with_values
from pliant.compiler.library.quantization import SMALLEST_WEIGHT
from pliant.compiler.options import Options
from pliant.kernels.base.dtypes import I32, NARROW_INTEGERS, STRING, Array, DType
from pliant.kernels.ir.contraction import Contraction
from pliant.kernels.ir.conversions import limits
from pliant.kernels.ir.estimates import estimate
from pliant.kernels.ir.quantized import Dequantized

Run: TypeAlias = Callable[[Block], list[Array] | None]  # Gives its results, or None if it fails.


def fold_constants(
    module: Module, options: Options, keeps_levels: bool = False, run: Run | None = None
) -> Module:
    """With `keeps_levels`, what dequantises a weight is left for the passes on quantised graphs.

    An op that is written as loops has no formula to evaluate, so only `run` can fold it.
    """
    largest = max(
        (v.data.size for n in module.all_nodes() for v in n.inputs if v.data is not None), default=0
    )
    may_widen = "widen_weights" not in options.disable
    constants: dict[Value, Value] = {}

    def fold(block: Block) -> Block:
        nodes = []
        for original in block.nodes:
            if original.blocks:
                original = original.with_blocks([fold(inner) for inner in original.blocks])
            node = with_values(original, constants)
            is_kept = keeps_levels and isinstance(node, Compute) and _dequantizes(node)
            if not is_kept and (constant := _constant(node, may_widen, largest)) is not None:
                constants[node.output] = constant
            elif run and options.folds_routines and (arrays := _routine_results(node, run)):
                constants.update(zip(node.outputs, map(_holding, node.outputs, arrays)))
            else:
                nodes.append(node)
        results = tuple(constants.get(value, value) for value in block.results)
        return (block if results == block.results else replace(block, results=results)).with_nodes(
            nodes
        )

    return replace(module, functions={name: fold(b) for name, b in module.functions.items()})


def _dequantizes(node: Compute) -> bool:
    return node.output.dtype != I32 and Dequantized.of(node.body) is not None


def _constant(node: Node, may_widen: bool, largest: int) -> Value | None:
    """A product may grow to the size of the `largest` weights, as a LoRA's two factors do."""
    operands = {value: value.data for value in node.inputs if value.data is not None}
    if not isinstance(node, Compute | Concat) or len(operands) < len(node.inputs):
        return None
    result, given = node.output, sum(_bits(a.size, a.dtype) for a in operands.values())
    if not isinstance(result.size, int):
        return None
    is_wider = result.size >= SMALLEST_WEIGHT and _bits(result.size, result.dtype) > given > 0
    allowance = largest if isinstance(node, Compute) and Contraction.of(node.body) else 0
    data = None if is_wider and not may_widen else folded(node, operands, allowance)
    return None if data is None else _holding(result, data)


def _routine_results(node: Node, run: Run) -> list[Array] | None:
    if not isinstance(node, Routine) or not node.inputs or node.free_symbols:
        return None
    if any(value.data is None for value in node.inputs):
        return None
    written = (*node.outputs, *node.scratch)
    if any(tensor.dtype == STRING for tensor in (*node.inputs, *written)):
        return None
    work, given = (sum(estimate(tensor.size) for tensor in some) for some in (written, node.inputs))
    return run(Block((), (), (node,), node.outputs)) if is_cheap(work, given) else None


def _holding(result: Value, data: Array) -> Value:
    return Value(result.name, result.dtype, result.shape, data, labels=result.labels)


def _bits(count: int, dtype: DType) -> int:
    return count * int(limits(dtype).bits if dtype in NARROW_INTEGERS else 8 * dtype.itemsize)
