"""Inputs from .npz, .npy, ONNX .pb and JSON files, and results to an .npz file."""

from __future__ import annotations

import argparse
import re
import zipfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from pliant._cli import json_inputs
from pliant._cli.text import suggest
from pliant._cli.values import Feed, Value
from pliant.kernels.base.dtypes import NARROW, STRING, Array, widened
from pliant.kernels.base.errors import Error, FileError, InputError
from pliant.kernels.base.files import replacing
from pliant.vm.debug.comparison import tabulated
from pliant.vm.program.program import Port


def read(spec: str, ports: Sequence[Port]) -> Feed:
    """`spec` is FILE or NAME=FILE."""
    by_name = {port.name: port for port in ports}
    name, path = _split(spec)
    chosen = None if name is None else _port(name, by_name, f"--inputs {spec}")
    reader = _READERS.get(path.suffix.lower())
    if reader is None:
        raise FileError(f"cannot tell what {path} holds", f"use one of {', '.join(_READERS)}")
    try:
        return reader(path, by_name, chosen)
    except Error as error:
        raise type(error)(f"{path}: {error.message}", error.hint) from None
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror or error}") from None


def _split(spec: str) -> tuple[str | None, Path]:
    name, equals, rest = spec.partition("=")
    return (name, Path(rest)) if equals and not Path(spec).exists() else (None, Path(spec))


def require_writable(path: Path | None, args: argparse.Namespace) -> None:
    """Refuse an output before the wait, not after it, and never destroy what the command reads."""
    if path is None:
        return
    if path.is_dir():
        raise FileError(f"cannot write {path}: it is a folder")
    if not path.parent.is_dir():
        raise FileError(f"cannot write {path}: there is no folder {path.parent}")
    inputs = [_split(spec)[1] for spec in getattr(args, "inputs", ())]
    for source in args.model, getattr(args, "onnx", None), *inputs:
        if source and source.exists() and path.exists() and path.samefile(source):
            what = "an input" if source in inputs else "the model"
            raise FileError(f"writing {path} would destroy {what}", "choose another name")


def write(path: Path, values: Mapping[str, Value]) -> None:
    """A sequence becomes NAME/0, NAME/1 and so on, and maps NAME/keys and NAME/values.

    Types that numpy lacks are widened.
    """
    arrays: dict[str, Array] = {}
    for name, given in values.items():
        value = tabulated(given)
        if isinstance(value, list):
            parts = range(len(value)) if value is given else ("keys", "values")
            arrays |= {f"{name}/{part}": item for part, item in zip(parts, value)}
        elif isinstance(value, np.ndarray):
            arrays[name] = value
    try:
        with replacing(path) as file:
            _write_npz(file, arrays)
    except OSError as error:
        raise FileError(f"cannot write {path}: {error.strerror}") from None


def _write_npz(file: BinaryIO, arrays: Mapping[str, Array]) -> None:
    """Not `np.savez`, which would take a tensor called "file" for its own parameter."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            if array.dtype == STRING:
                array = array.astype(str)
            elif array.dtype in NARROW and array.dtype != np.float16:
                array = array.astype(widened(array.dtype))
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def _port(name: str, ports: Mapping[str, Port], source: str = "it") -> Port:
    if name not in ports:
        raise InputError(f"{source} names {name!r}, which is not an input", suggest(name, ports))
    return ports[name]


def _port_for_lone_value(path: Path, ports: Mapping[str, Port], stored_name: str = "") -> Port:
    for name in stored_name, path.stem:
        if name in ports:
            return ports[name]
    numbered = re.fullmatch(r"input_(\d+)", path.stem)  # As in ONNX's test data.
    if numbered and int(numbered[1]) < len(ports):
        return list(ports.values())[int(numbered[1])]
    if len(ports) == 1:
        return next(iter(ports.values()))
    raise InputError(
        "cannot tell which input this is", f"write NAME={path}, with one of {', '.join(ports)}"
    )


def _read_numpy(path: Path, ports: Mapping[str, Port], chosen: Port | None) -> Feed:
    with path.open("rb") as file:
        try:
            loaded = np.load(file, allow_pickle=False)
            arrays = {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
        except Exception as error:  # zipfile, zlib and numpy's header parser each have their own.
            raise FileError(
                f"not a numpy file of plain arrays ({str(error).partition('. ')[0]})",
                "write it with numpy.savez, without Python objects",
            ) from None
    if list(arrays) in ([""], ["arr_0"]) or (chosen and len(arrays) == 1):
        arrays = {(chosen or _port_for_lone_value(path, ports)).name: arrays.popitem()[1]}
    elif chosen:
        raise InputError(f"NAME=FILE takes one array, but there are {len(arrays)}")
    feed: Feed = {}
    for name, array in arrays.items():
        stem, _, index = name.rpartition("/")
        if name in ports or stem not in ports or ports[stem].kind != "sequence":
            feed[name] = _restored(array, _port(name, ports))
        elif index == "0":
            items = (f"{stem}/{number}" for number in range(len(arrays)))
            feed[stem] = [_restored(arrays[item], ports[stem]) for item in items if item in arrays]
        elif not index.isdecimal() or f"{stem}/{int(index) - 1}" not in arrays:
            raise InputError(f"{name!r} does not continue the numbering {stem}/0, {stem}/1, ...")
    return feed


def _restored(array: object, port: Port) -> Array:
    """numpy stores bfloat16 and its kin as raw bytes."""
    if not isinstance(array, np.ndarray):
        raise FileError(f"{port.name!r} is not an array")
    dtype = port.dtype
    raw = array.dtype.kind == "V" and dtype in NARROW and array.itemsize == dtype.itemsize
    return array.view(dtype) if raw else array


def _read_protobuf(path: Path, ports: Mapping[str, Port], chosen: Port | None) -> Feed:
    import onnx
    from onnx import numpy_helper

    data = path.read_bytes()
    try:
        stored_name = onnx.TensorProto.FromString(data).name
    except Exception:  # It may still be a sequence or an optional.
        stored_name = ""
    port = chosen or _port_for_lone_value(path, ports, stored_name)
    try:
        if port.optional:
            return {port.name: numpy_helper.to_optional(onnx.OptionalProto.FromString(data))}
        if port.kind == "sequence":
            return {port.name: numpy_helper.to_list(onnx.SequenceProto.FromString(data))}
        tensor = onnx.TensorProto.FromString(data)
        return {port.name: numpy_helper.to_array(tensor, str(path.parent))}
    except Exception as error:  # protobuf, onnx and numpy each have their own.
        raise FileError(f"not an ONNX value for input {port.name!r} ({error})") from None


def _read_json(path: Path, ports: Mapping[str, Port], chosen: Port | None) -> Feed:
    document = json_inputs.parse(path.read_bytes())
    if chosen or not isinstance(document, dict):
        document = {(chosen or _port_for_lone_value(path, ports)).name: document}
    return {name: json_inputs.convert(data, _port(name, ports)) for name, data in document.items()}


_READERS: dict[str, Callable[[Path, Mapping[str, Port], Port | None], Feed]] = {
    ".npz": _read_numpy,
    ".npy": _read_numpy,
    ".pb": _read_protobuf,
    ".json": _read_json,
}
