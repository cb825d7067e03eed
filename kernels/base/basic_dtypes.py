"""The element types that need only numpy. `dtypes` and `vm.program.dtypes` build on them."""

import functools
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = NDArray[Any]

BOOL: DType = np.dtype(np.bool_)
U8: DType = np.dtype(np.uint8)
I64: DType = np.dtype(np.int64)
# In memory a string is an int64 index into the run's table, where equal text has one index.
STRING: DType = np.dtype(object)


@functools.cache
def dtype_name(dtype: DType) -> str:
    return "string" if dtype == STRING else dtype.name
