"""External functions that the runtime supplies itself.

A row whose symbol is "pliant.NAME" calls `BUILTINS["pliant.NAME"]` as a Python external, with the
VM's `Services` before its tensors. In "pliant.NAME:JSON", the JSON object gives keyword arguments.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from random import Random

from pliant.vm.dtypes import Array

PREFIX = "pliant."


@dataclass(frozen=True)
class Services:
    """What a VM offers to its built-ins."""

    random: Random


def _seed(services: Services, seed: Array) -> None:
    seed[...] = services.random.getrandbits(63)


BUILTINS: dict[str, Callable[..., object]] = {"pliant.seed": _seed}
