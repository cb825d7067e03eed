"""The block formats of GGUF files. Each is defined by the value of element j of a block."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.kernels.base.dtypes import BY_NAME, F16, F32, I8, I32, U8, U16, DType
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr, guard, maximum, scalar, select
from pliant.kernels.ir.sizes import Size

_NON_LINEAR = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_TWICE_FLOAT4 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)


@dataclass(frozen=True)
class _Block:
    """Reads the fields of one block, by their offsets in bytes. Integers come as int32."""

    g: Graph
    payload: Value
    start: Size

    def byte(self, offset: Size, dtype: DType = U8) -> Expr:
        return self.payload[self.start + offset].bitcast(dtype).cast(I32)

    def word(self, offset: Size) -> Expr:
        return self.byte(offset) | self.byte(offset + 1) << 8

    def half(self, offset: int) -> Expr:
        return self.word(offset).cast(U16).bitcast(F16).cast(F32)

    def single(self, offset: int) -> Expr:
        return (self.word(offset) | self.word(offset + 2) << 16).bitcast(F32)

    def code(self, offset: Size, bits: int, run: int, j: Size) -> Expr:
        """Code j of a field of `bits`-wide codes.

        The first `run` codes lie in the lowest bits of `run` bytes, the next `run` in the bits
        above those, and so on. When these bytes are full, the next `run` bytes follow.
        """
        place, plane, lane = sizes.unravel(j, (1, 8 // bits, run))
        return self.byte(offset + place * run + lane) >> scalar(plane * bits, I32) & (1 << bits) - 1

    def look_up(self, table: Sequence[int], code: Expr) -> Expr:
        return self.g.constant(table, F32)[code.as_index()]


class BlockFormat(NamedTuple):
    elements: int  # In a block.
    bytes: int
    decode: Callable[[_Block, Size], Expr]


def _times(scale: Expr, *factors: Expr) -> Expr:
    return functools.reduce(lambda product, factor: product * factor.cast(F32), factors, scale)


def _five_bits(b: _Block, offset: int, j: Size) -> Expr:
    return b.code(offset + 4, 4, 16, j) | b.code(offset, 1, 1, j) << 4


def _q2_k(b: _Block, j: Size) -> Expr:
    pair = b.byte(j // 16)
    return _times(b.half(80), pair & 15, b.code(16, 2, 32, j)) - _times(b.half(82), pair >> 4)


def _q3_k(b: _Block, j: Size) -> Expr:
    scale = b.code(96, 4, 8, j // 16) | b.code(104, 2, 4, j // 16) << 4
    return _times(b.half(108), scale - 32, (b.code(32, 2, 32, j) | b.code(0, 1, 32, j) << 2) - 4)


def _scaled_and_shifted(b: _Block, j: Size, code: Expr) -> Expr:
    """Q4_K and Q5_K keep eight 6-bit scales and eight 6-bit offsets in twelve bytes."""
    group = j // 32

    def six_bits(which: int) -> Expr:
        early = b.byte(4 + 4 * which + group % 4)
        late = b.code(12, 4, 4, 4 * which + group % 4) | early >> 6 << 4
        return select(group < 4, early & 63, late)

    return _times(b.half(0), six_bits(0), code) - _times(b.half(2), six_bits(1))


def _q6_k(b: _Block, j: Size) -> Expr:
    code = b.code(0, 4, 64, j) | b.code(128, 2, 32, j) << 4
    return _times(b.half(208), b.byte(192 + j // 16, I8), code - 32)


def _iq4_xs(b: _Block, j: Size) -> Expr:
    scale = b.code(4, 4, 1, j // 32) | b.code(2, 2, 1, j // 32) << 4
    return _times(b.half(0), scale - 32, b.look_up(_NON_LINEAR, b.code(8, 4, 16, j)))


def _tq1_0(b: _Block, j: Size) -> Expr:
    """The codes in a byte are the first digits, in base 3, of the fraction byte / 256."""

    def digit(offset: int, run: int, k: Size) -> Expr:
        power = b.look_up([3**n for n in range(5)], scalar(sizes.minimum(k // run, 4))).cast(I32)
        return (b.byte(offset + k % run) * power & 255) * 3 >> 8

    tail = guard(j < 240, digit(32, 16, j - 160), digit(48, 4, j - 240))
    return _times(b.half(52), guard(j < 160, digit(0, 32, j), tail) - 1)


def _mxfp4(b: _Block, j: Size) -> Expr:
    exponent = b.byte(0)
    half_scale = select(exponent < 2, (exponent + 1) << 21, maximum(exponent - 1, 0) << 23)
    return half_scale.bitcast(F32) * b.look_up(_TWICE_FLOAT4, b.code(1, 4, 16, j))


def _nvfp4(b: _Block, j: Size) -> Expr:
    bits = b.byte(j // 16)
    scale = (bits & 127).cast(U8).bitcast(BY_NAME["float8_e4m3fn"]).cast(F32)
    scale = select(
        bits.eq(127), 0, select(bits.eq(255), 480, scale)
    )  # NaN in float8, but not here.
    return scale * 0.5 * b.look_up(_TWICE_FLOAT4, b.code(4, 4, 8, j))


GGUF_FORMATS: dict[str, BlockFormat] = {
    "q1_0": BlockFormat(128, 18, lambda b, j: _times(b.half(0), b.code(2, 1, 1, j) * 2 - 1)),
    "q2_0": BlockFormat(64, 18, lambda b, j: _times(b.half(0), b.code(2, 2, 1, j) - 1)),
    "q4_0": BlockFormat(32, 18, lambda b, j: _times(b.half(0), b.code(2, 4, 16, j) - 8)),
    "q4_1": BlockFormat(32, 20, lambda b, j: _times(b.half(0), b.code(4, 4, 16, j)) + b.half(2)),
    "q5_0": BlockFormat(32, 22, lambda b, j: _times(b.half(0), _five_bits(b, 2, j) - 16)),
    "q5_1": BlockFormat(32, 24, lambda b, j: _times(b.half(0), _five_bits(b, 4, j)) + b.half(2)),
    "q8_0": BlockFormat(32, 34, lambda b, j: _times(b.half(0), b.byte(2 + j, I8))),
    "q8_1": BlockFormat(32, 36, lambda b, j: _times(b.half(0), b.byte(4 + j, I8))),
    "q2_k": BlockFormat(256, 84, _q2_k),
    "q3_k": BlockFormat(256, 110, _q3_k),
    "q4_k": BlockFormat(256, 144, lambda b, j: _scaled_and_shifted(b, j, b.code(16, 4, 32, j))),
    "q5_k": BlockFormat(
        256,
        176,
        lambda b, j: _scaled_and_shifted(b, j, b.code(48, 4, 32, j) | b.code(16, 1, 32, j) << 4),
    ),
    "q6_k": BlockFormat(256, 210, _q6_k),
    "q8_k": BlockFormat(256, 292, lambda b, j: _times(b.single(0), b.byte(4 + j, I8))),
    "iq4_nl": BlockFormat(
        32, 18, lambda b, j: b.half(0) * b.look_up(_NON_LINEAR, b.code(2, 4, 16, j))
    ),
    "iq4_xs": BlockFormat(256, 136, _iq4_xs),
    "tq1_0": BlockFormat(256, 54, _tq1_0),
    "tq2_0": BlockFormat(256, 66, lambda b, j: _times(b.half(64), b.code(0, 2, 32, j) - 1)),
    "mxfp4": BlockFormat(32, 17, _mxfp4),
    "nvfp4": BlockFormat(64, 36, _nvfp4),
}


def decode(
    g: Graph, payload: Value, block_format: BlockFormat, blocks: Size, dtype: DType
) -> Value:
    """[blocks, elements of a block] numbers, from a vector that holds the bytes of those blocks."""

    def element(block: Size, j: Size) -> Expr:
        return block_format.decode(_Block(g, payload, block * block_format.bytes), j).cast(dtype)

    return g.compute([blocks, block_format.elements], element)
