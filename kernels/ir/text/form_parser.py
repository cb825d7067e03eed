"""Makes a dataclass from the arguments of a call, checked against the types of its fields."""

from __future__ import annotations

import dataclasses
import functools
import typing
from collections.abc import Iterable, Mapping, Sequence
from types import UnionType
from typing import Any

from lark import Token

from pliant.kernels.ir.sizes import Sym
from pliant.kernels.ir.text.forms import CallForm
from pliant.kernels.ir.text.grammar import ParseError, Tree, fault


def from_call(
    place: Tree,
    forms: Sequence[CallForm],
    arguments: Sequence[Any],
    keywords: Mapping[str, Any],
    **given: Any,
) -> Any:
    """By the first of `forms` that fits. `given` are the fields that are spelled elsewhere."""
    errors = []
    for form in forms:
        try:
            fields = {**form.defaults, **_positional(place, form, arguments), **keywords}
            return build(place, form.kind, fields, **given)
        except ParseError as error:
            errors.append(error)
    raise errors[0]


def forms_of(word: Token, forms: Iterable[CallForm]) -> list[CallForm]:
    if not (found := [form for form in forms if form.word == word]):
        raise fault(word, f"there is no instruction {word}")
    return found


def build(place: Tree, kind: Any, fields: Mapping[str, Any], **given: Any) -> Any:
    """A dataclass. Its `fields` come from the text, and so are checked against their types."""
    types = field_types(kind)
    for name, value in fields.items():
        if name not in types or name in given:
            raise fault(place, f"{kind.__name__} has no setting {name}")
        if not fits(value, types[name]):
            raise fault(place, f"{value!r} cannot be the {name} of {kind.__name__}")
    for part in dataclasses.fields(kind):
        if part.default is part.default_factory and part.name not in {**fields, **given}:
            raise fault(place, f"{kind.__name__} needs {part.name}")
    return kind(**fields, **given)


def _positional(place: Tree, form: CallForm, arguments: Sequence[Any]) -> dict[str, Any]:
    """A field that is a tuple takes arguments for as long as they are of its type."""
    types, rest, fields = field_types(form.kind), list(arguments), dict[str, Any]()
    for name in (form.target, *form.positional) if form.target else form.positional:
        if typing.get_origin(types[name]) is tuple:
            misfits = (i for i, item in enumerate(rest) if not fits((item,), types[name]))
            count = next(misfits, len(rest))
            fields[name], rest = tuple(rest[:count]), rest[count:]
        elif rest:
            fields[name] = rest.pop(0)
    if rest:
        raise fault(place, f"{form.word} has no place for the argument {rest[0]!r}")
    return fields


@functools.cache
def field_types(kind: Any) -> dict[str, Any]:
    aliases = {"Size": int | Sym, "Shape": tuple[int | Sym, ...]}
    hints = typing.get_type_hints(kind, localns=aliases)
    return {part.name: hints[part.name] for part in dataclasses.fields(kind)}


def fits(value: object, hint: Any) -> bool:
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin is tuple:
        if not isinstance(value, tuple):
            return False
        each = parts[:1] * len(value) if parts[-1] is ... else parts
        return len(each) == len(value) and all(map(fits, value, each))
    if origin in (typing.Union, UnionType):
        return any(fits(value, part) for part in parts)
    return isinstance(value, origin or hint)
