"""Element types. They are numpy's, with ml_dtypes for the narrow ones."""

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = NDArray[Any]

BOOL: DType = np.dtype(np.bool_)
I8: DType = np.dtype(np.int8)
I16: DType = np.dtype(np.int16)
I32: DType = np.dtype(np.int32)
I64: DType = np.dtype(np.int64)
U8: DType = np.dtype(np.uint8)
U16: DType = np.dtype(np.uint16)
U32: DType = np.dtype(np.uint32)
U64: DType = np.dtype(np.uint64)
F16: DType = np.dtype(np.float16)
BF16: DType = np.dtype(ml_dtypes.bfloat16)
F32: DType = np.dtype(np.float32)
F64: DType = np.dtype(np.float64)
# In memory a string is an int64 index into the run's table, where equal text has one index.
STRING: DType = np.dtype(object)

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


def dtype_name(dtype: DType) -> str:
    return "string" if dtype == STRING else dtype.name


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
