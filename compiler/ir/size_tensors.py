"""Small integer tensors that follow from shapes, whose elements are known as sizes.

Sizes do not wrap round, but tensors do. So arithmetic that might overflow stays a tensor. Its
elements as sizes are kept on the side, for the ops that take a shape from it and check them.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from pliant.compiler.ir.graph import Value, axes_of
from pliant.kernels.base.dtypes import BOOL, I32, I64
from pliant.kernels.ir.expr import Expr, loads, replace_loads, to_size
from pliant.kernels.ir.sizes import Shape, Size, Sym
from pliant.kernels.ir.terms import substitute

MAX_ELEMENTS_TRACKED = 64
SIZE_TYPES = (I64, I32, BOOL)


class Unwrapped(NamedTuple):
    """A tensor's `elements`, as long as `conditions` hold."""

    elements: Shape
    conditions: Shape


def as_sizes(shape: Shape, body: Expr, assumed: list[Size] | None = None) -> Shape | None:
    """The elements of a compute, if each is a size. See `to_size` for `assumed`."""
    dims = _small_dims(shape)
    if body.dtype not in SIZE_TYPES or dims is None:
        return None
    axes, elements = axes_of(shape), []
    for index in np.ndindex(*dims):
        at = {axis: i for axis, i in zip(axes, index) if isinstance(axis, Sym)}
        if (element := to_size(substitute(body, at), assumed)) is None:
            return None
        elements.append(element)
    return tuple(elements)


def unwrapped(value: Value, body: Expr, known: dict[Value, Unwrapped]) -> Unwrapped | None:
    """For the result of `body`, given the same for the tensors that it may read."""
    if value.dtype not in SIZE_TYPES or _small_dims(value.shape) is None:
        return None
    read = (element.tensor for element in loads(body))
    sources = [source for source in read if source.data is None and not source.elements]
    if not all(source in known for source in sources):
        return None
    views = {s: Value(s.name, s.dtype, s.shape, elements=known[s].elements) for s in sources}
    assumed = [condition for source in sources for condition in known[source].conditions]
    inlined = replace_loads(body, lambda load: views.get(load.tensor, load.tensor)[load.indices])
    elements = as_sizes(value.shape, inlined, assumed)
    return Unwrapped(elements, tuple(dict.fromkeys(assumed))) if elements else None


def _small_dims(shape: Shape) -> list[int] | None:
    dims = [dim for dim in shape if isinstance(dim, int)]
    return dims if len(dims) == len(shape) and math.prod(dims) <= MAX_ELEMENTS_TRACKED else None
