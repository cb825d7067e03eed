"""Keeps each result of Winograd's algorithm accurate beside the terms of its own window.

The transforms mix a whole tile, so every result gets an error in step with the tile's largest
pixel. A tile in which that pixel dwarfs some window, or is not finite, is summed directly instead.
A pixel's mass, the sum of its channels' magnitudes, stands for its terms. That only holds for
filters that weigh most channels and all taps alike, so other convolutions stay direct altogether.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pliant.compiler.ir.builder import Graph
from pliant.kernels.base.dtypes import BOOL, F32, F64, I32, Array
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr, reduce, select
from pliant.kernels.ir.kernel import Stage
from pliant.kernels.ir.loops import Buffer, Store
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size

# The most that one pixel, and one element, may weigh beside the lightest window of their tile.
# With spikes of every size, errors then stayed under 3e-5 of a window's terms.
_HEAVIEST_PIXEL, _HEAVIEST_ELEMENT = 2, 0.5
_MOST_MASS = 2.0**80  # With the two limits below, no step of a transform overflows.
_LARGEST_WEIGHT = 2.0**30
_NEGLIGIBLE = 2.0**-30  # Beside the other filters or channels. Training leaves such dead ones.
# Of a filter's mean. In ResNet-50 the least for a tap is 0.24, and for nearly all channels 0.08.
_LIGHTEST_CHANNEL, _LIGHTEST_TAP = 1 / 64, 1 / 16


class ChannelScales(NamedTuple):
    """How much each channel weighs. `trusted` is 0 for one that some filter all but ignores."""

    usual: Array
    trusted: Array


def channel_scales(weights: Array) -> ChannelScales | None:
    """None if the filters are too uneven for a pixel's mass to stand for its terms."""
    magnitudes = np.abs(weights).reshape(*weights.shape[:2], -1)
    if not 0 < magnitudes.max() < _LARGEST_WEIGHT:
        return None
    filters = magnitudes.mean(axis=(1, 2), dtype=F64)
    alive = filters > _NEGLIGIBLE * filters.max()
    shares = magnitudes[alive] / filters[alive, None, None].astype(F32)
    usual = np.maximum(shares.mean(axis=(0, 2)), _NEGLIGIBLE)
    shares /= usual[:, None]
    is_trusted = shares.mean(axis=2).min(axis=0) >= _LIGHTEST_CHANNEL
    trusted = usual * is_trusted
    if trusted.sum() < usual.sum() / 2 or shares[:, is_trusted].mean(axis=1).min() < _LIGHTEST_TAP:
        return None
    return ChannelScales(usual.astype(F32), trusted.astype(F32))


def fallback_stages(
    g: Graph,
    pixel: Callable[[Size, Size, Size], Expr],
    is_wanted: Callable[[Size, Size], Size],
    weights: Array,
    scales: ChannelScales,
    block: Buffer,
) -> list[Stage]:
    """Stages that check one tile, and overwrite its results in `block` if it fails.

    `pixel(channel, i, j)` reads the tile, and `is_wanted(i, j)` is 0 for a result over the edge.
    """
    (side, _, filters), channels = block.shape, weights.shape[1]
    masses = Buffer("masses", F32, (side + 2, side + 2), scope="private")
    i, j = sizes.axis("i", side + 2), sizes.axis("j", side + 2)
    usual, trusted = map(g.constant, scales)
    mass = reduce(Op.ADD, [channels], lambda c: abs(pixel(c, i, j)) * trusted[c])
    weigh = Stage((i, j), Store((masses[i, j],), (mass,)))

    def window(i: Size, j: Size) -> Expr:
        total = reduce(Op.ADD, [3, 3], lambda down, across: masses[i + down, j + across])
        return select(is_wanted(i, j), total, _MOST_MASS)

    def bits(i: Size, j: Size, c: Size) -> Expr:
        """Magnitudes are ordered as their bits are, and an integer maximum is one instruction."""
        return abs(pixel(c, i, j) * usual[c]).bitcast(I32)

    peak = reduce(Op.MAX, masses.shape, lambda *at: masses[at])
    spike = reduce(Op.MAX, [*masses.shape, channels], bits)
    least = reduce(Op.MIN, [side, side], window)
    is_even = (peak <= least * _HEAVIEST_PIXEL) & (spike.bitcast(F32) <= least * _HEAVIEST_ELEMENT)
    is_even &= peak < _MOST_MASS
    is_uneven = Buffer("is_uneven", BOOL, (), scope="private")[()]
    check = Stage((), Store((is_uneven,), (~is_even,)))

    i, j, m = sizes.axis("i", side), sizes.axis("j", side), sizes.axis("m", filters)
    taps = g.constant(weights.transpose(2, 3, 1, 0))
    total = reduce(
        Op.ADD,
        [3, 3, channels],
        lambda down, across, c: pixel(c, i + down, j + across) * taps[down, across, c, m],
    )
    return [weigh, check, Stage((i, j, m), Store((block[i, j, m],), (total,)), when=is_uneven)]
