"""Between a program and msgpack's plain values, guided by the dataclasses' own annotations.

A dataclass is a map from field names. Readers skip keys that they do not know and give a missing
field its default, so a field with a default can be added without a new format version.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
import sys
import types
import typing
from collections.abc import Callable
from typing import Any

import numpy as np

from pliant.vm.program.dtypes import Array, DType, dtype_name, dtype_named
from pliant.vm.program.program import Polynomial, Program

_Decoder = Callable[[Any], Any]


class SchemaError(ValueError):
    """A value is not what its place calls for."""


def encode(program: Program, place: Callable[[Array], int]) -> Any:
    """`place` takes each array, and says at what offset its bytes will lie."""

    def plain(value: Any) -> Any:
        if value is None or type(value) in (int, str, bytes, bool, float):
            return value
        if isinstance(value, tuple | list):
            return [plain(item) for item in value]
        if isinstance(value, dict):
            return {key: plain(value[key]) for key in sorted(value)}
        if isinstance(value, np.dtype):
            return dtype_name(value)
        if isinstance(value, np.ndarray):
            return {"dtype": plain(value.dtype), "shape": value.shape, "offset": place(value)}
        if dataclasses.is_dataclass(value):
            fields = ((field, getattr(value, field.name)) for field in dataclasses.fields(value))
            return {
                field.name: plain(item)
                for field, item in fields
                if field.default is dataclasses.MISSING or item != field.default
            }
        return value.item() if isinstance(value, np.generic) else int(value)

    return plain(program)


def decode(plain: Any, weights: Array) -> Program:
    """Takes msgpack's arrays as tuples. The program's arrays are views of `weights`."""

    def array(value: Any) -> Array:
        fields = _exactly(dict, value)
        dtype, offset = _dtype(fields.get("dtype")), _exactly(int, fields.get("offset"))
        shape = decoder(tuple[int, ...])(fields.get("shape"))
        if dtype.hasobject or min((offset, *shape)) < 0:
            raise SchemaError("a constant has an impossible type, shape or offset")
        try:
            return np.ndarray(shape, dtype, weights, offset)
        except (TypeError, ValueError, OverflowError):
            raise SchemaError("a constant lies outside the file") from None

    @functools.cache
    def decoder(hint: Any) -> _Decoder:
        origin, args = typing.get_origin(hint), typing.get_args(hint)
        if hint == Array:
            return array
        if hint == DType:
            return _dtype
        if hint == tuple[Program, ...]:  # Its decoder is not made yet.
            return _tuple_of(Program, lambda value: decoder(Program)(value))
        if origin is tuple:
            decode_tuple = _tuple_of(args[0], decoder(args[0]))
            return _remembering(decode_tuple) if Polynomial in (hint, args[0]) else decode_tuple
        if origin is dict:
            key, item = map(decoder, args)
            return lambda value: {key(k): item(v) for k, v in _exactly(dict, value).items()}
        if origin in (types.UnionType, typing.Union):
            first = decoder(args[0])  # The other members are all plain types.
            return lambda value: value if type(value) in args[1:] else first(value)
        if dataclasses.is_dataclass(hint):
            scope = vars(sys.modules[hint.__module__])  # Quicker than `typing.get_type_hints`.
            hints = {f.name: eval(str(f.type), scope) for f in dataclasses.fields(hint)}
            return _record(hint, hints, decoder)
        if issubclass(hint, enum.Enum):
            return functools.partial(_member, {member.value: member for member in hint})
        return functools.partial(_exactly, hint)

    program: Program = decoder(Program)(plain)
    return program


def _exactly(kind: type, value: Any) -> Any:
    if type(value) is not kind:
        raise SchemaError(f"found {type(value).__name__} in place of {kind.__name__}")
    return value


def _tuple_of(hint: Any, item: _Decoder) -> _Decoder:
    wanted = {hint}

    def decode_tuple(value: Any) -> Any:
        if type(value) is tuple and wanted.issuperset(map(type, value)):
            return value  # Plain items, and most of a file is these.
        return tuple(map(item, _exactly(tuple, value)))

    return decode_tuple


def _member(members: dict[int, enum.Enum], value: Any) -> enum.Enum:
    if _exactly(int, value) not in members:
        raise SchemaError(f"{value} is not a known opcode")
    return members[value]


def _dtype(value: Any) -> DType:
    try:
        return dtype_named(_exactly(str, value))
    except KeyError:
        raise SchemaError(f"{value!r} is not a known element type") from None


def _remembering(decode_value: _Decoder) -> _Decoder:
    """For the few values that most of a file repeats."""
    remembered = functools.cache(decode_value)

    def decode_once(value: Any) -> Any:
        try:
            return remembered(value)
        except TypeError:  # It holds a map, so it is wrong.
            return decode_value(value)

    return decode_once


def _record(kind: Any, hints: dict[str, Any], decoder: Callable[[Any], _Decoder]) -> _Decoder:
    fields = {name: decoder(hint) for name, hint in hints.items()}

    def decode_record(value: Any) -> Any:
        known = {
            name: item if type(item) is hints[name] else fields[name](item)
            for name, item in _exactly(dict, value).items()
            if name in fields
        }
        try:
            return kind._of(known)
        except TypeError:
            raise SchemaError(f"a field of a {kind.__name__} is missing") from None

    return decode_record
