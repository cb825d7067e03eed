"""Compiles a model unless the cache has it. A hit imports neither onnx nor the compiler."""

from __future__ import annotations

import contextlib
import json
import logging
import os
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from pliant import _fingerprints
from pliant._executable import Executable
from pliant.kernels.base.errors import Error
from pliant.kernels.base.limits import rare_collections
from pliant.kernels.base.process import NO_FORK
from pliant.serialization import container
from pliant.vm import cache
from pliant.vm.host import host_cpu

_QUIET_SECONDS = 2
_DATABASES = "pliant.kernels.schedule.databases.database"


@rare_collections()
def compiled(model: object, **options: Any) -> Executable:
    """As `pliant.compile`. Without a `progress`, a long compile says what it is doing."""
    source = _path_or_bytes(model)
    label = source if isinstance(source, str) else "a model in memory"
    progress = options.pop("progress", None)

    def build(is_kept: bool) -> Executable:
        with NO_FORK:
            from pliant._compile import compile

        return compile(model, progress=progress or _announcer(label, is_kept), **options)

    if source is None or (name := _entry_name(source, options)) is None:
        return build(is_kept=False)
    if found := _loaded(name):
        return found
    with cache.locked(name):
        if found := _loaded(name):  # Another process has just compiled it.
            return found
        made = build(is_kept=True)
        if _entry_name(source, options) != name:  # A file has changed meanwhile.
            return made
        size = sum(constant.data.nbytes for constant in made._stored.constants)
        with contextlib.suppress(OSError), cache.created(name, size) as file:
            container.write(made._stored, file)
            whole = os.path.abspath(source) if isinstance(source, str) else label
            cache.write(label_name(name), os.fsencode(whole))
    # Once they are mapped from the file, processes share one copy of the weights.
    return _loaded(name, verify_weights=False) or made


def label_name(name: str) -> str:
    """The entry that says where a model came from."""
    return cache.name_of("label", name.encode())


def _path_or_bytes(model: Any) -> str | bytes | None:
    if isinstance(model, str | os.PathLike):
        return os.fsdecode(model)
    if isinstance(model, bytes | bytearray | memoryview):
        return bytes(model)
    return None


def _entry_name(source: str | bytes, options: Mapping[str, Any]) -> str | None:
    """None where the result depends on more than plain data, or compiling has an effect."""
    databases = sys.modules.get(_DATABASES)
    is_tuned = databases is not None and databases.chosen_database(None) is not None
    is_for_cpu = "opencl" not in str(options.get("target"))
    if is_tuned or options.get("dump_ir") or not is_for_cpu or not cache.most_bytes():
        return None
    try:
        asked = {name: value for name, value in options.items() if value not in (None, False, ())}
        asked = {name: value for name, value in asked.items() if (name, value) != ("target", "cpu")}
        facts = [_fingerprints.of_model(source), _fingerprints.of_compiler(), repr(host_cpu())]
        key = json.dumps([*facts, sorted(asked.items())], default=_listed)
    except (OSError, TypeError, ValueError):  # The compiler will say what is wrong, if anything.
        return None
    return cache.name_of("model", key.encode())


def _listed(names: Iterable[str]) -> list[str]:
    if not isinstance(names, set | frozenset):
        raise TypeError(names)
    return sorted(names)


def _loaded(name: str, verify_weights: bool = True) -> Executable | None:
    with contextlib.suppress(OSError, Error), cache.opened(name) as file:
        cache.read(label_name(name))  # So that it lasts as long as the model.
        return Executable(container.read(file, name, verify_weights))
    return None


def _announcer(label: str, is_kept: bool) -> Callable[[str, int, int], None]:
    due = time.monotonic() + _QUIET_SECONDS

    def progress(stage: str, done: int, total: int) -> None:
        nonlocal due
        if time.monotonic() > due:
            due = float("inf")
            later = f" Later starts will load it from {cache.folder()}." * is_kept
            logging.getLogger("pliant").warning("Pliant is compiling %s.%s", label, later)

    return progress
