"""Element types as LLVM types, and the casts between them."""

from __future__ import annotations

from pliant.kernels.base import dtypes
from pliant.kernels.base import llvm_builder as builder
from pliant.kernels.base.dtypes import BOOL, F16, F32, F64, DType, is_signed
from pliant.kernels.base.llvm_builder import I1, I32, Type, Value


def memory_type(dtype: DType) -> Type:
    """Narrow types are carried as their bits."""
    if dtype in (F32, F64):
        return builder.F32 if dtype == F32 else builder.F64
    return Type(f"i{8 * dtype.itemsize}")


def register_type(dtype: DType) -> Type:
    return I1 if dtype == BOOL else memory_type(dtype)


def cast(value: Value, source: DType, dtype: DType) -> Value:
    """Between ordinary types, or between float16 and float32."""
    lanes = value.type.lanes
    to, half = register_type(dtype).vector(lanes), builder.F16.vector(lanes)
    if source == F16:
        return value.convert("bitcast", half).convert("fpext", to)
    if dtype == F16:
        return value.convert("fptrunc", half).convert("bitcast", to)
    if dtype == BOOL:
        return value.ne(0)
    if to.is_float:
        if value.type.is_float:
            return value.convert("fpext" if dtype == F64 else "fptrunc", to)
        return value.convert("sitofp" if is_signed(source) else "uitofp", to)
    if value.type.is_float:
        # Out of range gives some value. Without `freeze` it could undo the checks on an index.
        wide = to if to.bits >= 32 else I32.vector(lanes)
        whole = value.convert("fptoui" if dtype in (dtypes.U32, dtypes.U64) else "fptosi", wide)
        return value.function.emit(wide, f"freeze {whole}").convert("trunc", to)
    if to.bits < value.type.bits:
        return value.convert("trunc", to)
    return value.convert("sext" if is_signed(source) else "zext", to)
