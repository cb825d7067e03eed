"""An exported library through ctypes, with the names of `pliant.h`. The tests use this too."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Mapping, Sequence
from ctypes import POINTER, byref, c_char_p, c_int32, c_int64, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pliant.kernels.base.system import HOST_SYSTEM
from pliant.vm.program.dtypes import STRING, dtype_name, dtype_named

ShouldStop = ctypes.CFUNCTYPE(ctypes.c_int, c_void_p)
_MOST_DTYPES = 32


def _struct(**fields: Any) -> Any:
    return type("Struct", (ctypes.Structure,), {"_fields_": list(fields.items())})


Report = _struct(status=c_int32, message=ctypes.c_char * 2044)
Tensor = _struct(
    dtype=c_int32, rank=c_int32, dims=c_int64 * 32, data=c_void_p, capacity=c_size_t, owned=c_int32
)
Port = _struct(
    name=c_char_p,
    dtype=c_int32,
    rank=c_int32,
    dims=POINTER(c_int64),
    dim_names=POINTER(c_char_p),
    is_optional=c_int32,
)
External = _struct(name=c_char_p, function=c_void_p)
Options = _struct(
    weights=c_char_p,
    threads=c_int32,
    skip_checksum=c_int32,
    memory_limit=c_int64,
    seed=POINTER(c_uint64),
    externals=POINTER(External),
    external_count=c_size_t,
    flush_denormals=c_int64,
    reserved=c_int64 * 7,
)
RunOptions = _struct(
    state=c_void_p,
    timeout=ctypes.c_double,
    should_stop=ShouldStop,
    user=c_void_p,
    reserved=c_int64 * 8,
)
Function = _struct(
    **dict.fromkeys(["name", "kind", "symbol", "schedule"], c_char_p),
    op_types=POINTER(c_char_p),
    nodes=POINTER(c_char_p),
    num_args=c_int32,
    shape_func=c_int32,
)


class Failure(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Library:
    def __init__(self, folder: Path, name: str = "model") -> None:
        self.api = api = ctypes.CDLL(str(folder.resolve() / HOST_SYSTEM.shared.format(name)))
        api.pliant_dtype_name.restype = api.pliant_target.restype = c_char_p
        api.pliant_state_length.restype = c_int64
        (get := api[f"pliant_get_{name}"]).restype = c_void_p
        self.model = c_void_p(get())
        self.inputs, self.outputs, self.state_tensors = (
            self.listed(what, self.model, Port) for what in ("inputs", "outputs", "state_tensors")
        )
        self._dtypes = [api.pliant_dtype_name(number).decode() for number in range(_MOST_DTYPES)]

    def listed(self, what: str, owner: c_void_p, kind: Any) -> list[Any]:
        function, count = self.api[f"pliant_{what}"], c_size_t()
        function.restype = POINTER(kind)
        return list(function(owner, byref(count))[: count.value])

    def call(self, name: str, *args: object) -> None:
        report = Report()
        if getattr(self.api, f"pliant_{name}")(*args, byref(report)):
            raise Failure(report.status, report.message.decode())

    def made(self, name: str, *args: object) -> c_void_p:
        self.call(name, *args, byref(result := c_void_p()))
        return result

    def tensors(self, arrays: Sequence[NDArray[Any] | None]) -> Any:
        tensors = (Tensor * len(arrays))()
        tensors.kept = []
        for tensor, array in zip(tensors, arrays):
            if array is not None:
                tensor.dtype = self._dtypes.index(dtype_name(array.dtype))
                tensor.rank, tensor.dims[: array.ndim] = array.ndim, array.shape
                if array.dtype == STRING:
                    data: Any = (c_char_p * array.size)(*(text.encode() for text in array.flat))
                    tensor.data = ctypes.addressof(data)
                else:
                    tensor.data = (data := np.require(array, requirements=["C", "A"])).ctypes.data
                    tensor.capacity = array.nbytes
                tensors.kept.append(data)
        return tensors

    def array(self, tensor: Any) -> NDArray[Any] | None:
        """A copy."""
        if not tensor.dtype:
            return None
        shape, dtype = tensor.dims[: tensor.rank], dtype_named(self._dtypes[tensor.dtype])
        if dtype == STRING:
            texts: Any = (c_char_p * math.prod(shape)).from_address(tensor.data)
            return np.array([text.decode() for text in texts], STRING).reshape(shape)
        data = ctypes.string_at(tensor.data, math.prod(shape) * dtype.itemsize)
        return np.frombuffer(data, dtype).reshape(shape)

    def taken(self, ports: Sequence[Any], tensors: Any) -> dict[str, Any]:
        arrays = {port.name.decode(): self.array(tensor) for port, tensor in zip(ports, tensors)}
        self.api.pliant_free(tensors, c_size_t(len(ports)))
        return arrays


class Session:
    """`options` are the fields of `pliant_options`."""

    def __init__(self, library: Library, **options: Any) -> None:
        self.library = library
        self.handle = library.made("open", library.model, byref(Options(**options)))

    def arguments(self, feed: Mapping[str, Any]) -> tuple[Any, ...]:
        """Those of `pliant_run`, up to its options."""
        library = self.library
        inputs = library.tensors([feed.get(port.name.decode()) for port in library.inputs])
        outputs = (Tensor * len(library.outputs))()
        return self.handle, inputs, c_size_t(len(inputs)), outputs, c_size_t(len(outputs))

    def run(self, feed: Mapping[str, Any], **options: Any) -> dict[str, Any]:
        arguments = self.arguments(feed)
        self.library.call("run", *arguments, byref(RunOptions(**options)))
        return self.library.taken(self.library.outputs, arguments[3])

    def close(self) -> None:
        self.library.api.pliant_close(self.handle)
