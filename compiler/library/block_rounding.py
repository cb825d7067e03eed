"""Rounds floats to a few bits, with scales taken from the values themselves."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.kernels.base.dtypes import BF16, BY_NAME, F32, I8, I32, U8, Array
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr, fma, guard, reduce, select
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.rounding import nearest_integer
from pliant.kernels.ir.sizes import Shape, Size

_TINY = 1e-36  # A smaller peak has no finite reciprocal, so its block rounds to 0.
# The shares of a block's range that 4 bits may cover. Clipping its ends can lower the error.
_COVERAGES = (1.0, 0.95, 0.9, 0.85)
_LANES = 16
_UINT4 = BY_NAME["uint4"]
_BLOCKS_AT_ONCE = 1 << 12  # So that the search stays in the cache.


def round_activations(g: Graph, x: Value, axis: int, block: int, spreads: bool = False) -> Value:
    """`x` as int8 would hold it, with a scale for each `block` elements along `axis`.

    If it `spreads`, each block is first mixed as `spread_weights` expects. A block that holds an
    infinity or a NaN has such a scale, so its products are not finite.
    """
    length = x.shape[axis]
    blocks = (*tensors.replaced(x.shape, axis), sizes.ceildiv(length, block))

    def given(*i: Size) -> Expr:
        *outer, b, k = i
        return guard(b * block + k < length, x[*outer[:axis], b * block + k, *outer[axis:]], 0)

    element = _spread(g, given, blocks, block) if spreads else given

    def peak(*i: Size) -> Expr:
        # As integers, magnitudes keep their order, NaN is the largest, and max is one instruction.
        return reduce(Op.MAX, [block], lambda k: abs(element(*i, k)).bitcast(I32)).bitcast(F32)

    peaks = g.compute(blocks, peak)
    scales = g.compute(blocks, lambda *i: peaks[i] / 127)
    inverses = g.compute(blocks, lambda *i: select(peaks[i] > _TINY, 127 / peaks[i], 0))
    levels = g.compute(
        (*blocks, block), lambda *i: nearest_integer(element(*i) * inverses[i[:-1]]).cast(I8)
    )

    def rounded(*i: Size) -> Expr:
        at = (*tensors.replaced(i, axis), i[axis] // block)
        return levels[*at, i[axis] % block].cast(F32) * scales[at]

    return g.compute(x.shape, rounded)


def _hadamard(block: int) -> Array:
    """It mixes elements that lie `_LANES` apart, so that whole vectors are added."""
    signs = np.ones((1, 1), F32)
    while len(signs) * _LANES < block:
        signs = np.block([[signs, signs], [signs, -signs]])
    return signs


def _spread(
    g: Graph, element: Callable[..., Expr], blocks: Shape, block: int
) -> Callable[..., Expr]:
    signs, count = g.constant(_hadamard(block)), block // _LANES

    def total(*i: Size) -> Expr:
        """Written out, since a sum over an axis would be taken for a matrix product."""
        *outer, row, lane = i
        result = element(*outer, lane)
        for k in range(1, count):
            result = fma(element(*outer, k * _LANES + lane), signs[row, k], result)
        return result

    mixed = g.compute((*blocks, count, _LANES), total)
    return lambda *i: mixed[*i[:-1], i[-1] // _LANES, i[-1] % _LANES]


def spread_weights(weights: Array, block: int) -> Array:
    """Weights that give the same products with spread activations. `block` is a power of two.

    A transformer has a few activations that are far larger than the rest, and that would set their
    blocks' scales. A Hadamard transform shares each of them out, which about halves the error.
    """
    signs = _hadamard(block)
    mixed: Array = signs / len(signs) @ weights.reshape(-1, len(signs), _LANES)
    return mixed.reshape(weights.shape)


class Rounded(NamedTuple):
    """(levels - zeros) * scales. The last two have an entry for each block of the last axis."""

    levels: Array
    scales: Array
    zeros: Array | None = None


def round_to_int8(weights: Array, block: int, largest: int = 127) -> Rounded:
    """Symmetric. The scales are exact in bfloat16, so that they take half the room."""
    *outer, length = weights.shape
    padded = np.pad(weights.astype(F32, copy=False), [*[(0, 0)] * len(outer), (0, -length % block)])
    blocks = padded.reshape(*outer, -1, block)
    peaks = np.abs(blocks).max(-1, keepdims=True)
    scales = np.where(peaks > _TINY, peaks / largest, 1).astype(BF16).astype(F32)
    levels = np.rint(blocks / scales).clip(-largest, largest).astype(I8)
    return Rounded(levels.reshape(padded.shape)[..., :length], scales[..., 0])


def round_to_int4(weights: Array, block: int) -> Rounded:
    """Each block gets the zero point and the bfloat16 scale that give it the least error."""
    *outer, length = weights.shape
    padded = np.pad(weights, [*[(0, 0)] * len(outer), (0, -length % block)])
    rows = padded.reshape(-1, block)
    pieces = np.array_split(rows, -(-len(rows) // _BLOCKS_AT_ONCE))
    levels, scales, zeros = map(np.concatenate, zip(*map(_best_int4, pieces)))
    return Rounded(
        levels.reshape(padded.shape)[..., :length].view(_UINT4),
        scales.reshape(*outer, -1),
        zeros.reshape(*outer, -1).astype(U8).view(_UINT4),
    )


def _best_int4(rows: Array) -> tuple[Array, Array, Array]:
    columns = np.ascontiguousarray(rows.T)  # numpy reduces a short last axis slowly.
    low, high = columns.min(0, initial=0), columns.max(0, initial=0)
    step = high / 15 - low / 15
    step = np.where(step > _TINY, step, 1)
    zeros = np.rint(-low / step)

    def levels(scales: Array) -> Array:
        rounded: Array = np.clip(np.rint(columns / scales), -zeros, 15 - zeros)
        return rounded

    def refitted(scales: Array) -> tuple[Array, Array]:
        """The least-squares scale for the levels that `scales` gives, and its error in steps."""
        centred, target = levels(scales), columns / step
        norm = np.maximum(np.einsum("kb,kb->b", centred, centred), 1)
        overlap = np.einsum("kb,kb->b", centred, target)
        return np.where(overlap > 0, overlap / norm, 1) * step, -overlap * overlap / norm

    candidates, errors = zip(*(refitted(step * F32.type(share)) for share in _COVERAGES))
    scales = np.choose(np.argmin(errors, 0), candidates).astype(BF16).astype(F32)
    return (levels(scales) + zeros).T.astype(U8), scales, zeros
