"""From any array-like value to an array of one element type, refusing to lose information."""

from __future__ import annotations

from typing import Any

import numpy as np

from pliant.kernels.base.errors import InputError
from pliant.vm.io.dlpack import from_dlpack
from pliant.vm.io.strings import StringTable
from pliant.vm.program.dtypes import STRING, Array, DType, dtype_name, is_float, is_narrow


def to_array(what: str, value: Any, dtype: DType, strings: StringTable) -> Array:
    """Strings become indices. An array is judged by its type, and Python's numbers by value."""
    literal = isinstance(value, (list, tuple, int, float)) and not isinstance(value, np.generic)
    array = _unwrap(what, value, STRING if literal and dtype == STRING else None)
    if dtype == STRING:
        try:
            return strings.encode(array)
        except TypeError as error:
            raise InputError(f"{what} must hold strings, but holds {error} values") from None
    given, wanted = array.dtype, dtype_name(dtype)
    if given == dtype:
        return array
    if given.kind not in "biuf" and not is_narrow(given):
        raise InputError(f"{what} must hold {wanted}, but holds {given} values")
    if not (literal or _always_fits(given, dtype)):
        home = "ml_dtypes" if is_narrow(dtype) else "np"
        raise InputError(
            f"{what} is {given.name}, but the model takes {wanted}",
            f"that cast can lose information, so make it yourself with .astype({home}.{wanted})",
        )
    if not (literal or is_narrow(given) or is_narrow(dtype)):
        return array.astype(dtype)
    exact = array.astype(np.float64) if is_narrow(given) else array
    with np.errstate(all="ignore"):
        converted = exact.astype(dtype)
    back = converted.astype(np.float64) if is_narrow(dtype) else converted
    if literal and is_float(dtype):  # 0.1 is exact in no type, so only the range counts.
        back, exact = np.isfinite(back), np.isfinite(exact)
    if not np.array_equal(back, exact, equal_nan=is_float(dtype) and not literal):
        raise InputError(f"{what} holds values that {wanted} cannot represent")
    return converted


def _always_fits(given: DType, wanted: DType) -> bool:
    rounds = given.kind in "iu" and given.itemsize == 8 and is_float(wanted)  # numpy allows it.
    return bool(np.can_cast(given, wanted, "safe")) and not rounds


def _unwrap(what: str, value: Any, dtype: DType | None) -> Array:
    try:
        if not isinstance(value, np.ndarray) and hasattr(value, "__dlpack__"):
            return from_dlpack(value)
        return np.asarray(value, dtype)
    except (BufferError, RuntimeError, TypeError, ValueError, OverflowError) as error:
        raise InputError(
            f"{what} cannot be read as an array: {error}", "pass a numpy array or a CPU tensor"
        ) from error
