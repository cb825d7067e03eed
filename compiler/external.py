"""How a user hands nodes of a model to code of their own."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

from pliant.kernels.base.dtypes import DType
from pliant.kernels.base.errors import Error
from pliant.vm.builtins import PREFIX


class TensorType(NamedTuple):
    """What a shape rule sees of an input. Dims are ints, or symbolic sizes with `+ - * // %`."""

    dtype: DType
    shape: tuple[Any, ...]


@dataclass(frozen=True)
class External:
    """Makes nodes call the function that `VirtualMachine(exe, externals={name: ...})` supplies.

    It takes the nodes whose type is `op_type` (in `domain`, if that is given) and whose name is in
    `nodes` (if those are given). With neither, `op_type` is `name`.

    `shape_rule(*inputs, **attributes)` gives a `(dtype, shape)` pair, or a list with one for each
    output. A standard op needs none. The node's `attributes` named here are passed to the function
    as tensors after the inputs. Only calls that are `pure` may be dropped or moved.
    """

    name: str
    shape_rule: Callable[..., Any] | None = None
    _: KW_ONLY
    op_type: str | None = None
    domain: str | None = None
    nodes: Sequence[str] = ()
    attributes: Sequence[str] = ()
    pure: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name or self.name.startswith(PREFIX):
            hint = f"use a string that does not start with {PREFIX!r}"
            raise Error(f"an external function cannot be named {self.name!r}", hint)
        if not (self.shape_rule is None or callable(self.shape_rule)):
            raise Error(f"the shape rule of external function {self.name!r} is not callable")
        for field in "nodes", "attributes":
            given = getattr(self, field)
            is_list = isinstance(given, Iterable) and not isinstance(given, str)
            names = tuple(given) if is_list else () if given is None else (given,)
            if not all(isinstance(name, str) for name in names):
                who = f"external function {self.name!r}"
                raise Error(f"`{field}` of {who} must be a list of names, not {given!r}")
            object.__setattr__(self, field, names)
