"""The passes, in order, from an imported module to a program."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from pliant._errors import FileError
from pliant.compiler.backend.bytecode import Shared, write_function
from pliant.compiler.backend.machine_code import compile_objects
from pliant.compiler.backend.scheduling import schedule_kernels
from pliant.compiler.backend.table import Table
from pliant.compiler.fusion.fuser import fuse
from pliant.compiler.graph import Module
from pliant.compiler.lowered import Layouts
from pliant.compiler.options import Options
from pliant.compiler.passes.dead_code import remove_dead_code
from pliant.compiler.passes.hoist import hoist_products
from pliant.compiler.passes.lower import lower
from pliant.compiler.passes.ownership import settle_ownership
from pliant.compiler.passes.reciprocals import use_reciprocals
from pliant.compiler.passes.tied_weights import tie_weights
from pliant.compiler.passes.winograd import use_winograd
from pliant.compiler.printer import format_module
from pliant.compiler.verifier import verify
from pliant.kernels.llvm.machine import triple
from pliant.vm.program import Program

_DEFAULT_ARGUMENT_LIMIT = 128
_RECURSION_LIMIT = 8000  # Code generation recurses over a kernel's expression, which fusion bounds.


def compile_module(module: Module, options: Options) -> Program:
    with _deep_recursion():
        module, layouts = lower_module(module, options)
        return _generate(module, layouts, options)


def lower_module(module: Module, options: Options) -> tuple[Module, Layouts]:
    layouts = Layouts()
    limit = options.max_function_args or _DEFAULT_ARGUMENT_LIMIT
    passes: dict[str, Callable[[Module], Module]] = {
        "import": lambda m: m,
        "dead_code": remove_dead_code,
        "reciprocals": use_reciprocals,
        "hoist": hoist_products,
        "winograd": lambda m: use_winograd(m, options),
        "tie_weights": lambda m: tie_weights(m, options),
        "rewritten_dead_code": remove_dead_code,
        "fuse": lambda m: fuse(m, layouts, options, limit),
        "fused_dead_code": remove_dead_code,
        "ownership": lambda m: settle_ownership(m, layouts),
        "lower": lambda m: lower(m, layouts, options),
    }
    for number, (name, run) in enumerate(passes.items()):
        options.progress("optimising", number, len(passes))
        if name in options.disable and name != "fuse":
            continue
        module = run(module)
        _dump(options, f"{number:02}-{name}.txt", lambda m=module: format_module(m))  # type: ignore[misc]
        verify(module)
    return module, layouts


def _generate(module: Module, layouts: Layouts, options: Options) -> Program:
    tensor_names = [
        port.name if port.is_plain else "" for port in module.outputs for _ in port.tensors
    ]
    table = Table(module.names, dict(zip(module.functions["main"].results, tensor_names)))
    shared = Shared(module, layouts, schedule_kernels(module, options), options, table)
    options.progress("packing weights", 0, 1)
    functions = tuple(write_function(name, shared) for name in module.functions)
    return Program(
        target=str(options.target),
        cpu=options.target.cpu,
        triple=triple(options.target.cpu),
        inputs=module.inputs,
        outputs=module.outputs,
        functions=functions,
        packed_functions=tuple(table.rows),
        constants=tuple(shared.constants.constants),
        objects=tuple(compile_objects(table.code, options)),
        strings=module.strings,
        fused_away=table.fused_away(),
        metadata=module.metadata,
    )


def _dump(options: Options, name: str, text: Callable[[], str]) -> None:
    if options.dump_ir is not None:
        try:
            options.dump_ir.mkdir(parents=True, exist_ok=True)
            (options.dump_ir / name).write_text(text(), encoding="utf-8", errors="replace")
        except OSError as error:
            raise FileError(f"cannot write to {options.dump_ir}: {error.strerror}") from error


@contextmanager
def _deep_recursion() -> Iterator[None]:
    before = sys.getrecursionlimit()
    sys.setrecursionlimit(max(before, _RECURSION_LIMIT))
    try:
        yield
    finally:
        sys.setrecursionlimit(before)
