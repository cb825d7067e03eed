"""Other libraries' tensors as arrays, also of the element types that numpy's own reader refuses."""

from __future__ import annotations

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np

from pliant.vm.program.dtypes import Array, dtype_named

_TYPE_OFFSET = 20  # In a DLTensor, a byte for the type's code and a byte for its bits.
_UNSIGNED = 1
_NARROW_TYPES = {
    (4, 16): "bfloat16",
    (10, 8): "float8_e4m3fn",
    (11, 8): "float8_e4m3fnuz",
    (12, 8): "float8_e5m2",
    (13, 8): "float8_e5m2fnuz",
    (14, 8): "float8_e8m0fnu",
}
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def from_dlpack(tensor: Any) -> Array:
    try:
        return np.from_dlpack(tensor)
    except (BufferError, RuntimeError):
        capsule = tensor.__dlpack__()
        element = (ctypes.c_uint8 * 2).from_address(
            _pointer_in(capsule, b"dltensor") + _TYPE_OFFSET
        )
        name = _NARROW_TYPES.get((element[0], element[1]))
        if name is None:
            raise
    element[0] = _UNSIGNED  # Each export has a description of its own, so the tensor is unchanged.
    bits = np.from_dlpack(SimpleNamespace(__dlpack__=lambda **_: capsule))
    return bits.view(dtype_named(name))


def to_dlpack(array: Array, **options: Any) -> Any:
    """A capsule. `options` are those of `__dlpack__`."""
    codes = [code for code, name in _NARROW_TYPES.items() if name == array.dtype.name]
    if not codes:
        return array.__dlpack__(**options)
    # Without `max_version`, so that the capsule has the layout that `_TYPE_OFFSET` is for.
    capsule = array.view(f"u{array.itemsize}").__dlpack__(copy=options.get("copy"))
    ctypes.c_uint8.from_address(_pointer_in(capsule, b"dltensor") + _TYPE_OFFSET).value = codes[0][
        0
    ]
    return capsule
