"""Inputs made up from a model's signature: indices in range and masks open."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence

import numpy as np

from pliant._cli.values import Feed
from pliant.kernels.base.dtypes import BOOL, FLOATS, NARROW_INTEGERS, STRING, Array
from pliant.kernels.base.errors import InputError
from pliant.kernels.base.system.resources import usable_bytes
from pliant.vm.program.program import Port

_BYTES_PER_ELEMENT = 16  # At most: a value as it is drawn, and again in the input's type.


def complete(ports: Sequence[Port], given: Feed, sizes: Mapping[str, int]) -> Feed:
    """`given`, and a generated value for every other input."""
    wanted = [port for port in ports if port.name not in given]
    for port in wanted:
        if port.kind != "tensor" and not port.optional:
            raise InputError(
                f"input {port.name!r} has no single shape to generate", "give it with --inputs"
            )
    declared = {port.name: port.shape or () for port in ports}
    shapes = {
        name: [sizes.get(dim, 1) if isinstance(dim, str) else dim for dim in shape]
        for name, shape in declared.items()
    }
    # What an input called `lengths` most likely measures: the second axis of the first batch.
    length = next((shape[1] for shape in shapes.values() if len(shape) > 1), 1)
    rng = np.random.default_rng(0)
    made: Feed = {
        port.name: None if port.optional else _values(port, shapes[port.name], length, rng)
        for port in wanted
    }
    return made | given


def _values(port: Port, shape: Sequence[int], length: int, rng: np.random.Generator) -> Array:
    dtype, words = port.dtype, re.findall("[a-z]+", port.name.lower())
    if math.prod(size or 1 for size in shape) * _BYTES_PER_ELEMENT > usable_bytes():
        raise InputError(f"input {port.name!r} is too large to generate with shape {list(shape)}")
    values: object
    if dtype == STRING:
        values = "text"
    elif dtype == BOOL or "mask" in port.name.lower():
        values = 1
    elif dtype in FLOATS:
        values = rng.standard_normal(shape, np.float32)
    elif {"position", "positions"} & set(words) and shape:
        values = np.arange(shape[-1]) % (port.index_limit or max(shape[-1], 1))
    elif port.index_limit:
        largest = 1 if dtype in NARROW_INTEGERS else int(np.iinfo(dtype).max)
        values = rng.integers(min(port.index_limit, largest + 1), size=shape)
    elif {"len", "lens", "length", "lengths"} & set(words):
        values = length
    elif dtype in (np.int8, np.uint8):  # Pixels or quantised values.
        values = rng.integers(1, 128, size=shape)
    else:  # Fit to be a count, a size or a divisor.
        values = 1
    return np.broadcast_to(np.asarray(values), shape).astype(dtype, order="C")
