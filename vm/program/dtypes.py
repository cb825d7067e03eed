"""Element types for the runtime, which imports ml_dtypes only for a model that needs it.

That import takes 0.7 s, several times all the rest of loading a model and running it.
"""

import functools

import numpy as np

from pliant.kernels.base.basic_dtypes import BOOL as BOOL
from pliant.kernels.base.basic_dtypes import I64 as I64
from pliant.kernels.base.basic_dtypes import STRING as STRING
from pliant.kernels.base.basic_dtypes import U8 as U8
from pliant.kernels.base.basic_dtypes import Array as Array
from pliant.kernels.base.basic_dtypes import DType as DType
from pliant.kernels.base.basic_dtypes import dtype_name as dtype_name
from pliant.kernels.base.process import NO_FORK

_CODES = ("?", "O", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8")
_NUMPY_TYPES = {dtype_name(np.dtype(code)): np.dtype(code) for code in _CODES}


@functools.cache
def dtype_named(name: str) -> DType:
    """Raises KeyError for a type that no model can have."""
    if name in _NUMPY_TYPES:
        return _NUMPY_TYPES[name]
    with NO_FORK:
        from pliant.kernels.base.dtypes import BY_NAME

    return BY_NAME[name]


def is_narrow(dtype: DType) -> bool:
    """Whether it is one of the types that ml_dtypes adds."""
    return dtype.type.__module__.startswith("ml_dtypes")


def is_float(dtype: DType) -> bool:
    return "float" in dtype_name(dtype)


def stored_type(dtype: DType) -> DType:
    """How elements of `dtype` lie in memory."""
    return I64 if dtype == STRING else dtype
