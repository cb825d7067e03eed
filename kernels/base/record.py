"""Frozen dataclasses that cost next to nothing to define.

`@dataclass(frozen=True)` generates six methods, which takes over a millisecond for each class.
The thirty that a session needs would be a quarter of its start, so they share one set.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, NoReturn, Self, dataclass_transform


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
class Record:
    _names: ClassVar[dict[str, None]]
    _compared: ClassVar[list[str]]
    _defaults: ClassVar[dict[str, Any]]
    _factories: ClassVar[dict[str, Callable[[], Any]]]

    def __init_subclass__(cls) -> None:
        if Record not in cls.__bases__:  # It is extended as any other frozen dataclass is.
            return
        cls.__doc__ = cls.__doc__ or cls.__name__  # Or `dataclass` would make one up, slowly.
        made: Any = dataclasses.dataclass(init=False, repr=False, eq=False)(cls)
        made.__dataclass_params__.frozen = True
        fields, missing = dataclasses.fields(made), dataclasses.MISSING
        cls._names = dict.fromkeys(field.name for field in fields)
        cls._compared = [field.name for field in fields if field.compare]
        cls._defaults = {f.name: f.default for f in fields if f.default is not missing}
        cls._factories = {
            f.name: f.default_factory for f in fields if f.default_factory is not missing
        }

    def __init__(self, /, *values: Any, **named: Any) -> None:
        count, own = len(values) + len(named), self.__dict__
        named.update(zip(self._names, values))
        own.update(self._defaults)
        for name in self._factories:
            own[name] = self._factories[name]()
        own.update(named)
        if len(named) != count or own.keys() != self._names.keys():
            raise TypeError(f"{type(self).__name__} takes {', '.join(self._names)}")

    @classmethod
    def _of(cls, named: dict[str, Any]) -> Self:
        """A quicker way to make one, for a caller that gives no unknown names."""
        made = object.__new__(cls)
        made.__dict__.update(cls._defaults, **named)
        return made if len(made.__dict__) == len(cls._names) else cls(**named)

    def _key(self) -> tuple[Any, ...]:
        return tuple([getattr(self, name) for name in self._compared])

    def __eq__(self, other: Any) -> bool:
        return self._key() == other._key() if type(other) is type(self) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        shown = (field.name for field in dataclasses.fields(self) if field.repr)  # type: ignore[arg-type]
        return f"{type(self).__name__}({', '.join(f'{n}={getattr(self, n)!r}' for n in shown)})"

    def __setattr__(self, name: str, value: object = None) -> NoReturn:
        raise dataclasses.FrozenInstanceError(f"cannot change the field {name!r}")

    __delattr__ = __setattr__
