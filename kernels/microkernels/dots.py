"""The instructions that multiply and add, one row each. A microkernel is built on one of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from pliant.kernels.base import llvm_builder as builder
from pliant.kernels.base.dtypes import F32, F64, I8, I16, U8, DType
from pliant.kernels.base.llvm_builder import I32, Value
from pliant.kernels.base.target import Cpu


@dataclass(frozen=True)
class Dot:
    """Adds to each lane of a total the products of the elements in that lane of two vectors.

    The operands have `types`, either way round. It needs the CPU's `feature`, and vectors of so
    many `lanes` if that is not 0. A row with `widen` takes two steps: `emit` adds pairs of products
    to 16-bit halves of a lane, and `widen` adds those up. It is exact only while they fit.
    """

    name: str
    feature: str
    lanes: int
    types: tuple[DType, DType]
    emit: Callable[[Value, Value, Value], Value]
    widen: Callable[[Value], Value] | None = None

    @property
    def group(self) -> int:
        """How many elements fill a lane."""
        return max(4 // self.types[0].itemsize, 1)

    def runs_on(self, cpu: Cpu) -> bool:
        return self.feature in ("", *cpu.features) and self.lanes in (0, cpu.lanes)

    def steps(self, left: DType, largest_right: int) -> int:
        """How many times in a row a dot of two steps may take its first.

        Only a negative sum can reach 2 ** 15, and that fits.
        """
        return (1 << 15) // (2 * (255 if left == U8 else 128) * largest_right)

    def first_step(self, total: Value, left: Value, left_type: DType, right: Value) -> Value:
        return self.emit(total, *((left, right) if left_type == self.types[0] else (right, left)))

    def added(self, total: Value, left: Value, left_type: DType, right: Value) -> Value:
        if self.widen is None:
            return self.first_step(total, left, left_type, right)
        return total + self.widen(self.first_step(total.like(0), left, left_type, right))


def _fma(total: Value, a: Value, b: Value) -> Value:
    return total.function.intrinsic("fmuladd", a, b, total)


def _bytes(*vectors: Value) -> list[Value]:
    return [x.convert("bitcast", builder.I8.vector(4 * x.type.lanes)) for x in vectors]


def _one_step(intrinsic: str, total: Value, a: Value, b: Value) -> Value:
    return total.function.call(total.type, f"llvm.{intrinsic}", total, *_bytes(a, b))


def _halves(vector: Value) -> Value:
    return vector.convert("bitcast", builder.I16.vector(2 * vector.type.lanes))


def _to_halves(intrinsic: str, total: Value, a: Value, b: Value) -> Value:
    halves = _halves(total)
    pairs = total.function.call(halves.type, f"llvm.x86.{intrinsic}", *_bytes(a, b))
    return (halves + pairs).convert("bitcast", total.type)


def _from_halves(intrinsic: str, total: Value) -> Value:
    halves = _halves(total)
    return total.function.call(total.type, f"llvm.x86.{intrinsic}", halves, halves.like(1))


def _pairs(total: Value, a: Value, b: Value) -> Value:
    """LLVM finds x86's one instruction in this, and has code for it on any other CPU."""
    count = 2 * total.type.lanes
    a, b = (
        x.convert("bitcast", builder.I16.vector(count)).convert("sext", I32.vector(count))
        for x in (a, b)
    )
    products = a * b
    even, odd = (products.shuffle(products, range(first, count, 2)) for first in (0, 1))
    return total + (even + odd)


_VNNI_512 = partial(_one_step, "x86.avx512.vpdpbusd.512")
_VNNI_256 = partial(_one_step, "x86.avx512.vpdpbusd.256")
_AVX512 = (
    partial(_to_halves, "avx512.pmaddubs.w.512"),
    partial(_from_halves, "avx512.pmaddw.d.512"),
)
_AVX2 = partial(_to_halves, "avx2.pmadd.ub.sw"), partial(_from_halves, "avx2.pmadd.wd")
_SDOT = partial(_one_step, "aarch64.neon.sdot.v4i32.v16i8")
_UDOT = partial(_one_step, "aarch64.neon.udot.v4i32.v16i8")

# The best come first. The last serves any bytes on any CPU, once they are widened.
_ROWS = (
    Dot("fma", "", 0, (F32, F32), _fma),
    Dot("fma64", "", 0, (F64, F64), _fma),
    Dot("avx512_vnni", "avx512vnni", 16, (U8, I8), _VNNI_512),
    Dot("avx_vnni", "avxvnni", 8, (U8, I8), _VNNI_256),
    Dot("avx512_bytes", "avx512bw", 16, (U8, I8), *_AVX512),
    Dot("avx2_bytes", "avx2", 8, (U8, I8), *_AVX2),
    Dot("neon_sdot", "dotprod", 4, (I8, I8), _SDOT),
    Dot("neon_udot", "dotprod", 4, (U8, U8), _UDOT),
    Dot("int16_pairs", "", 0, (I16, I16), _pairs),
)
DOTS = {dot.name: dot for dot in _ROWS}


def choose_dot(
    cpu: Cpu, left: DType, rights: Sequence[DType], largest_right: int
) -> tuple[Dot, DType, DType]:
    """The best row for `left` and any of `rights`, and the types that it takes them in."""
    for dot in _ROWS:
        for right in rights:
            fits = dot.types in ((left, right), (right, left))
            if fits and dot.runs_on(cpu) and (not dot.widen or dot.steps(left, largest_right)):
                return dot, left, right
    return _ROWS[-1], I16, I16


def byte_dot(cpu: Cpu) -> Dot:
    """The fastest row for bytes, given weights that are small enough for it."""
    return choose_dot(cpu, activation_type(cpu), [I8], 1)[0]


def activation_type(cpu: Cpu) -> DType:
    """Whether bytes that are multiplied by int8 weights are best signed or unsigned."""
    return I8 if choose_dot(cpu, I8, [I8], 128)[0].group == 4 else U8
