"""The arguments that a module is traced on."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from pliant.kernels.base.errors import Error

# In place of a size of 1. It is not 2 or 3, which a module is likely to have a meaning for.
_WIDE = 5


class Example:
    """`axes` has, for each of `tensors`, the entries of `dynamic_shapes` by axis.

    `plain_shapes` is `dynamic_shapes` with each size of 1 fixed, unless the user chose them.
    """

    def __init__(self, module: Any, given: Any, dynamic_shapes: Any) -> None:
        if given is None:
            raise Error(
                "a torch.nn.Module needs example inputs",
                "give `compile` example_inputs=(x,), or give `tune` what torch.export.export makes",
            )
        args = () if isinstance(given, Mapping) else given
        args = tuple(args) if isinstance(args, tuple | list) else (args,)
        signature = inspect.signature(module.forward)
        try:
            bound = signature.bind(*args, **(given if isinstance(given, Mapping) else {}))
        except TypeError as error:
            raise Error(
                f"`example_inputs` do not fit {type(module).__name__}.forward: {error}",
                f"its parameters are {', '.join(signature.parameters)}",
            ) from None
        arguments = dict(bound.arguments)
        for name, parameter in signature.parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                arguments |= arguments.pop(name, {})
        # The exporter pairs keywords with `dynamic_shapes` by the order of the parameters.
        kwargs = arguments if isinstance(given, Mapping) else {}
        self._leaves, self._tree = pytree.tree_flatten((args, kwargs))
        self.tensors = [leaf for leaf in self._leaves if torch.is_tensor(leaf)]
        self.shapes = [tuple(tensor.shape) for tensor in self.tensors]
        for leaf in self._leaves:
            if not (torch.is_tensor(leaf) or isinstance(leaf, int | float | str | None)):
                raise Error(
                    f"`example_inputs` hold a value of type {type(leaf).__name__}",
                    "give tensors, numbers and strings, or lists, tuples and dicts of them",
                )
        self.is_automatic = dynamic_shapes is None
        if self.is_automatic:
            dynamic_shapes = self._automatic(module, args, kwargs, least=0)
        if hasattr(dynamic_shapes, "dynamic_shapes"):  # A ShapesCollection or AdditionalInputs.
            dynamic_shapes = dynamic_shapes.dynamic_shapes(module, args, kwargs)
        self.dynamic_shapes = self.plain_shapes = dynamic_shapes
        if self.is_automatic:
            self.plain_shapes = self._automatic(module, args, kwargs, least=2)
        self.axes = list(_axes(arguments, dynamic_shapes))

    def _automatic(self, module: Any, args: Any, kwargs: Any, least: int) -> Any:
        found = torch.export.ShapesCollection()
        for tensor in {id(tensor): tensor for tensor in self.tensors}.values():
            sizes = enumerate(tensor.shape)
            found[tensor] = {axis: torch.export.Dim.AUTO for axis, n in sizes if n >= least}
        return found.dynamic_shapes(module, args, kwargs)

    def widened(self) -> list[tuple[int, ...]]:
        """Its shapes, without a 1 in a batch or in a dim that was asked to be dynamic."""

        def may_grow(axis: int, entry: object) -> bool:
            is_fixed = entry is None or isinstance(entry, int) or entry == torch.export.Dim.STATIC
            return axis == 0 if self.is_automatic else not is_fixed

        return [
            tuple(_WIDE if n == 1 and may_grow(i, axes.get(i)) else n for i, n in enumerate(shape))
            for shape, axes in zip(self.shapes, self.axes)
        ]

    def at(self, shapes: Sequence[Sequence[int]]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Arguments and keywords, cut or repeated to `shapes`.

        They are copies, since a module may write to them, and since the exporter would take a
        tensor that is given twice for one input.
        """
        remaining = iter(shapes)

        def resized(leaf: Any) -> Any:
            if not torch.is_tensor(leaf):
                return leaf
            for axis, size in enumerate(next(remaining)):
                if size != leaf.shape[axis]:
                    places = torch.arange(size, device=leaf.device) % leaf.shape[axis]
                    leaf = leaf.index_select(axis, places)
            return leaf.detach().clone(memory_format=torch.contiguous_format)

        args, kwargs = pytree.tree_unflatten(map(resized, self._leaves), self._tree)
        return args, kwargs


def _axes(value: Any, entry: Any) -> Iterator[dict[int, Any]]:
    """An entry of the wrong form counts as none here. The exporter says what is wrong with it."""
    by_place = dict(enumerate(entry)) if isinstance(entry, list | tuple) else {}
    entries = dict(entry) if isinstance(entry, Mapping) else by_place
    if torch.is_tensor(value):
        yield entries
    elif not pytree.tree_is_leaf(value):
        children, _ = pytree.tree_flatten_with_path(value, is_leaf=lambda item: item is not value)
        for place, ((step,), child) in enumerate(children):
            yield from _axes(child, entries.get(getattr(step, "key", place), by_place.get(place)))
