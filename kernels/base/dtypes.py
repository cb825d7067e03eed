"""Element types. They are numpy's, with ml_dtypes for the narrow ones."""

import ml_dtypes
import numpy as np

from pliant.kernels.base.basic_dtypes import BOOL as BOOL
from pliant.kernels.base.basic_dtypes import I64 as I64
from pliant.kernels.base.basic_dtypes import STRING as STRING
from pliant.kernels.base.basic_dtypes import U8 as U8
from pliant.kernels.base.basic_dtypes import Array as Array
from pliant.kernels.base.basic_dtypes import DType as DType
from pliant.kernels.base.basic_dtypes import dtype_name as dtype_name

I8: DType = np.dtype(np.int8)
I16: DType = np.dtype(np.int16)
I32: DType = np.dtype(np.int32)
U16: DType = np.dtype(np.uint16)
U32: DType = np.dtype(np.uint32)
U64: DType = np.dtype(np.uint64)
F16: DType = np.dtype(np.float16)
BF16: DType = np.dtype(ml_dtypes.bfloat16)
F32: DType = np.dtype(np.float32)
F64: DType = np.dtype(np.float64)

_NARROW_FLOAT_NAMES = (
    "float8_e4m3fn",
    "float8_e4m3fnuz",
    "float8_e5m2",
    "float8_e5m2fnuz",
    "float8_e8m0fnu",
    "float6_e2m3fn",
    "float6_e3m2fn",
    "float4_e2m1fn",
)
# Narrow types are only stored, moved and cast. Those under 8 bits take a byte each, as in numpy.
NARROW_FLOATS: frozenset[DType] = frozenset(
    [F16, BF16, *(np.dtype(getattr(ml_dtypes, name)) for name in _NARROW_FLOAT_NAMES)]
)
NARROW_INTEGERS: frozenset[DType] = frozenset(
    np.dtype(getattr(ml_dtypes, name)) for name in ("int4", "uint4", "int2", "uint2")
)
NARROW = NARROW_FLOATS | NARROW_INTEGERS
FLOATS = NARROW_FLOATS | {F32, F64}
INTEGERS = NARROW_INTEGERS | {I8, I16, I32, I64, U8, U16, U32, U64}
BY_NAME: dict[str, DType] = {dtype_name(t): t for t in FLOATS | INTEGERS | {BOOL, STRING}}


def is_signed(dtype: DType) -> bool:
    return dtype in INTEGERS and not dtype.name.startswith("u")


def widened(dtype: DType) -> DType:
    """The type in which arithmetic on `dtype` is done."""
    if dtype in NARROW_INTEGERS:
        return I8 if is_signed(dtype) else U8
    return F32 if dtype in NARROW_FLOATS else dtype


def bits_type(dtype: DType) -> DType:
    """The unsigned integer that is as wide in memory as `dtype`."""
    return np.dtype(f"u{dtype.itemsize}")
