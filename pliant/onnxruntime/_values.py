"""OrtValue: a tensor, or any other input or output, that shares its memory with its maker."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from pliant._session import _spelled
from pliant.kernels.base.errors import Error, InputError
from pliant.onnxruntime._devices import check_device
from pliant.onnxruntime._errors import InvalidArgument, also, refusal
from pliant.vm.io.dlpack import from_dlpack, to_dlpack
from pliant.vm.memory.raw import address_of, view
from pliant.vm.program.dtypes import STRING, Array, DType, dtype_name, dtype_named, is_narrow

# By their numbers in ONNX's TensorProto. ONNX Runtime packs those of under a byte, and we do not.
_WHOLE = {
    **dict(enumerate(("float32", "uint8", "int8", "uint16", "int16", "int32", "int64"), 1)),
    **dict(enumerate(("string", "bool", "float16", "float64", "uint32", "uint64"), 8)),
    **dict(enumerate(("bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2"), 16)),
    20: "float8_e5m2fnuz",
    24: "float8_e8m0fnu",
}
_PACKED = {21: "uint4", 22: "int4", 23: "float4_e2m1fn", 25: "uint2", 26: "int2"}
_CODES = {name: code for code, name in (_WHOLE | _PACKED).items()}
_CPU_DEVICE = (1, 0)  # In DLPack.
_is_capsule = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)


class OrtValue:
    """Holds what `session.run` takes or gives: an array, a list, a dict or None."""

    def __init__(self, value: Any, type_text: str = "") -> None:
        self._value, self._type_text = value, type_text

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        check_device(device_type)
        if not isinstance(numpy_obj, np.ndarray):
            raise misuse(f"expected a numpy array, not {type(numpy_obj).__name__}")
        element_dtype(numpy_obj.dtype)
        return cls(np.asarray(numpy_obj, order="C"))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, /, onnx_element_type: int) -> OrtValue:
        """The same bits, read as another type."""
        if (dtype := element_dtype(onnx_element_type)).itemsize != data.itemsize:
            raise misuse(f"{data.dtype} is not as wide as {dtype}")
        return cls.ortvalue_from_numpy(data.view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: Any = None,
    ) -> OrtValue:
        check_device(memory_info.name.lower() if memory_info else device_type)
        return cls(np.zeros(_checked_shape(shape), element_dtype(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> OrtValue:
        """Takes a tensor or its capsule."""
        if is_capsule := _is_capsule(capsule := data, b"dltensor"):
            data = SimpleNamespace(__dlpack__=lambda **_: capsule)
        array = from_dlpack(data)
        if not array.flags.c_contiguous:
            raise misuse("the tensor is not contiguous")
        if is_capsule or is_narrow(array.dtype):  # numpy takes any old capsule to be read-only.
            array = view(
                address_of(array), array.dtype, array.shape, None, writable=True, owner=array
            )
        return cls(array)

    def __dlpack__(self, **options: Any) -> Any:
        return to_dlpack(self.numpy(), **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _CPU_DEVICE

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def numpy(self) -> Array:
        if not isinstance(self._value, np.ndarray):
            raise misuse("the OrtValue holds no tensor")
        return self._value

    def data_ptr(self) -> int:
        return address_of(self._memory())

    def tensor_size_in_bytes(self) -> int:
        return self._memory().nbytes

    def _memory(self) -> Array:
        element_dtype((array := self.numpy()).dtype)
        return array

    def device_name(self) -> str:
        return "cpu"

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def data_type(self) -> str:
        return f"tensor({_spelled(self._value.dtype)})" if self.is_tensor() else self._type_text

    def element_type(self) -> int:
        return _CODES[dtype_name(self.numpy().dtype)]

    def has_value(self) -> bool:
        return self._value is not None

    def is_tensor(self) -> bool:
        return isinstance(self._value, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._value, list) and "seq(tensor" in self._type_text

    def is_sparse_tensor(self) -> bool:
        return False

    def update_inplace(self, data: Array | OrtValue) -> None:
        source, target = np.asarray(data), self.numpy()
        if (source.dtype, source.size) != (target.dtype, target.size):
            raise misuse(
                f"{source.dtype}{list(source.shape)} cannot fill {target.dtype}{self.shape()}"
            )
        target[...] = source.reshape(target.shape)


class OrtValueVector(list[OrtValue]):
    def push_back(self, value: OrtValue) -> None:
        self.append(value)

    def reserve(self, count: int) -> None:
        """A list needs no room kept for it."""


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: object = None) -> None:
    if len(src) != len(dst):
        raise misuse(f"there are {len(src)} tensors to copy, but {len(dst)} to fill")
    for source, target in zip(src, dst):
        target.update_inplace(source)


def content(value: object) -> Any:
    if not isinstance(value, OrtValue):
        raise also(InputError(f"expected an OrtValue, not {type(value).__name__}"), TypeError)
    return value._value


def at_address(address: int, element_type: Any, shape: Sequence[int]) -> Array:
    """An array over the caller's memory, which the caller keeps alive."""
    dims, dtype = _checked_shape(shape), element_dtype(element_type)
    if not address and 0 not in dims:
        raise misuse("`buffer_ptr` is null, but the tensor is not empty")
    return view(int(address or 0), dtype, dims, None, writable=True, owner=None)


def element_dtype(given: Any) -> DType:
    """From a numpy type or ONNX's number, for elements that both runtimes lay out alike."""
    if given is None:
        raise also(InputError("`element_type` must be given"), ValueError)
    name = _WHOLE.get(given) if isinstance(given, int) else dtype_name(np.dtype(given))
    if name is None or name not in _WHOLE.values() or (dtype := dtype_named(name)) == STRING:
        raise refusal(f"sharing memory of the element type {given}", "use session.run")
    return dtype


def misuse(message: str) -> Error:
    return also(InputError(message), RuntimeError, InvalidArgument)


def _checked_shape(shape: Sequence[int] | None) -> list[int]:
    if shape is None:
        raise also(InputError("`shape` must be given"), ValueError)
    if min(dims := [int(dim) for dim in shape], default=0) < 0:
        raise misuse(f"the shape {dims} has a negative size")
    return dims
