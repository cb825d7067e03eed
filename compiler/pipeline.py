"""The passes, in order, from an imported module to a program."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from pliant.compiler.backend.bytecode import Shared, write_function
from pliant.compiler.backend.constants import ConstantPool
from pliant.compiler.backend.device_code import write_device_code
from pliant.compiler.backend.machine_code import ObjectFile, SymbolTable, compile_objects
from pliant.compiler.backend.table import Table
from pliant.compiler.ir.graph import Module
from pliant.compiler.ir.lowered import Layouts
from pliant.compiler.ir.printer import format_module
from pliant.compiler.ir.verifier import verify
from pliant.compiler.options import Options
from pliant.compiler.passes.dead_code import remove_dead_code
from pliant.compiler.passes.devices.arguments import (
    argument_limit,
    first_budget,
    merge_copies,
    merge_sizes,
    tighter_budget,
)
from pliant.compiler.passes.devices.choice import fence_pins
from pliant.compiler.passes.devices.copies import assign_scopes, place_devices
from pliant.compiler.passes.fusion.fuser import fuse
from pliant.compiler.passes.fusion.lower import lower
from pliant.compiler.passes.graph.hoist import hoist_products
from pliant.compiler.passes.graph.reciprocals import use_reciprocals
from pliant.compiler.passes.graph.small_channel_conv import pack_small_channel_convs
from pliant.compiler.passes.graph.tied_weights import tie_weights
from pliant.compiler.passes.graph.winograd import use_winograd
from pliant.compiler.passes.memory.ownership import settle_ownership
from pliant.compiler.passes.scheduling import Scheduled, schedule_kernels
from pliant.kernels.base.errors import FileError
from pliant.kernels.codegen.llvm.machine import triple
from pliant.kernels.ir.kernel import Kernel, Procedure
from pliant.vm.program.listings import Listings
from pliant.vm.program.program import Program

_RECURSION_LIMIT = 8000  # Code generation recurses over a kernel's expression, which fusion bounds.


def compile_module(module: Module, options: Options) -> Program:
    with deep_recursion():
        lowered, layouts, scheduled = lower_and_schedule(module, options)
        del module  # So that only the lowered one holds weights.
        return generate(lowered, layouts, scheduled, options, ConstantPool())


def lower_and_schedule(
    module: Module, options: Options
) -> tuple[Module, Layouts, dict[Kernel, Scheduled]]:
    budget: int | None = first_budget(options)
    while budget is not None:
        lowered, layouts = lower_module(module, options, budget)
        scheduled = schedule_kernels(lowered, options)
        budget = tighter_budget(lowered, scheduled, options, budget)
    return lowered, layouts, scheduled


def lower_module(
    module: Module, options: Options, budget: int | None = None
) -> tuple[Module, Layouts]:
    """`budget` is how many arguments fusion may give a kernel, by its own estimate."""
    layouts, device = Layouts(), options.target.device
    limit = first_budget(options) if budget is None else budget
    passes: dict[str, Callable[[Module], Module]] = {
        "import": lambda m: m,
        "dead_code": lambda m: remove_dead_code(m, options.keep),
        "reciprocals": use_reciprocals,
        "hoist": hoist_products,
        "winograd": lambda m: use_winograd(m, options),
        "deepen": lambda m: pack_small_channel_convs(m, options),
        "tie_weights": lambda m: tie_weights(m, options),
        "rewritten_dead_code": lambda m: remove_dead_code(m, options.keep),
        "merge_copies": lambda m: merge_copies(m, limit),
        "pins": lambda m: fence_pins(m, options),
        "fuse": lambda m: fuse(m, layouts, options, limit),
        "fused_dead_code": lambda m: remove_dead_code(m, options.keep),
        "devices": lambda m: place_devices(m, layouts, options),
        "ownership": lambda m: settle_ownership(m, layouts),
        "lower": lambda m: lower(m, layouts, options),
        "merge_sizes": merge_sizes,
        "scopes": lambda m: assign_scopes(m, layouts, options),
    }
    if device is None:
        del passes["pins"], passes["devices"], passes["scopes"]
    if argument_limit(options) is None:
        del passes["merge_copies"], passes["merge_sizes"]
    for number, (name, run) in enumerate(passes.items()):
        options.progress("optimising", number, len(passes))
        if name in options.disable and name != "fuse":
            continue
        module = run(module)
        _dump(options, f"{number:02}-{name}.txt", lambda m=module: format_module(m))  # type: ignore[misc]
        verify(module)
    return module, layouts


def generate(
    module: Module,
    layouts: Layouts,
    scheduled: dict[Kernel, Scheduled],
    options: Options,
    constants: ConstantPool,
    compile_code: Callable[[SymbolTable, Options], list[ObjectFile]] = compile_objects,
) -> Program:
    """The tuner calls this over and over, and caches through the last two arguments."""
    tensor_names = [
        port.name if port.is_plain else "" for port in module.outputs for _ in port.tensors
    ]
    table = Table(module.names, dict(zip(module.functions["main"].results, tensor_names)))
    shared = Shared(module, layouts, scheduled, options, table, constants)
    options.progress("packing weights", 0, 1)
    functions = tuple(write_function(name, shared) for name in module.functions)
    files = compile_code(table.code, options)
    loops = {symbol: f.text for f, symbol in table.code.items() if isinstance(f, Procedure)}
    return Program(
        target=str(options.target),
        cpu=options.target.cpu,
        triple=triple(options.target.cpu),
        inputs=module.inputs,
        outputs=module.outputs,
        functions=functions,
        packed_functions=tuple(table.rows),
        constants=tuple(shared.constants.constants),
        objects=tuple(file.image for file in files),
        listings=Listings(loops, [file.source for file in files]).packed(),
        strings=module.strings,
        fused_away=table.fused_away(),
        metadata=module.metadata,
        opencl=write_device_code(table.code, options.target.device),
    )


def _dump(options: Options, name: str, text: Callable[[], str]) -> None:
    if options.dump_ir is not None:
        try:
            options.dump_ir.mkdir(parents=True, exist_ok=True)
            (options.dump_ir / name).write_text(text(), encoding="utf-8", errors="replace")
        except OSError as error:
            raise FileError(f"cannot write to {options.dump_ir}: {error.strerror}") from error


@contextmanager
def deep_recursion() -> Iterator[None]:
    before = sys.getrecursionlimit()
    sys.setrecursionlimit(max(before, _RECURSION_LIMIT))
    try:
        yield
    finally:
        sys.setrecursionlimit(before)
