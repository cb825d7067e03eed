"""The way into the compiler."""

from __future__ import annotations

import numbers
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from pliant._executable import Executable
from pliant.compiler.external import External
from pliant.compiler.frontends.onnx import import_model
from pliant.compiler.frontends.torch import from_torch
from pliant.compiler.ir.graph import Module
from pliant.compiler.levels import compile_levels
from pliant.compiler.options import OPTIMISATIONS, RENAMED_OPTIMISATIONS, ROUNDINGS, Options
from pliant.compiler.pipeline import compile_module
from pliant.compiler.targets import parse_targets
from pliant.ir import Builder
from pliant.kernels.base.errors import Error, UnsupportedError
from pliant.kernels.base.limits import deep_recursion, rare_collections
from pliant.kernels.base.process import keeping_interrupts
from pliant.kernels.ir.estimates import typical_sizes
from pliant.kernels.schedule.databases.database import Database, chosen_database

T = TypeVar("T")


def compile(
    model: object,
    *,
    example_inputs: object = None,
    dynamic_shapes: object = None,
    target: str | Sequence[str] = "cpu",
    shapes: Mapping[str, Any] | None = None,
    typical: Mapping[str, int] | None = None,
    overridable: Iterable[str] | bool = False,
    quantize: str | None = None,
    state: Mapping[str, str] | str | None = None,
    last: Iterable[str] = (),
    database: Database | None = None,
    max_function_args: int | None = None,
    externals: Iterable[External] = (),
    pin: Mapping[str, str] | None = None,
    keep: Iterable[str] = (),
    disable: Iterable[str] = (),
    dump_ir: str | os.PathLike[str] | None = None,
    progress: Callable[[str, int, int], None] | None = None,
) -> Executable:
    """Compile a path, bytes, an `onnx.ModelProto` or a `pliant.ir.Builder`, for any input shape.

    `model` may also be PyTorch's: an `ExportedProgram`, an `ONNXProgram`, or an `nn.Module` with
    `example_inputs`, which are a tuple, one tensor or a dict of keyword arguments. Every dim that
    the module lets vary is dynamic, unless `dynamic_shapes` says which, as for `torch.export`.

    `target` may be a list, or a name such as "cpu:x86-64-all". The best that a CPU has then runs.
    `shapes` maps a dim's name to a size or to another name, or an input's name to its whole shape.
    `typical` maps a dim's name to its usual size, for which code is chosen. Any size still runs.
    `overridable` names initializers that a run may replace, or is True for all that are inputs too.
    `quantize` is "int8" or "int4", to round the weights and what they are multiplied by.
    `state` maps inputs to the outputs that feed them in the next run, or is "auto". The VM then
    keeps those tensors. Of the outputs that `last` names, only the last position is computed.
    `database` overrides default schedules: see `pliant.tuning`.
    `pin` maps a node's name or an op type to "cpu" or "opencl".
    `keep` names tensors that must not be fused away, and `disable` optimisations to leave out.
    `dump_ir` is a folder for the module after each pass. `progress(stage, done, total)` is told of
    each step. Several threads may compile at once.
    """
    if not isinstance(dump_ir, str | os.PathLike | None):
        raise Error(f"`dump_ir` must be the path of a folder, not {dump_ir!r}")
    check_progress(progress)
    targets = parse_targets(target)
    options = Options(
        targets[0],
        argument_limit(max_function_args),
        frozenset(_listed("keep", keep, str)),
        frozenset(
            RENAMED_OPTIMISATIONS.get(name, name) for name in _listed("disable", disable, str)
        ),
        None if dump_ir is None else Path(dump_ir),
        database=chosen_database(database),
        quantize=rounding(quantize),
        state=state_names(state),
        last=last_names(last),
        typical=_typical(typical),
    )
    for name in sorted(options.disable.difference(OPTIMISATIONS)):
        raise Error(f"there is no optimisation {name!r}", f"choose from {', '.join(OPTIMISATIONS)}")
    if pin is not None:
        options = replace(options, pin=_pins(pin, options))
    if progress is not None:
        options = replace(options, progress=progress)
    user_code = _listed("externals", externals, External)
    opened = (
        overridable
        if isinstance(overridable, bool)
        else frozenset(_listed("overridable", overridable, str))
    )

    def imported() -> Module:
        asked = options.keep, opened, options.state, options.last
        if exported := from_torch(model, example_inputs, dynamic_shapes):
            module = exported.guarded(import_model(exported.model, shapes, user_code, *asked))
        else:
            module = import_model(importable(model), shapes, user_code, *asked)
        _check_dims(options.typical, module)
        return module

    def build() -> Executable:
        if len(targets) > 1:
            return Executable(compile_levels(imported(), options, targets))
        # No name holds the module, so that the back end can let go of weights it has packed.
        return Executable(compile_module(imported(), options))

    try:
        options.progress("reading the model", 0, 1)
        # Around the import too, so that another thread's end cannot lower the limit under it.
        with deep_recursion(), rare_collections(), typical_sizes(options.typical):
            return keeping_interrupts(build)
    except RecursionError:
        raise UnsupportedError("the model is nested too deeply to compile") from None
    except MemoryError:
        raise Error("there is not enough memory to compile the model") from None


def argument_limit(given: object) -> int | None:
    if given is None:
        return None
    if isinstance(given, bool) or not isinstance(given, numbers.Integral) or int(given) < 1:
        raise Error(f"`max_function_args` must be an int from 1 up, not {given!r}")
    return int(given)


def _typical(given: object) -> dict[str, int]:
    if not isinstance(given, Mapping | None):
        raise Error(f"`typical` must map the names of dims to sizes, not {given!r}")
    for name, size in (given or {}).items():
        if (
            isinstance(size, bool)
            or not isinstance(size, numbers.Integral)
            or not 0 < int(size) < 1 << 40
        ):
            raise Error(
                f"the typical size of {name!r} must be an int from 1 to 2**40, not {size!r}"
            )
    return {name: int(size) for name, size in (given or {}).items()}


def _check_dims(names: Iterable[str], module: Module) -> None:
    dims = dict.fromkeys(s.name.partition("@")[0] for s in module.functions["main"].symbols)
    for name in (name for name in names if name not in dims):
        known = ", ".join(repr(dim) for dim in dims if not dim.startswith("%")) or "none"
        raise Error(
            f"`typical` names {name!r}, which is no dynamic dim", f"the inputs have {known}"
        )


def rounding(given: object) -> str | None:
    if given is None or (isinstance(given, str) and given in ROUNDINGS):
        return given
    raise Error(f"`quantize` must be {' or '.join(map(repr, ROUNDINGS))}, not {given!r}")


def state_names(given: object) -> Mapping[str, str] | str | None:
    if given is None or (isinstance(given, str) and given == "auto"):
        return given
    if isinstance(given, Mapping) and all(isinstance(n, str) for n in (*given, *given.values())):
        return dict(given)
    raise Error(f"`state` must be 'auto', or map input names to output names, not {given!r}")


def last_names(given: object) -> frozenset[str]:
    return frozenset(_listed("last", given, str))


def check_progress(given: object) -> None:
    if not (given is None or callable(given)):
        raise Error(f"`progress` must be a function of (stage, done, total), not {given!r}")


def importable(model: object) -> object:
    """`model` in a form that `import_model` takes."""
    if exported := from_torch(model):
        return exported.model
    return model._finish() if isinstance(model, Builder) else model


def _pins(pin: object, options: Options) -> dict[str, str]:
    places = sorted({"cpu", options.target.kind})
    if not isinstance(pin, Mapping) or not all(
        isinstance(name, str) and isinstance(place, str) and place in places
        for name, place in pin.items()
    ):
        choices = " or ".join(map(repr, places))
        raise Error(f"for this target `pin` must map node names to {choices}, not {pin!r}")
    return dict(pin)


def _listed(option: str, given: object, kind: type[T]) -> list[T]:
    """One item may stand for a list of itself, and None for an empty one."""
    if given is None:
        return []
    items = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    checked = [item for item in items if isinstance(item, kind)]
    if len(checked) < len(items) or isinstance(given, Mapping):
        raise Error(f"`{option}` must be a list of {kind.__name__}, not {given!r}")
    return checked
