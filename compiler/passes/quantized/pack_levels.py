"""Puts several levels of under 8 bits into each byte of a constant that no tile will pack."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from pliant.compiler.ir.graph import Compute, Module
from pliant.compiler.library.quantization import SMALLEST_WEIGHT
from pliant.compiler.options import Options
from pliant.compiler.passes.fusion.contractions import quantized_weights
from pliant.compiler.passes.quantized.rewriting import Rewriter
from pliant.kernels.base.dtypes import I32, NARROW_INTEGERS, U8, Array
from pliant.kernels.ir.conversions import limits
from pliant.kernels.ir.expr import Expr, replace_loads, scalar


def pack_levels(module: Module, options: Options) -> Module:
    g = Rewriter("p")

    def rewritten(node: Compute) -> Compute:
        if not any(value.dtype in NARROW_INTEGERS for value in node.inputs):
            return node
        if options.target.device is None and quantized_weights(node):
            return node
        return replace(node, body=replace_loads(node.body, partial(_from_bytes, g)))

    return g.rewrite(module, rewritten)


def _from_bytes(g: Rewriter, element: Expr) -> Expr:
    x = element.tensor
    if x.dtype not in NARROW_INTEGERS or x.data is None or x.data.size < SMALLEST_WEIGHT:
        return element
    bits = limits(x.dtype).bits
    per_byte, (*row, last) = 8 // bits, element.indices
    byte = g.derived(x, "packed", partial(_packed, bits))[*row, last // per_byte]
    return (byte.cast(I32) >> scalar(last % per_byte * bits, I32)).cast(x.dtype)


def _packed(bits: int, levels: Array) -> Array:
    """Along the last axis, lowest bits first."""
    per_byte = 8 // bits
    widths = [*[(0, 0)] * (levels.ndim - 1), (0, -levels.shape[-1] % per_byte)]
    fields = np.pad(levels.view(U8) & (1 << bits) - 1, widths)
    parts = (fields[..., place::per_byte] << place * bits for place in range(per_byte))
    packed: Array = np.bitwise_or.reduce(list(parts))
    return packed
