"""The numbers by which ONNX's TensorProto names element types."""

from __future__ import annotations

import onnx

from pliant.kernels.base.dtypes import BY_NAME, DType, dtype_name
from pliant.kernels.base.errors import ModelError, UnsupportedError


def dtype_of(code: int, what: str) -> DType:
    """The type with the number `code`. `what` is the thing that has it, for error messages."""
    try:
        dtype: DType = onnx.helper.tensor_dtype_to_np_dtype(code)
    except KeyError:
        raise ModelError(f"{what} has the unknown element type {code}") from None
    if dtype_name(dtype) not in BY_NAME:
        raise UnsupportedError(f"{what} has the type {dtype}, which is not supported")
    return dtype
