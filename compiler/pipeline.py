"""The passes, in order, from an imported module to a program."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from pliant.compiler.backend.constants import StoredConstants
from pliant.compiler.backend.machine_code import MachineCode
from pliant.compiler.backend.program import write_program
from pliant.compiler.ir.graph import Block, Module
from pliant.compiler.ir.printer import format_module
from pliant.compiler.ir.verifier import Verifier
from pliant.compiler.options import Options
from pliant.compiler.passes.dead_code import remove_dead_code
from pliant.compiler.passes.devices.arguments import merge_copies, merge_sizes, tighter_budget
from pliant.compiler.passes.devices.copies import place_devices
from pliant.compiler.passes.devices.pins import check_pins, fence_pins
from pliant.compiler.passes.devices.scopes import assign_scopes
from pliant.compiler.passes.fusion.fuser import fuse
from pliant.compiler.passes.fusion.lower import lower
from pliant.compiler.passes.graph.denormal_weights import flush_weights
from pliant.compiler.passes.graph.fold_constants import fold_constants
from pliant.compiler.passes.graph.hoist import hoist_products
from pliant.compiler.passes.graph.inline_masks import inline_masks
from pliant.compiler.passes.graph.reciprocals import use_reciprocals
from pliant.compiler.passes.graph.small_channel_conv import pack_small_channel_convs
from pliant.compiler.passes.graph.tied_weights import tie_weights
from pliant.compiler.passes.graph.winograd import use_winograd
from pliant.compiler.passes.memory.manifest_alloc import manifest_alloc
from pliant.compiler.passes.memory.ownership import settle_ownership
from pliant.compiler.passes.memory.plan import plan_memory
from pliant.compiler.passes.pack_weights import pack_weights
from pliant.compiler.passes.quantized.block_products import use_block_products
from pliant.compiler.passes.quantized.integer_arithmetic import use_integer_arithmetic
from pliant.compiler.passes.quantized.pack_levels import pack_levels
from pliant.compiler.passes.quantized.round_weights import round_weights
from pliant.compiler.passes.scheduling import schedule
from pliant.compiler.passes.state.keep_state import keep_state
from pliant.compiler.passes.state.last import keep_last
from pliant.kernels.base.dtypes import Array
from pliant.kernels.base.errors import Error, FileError
from pliant.kernels.base.limits import deep_recursion
from pliant.kernels.base.target import Target, baseline
from pliant.kernels.ir.estimates import estimate
from pliant.kernels.ir.terms import forget_results
from pliant.vm.debug.disassembler import disassemble
from pliant.vm.host import host_cpu
from pliant.vm.levels import VerifiedProgram
from pliant.vm.machine import VirtualMachine
from pliant.vm.program.program import Port, Program, TensorInfo


@dataclass(frozen=True)
class Pass:
    """A function from a module to a module. `disable=[name]` leaves it out if it `is_optional`."""

    name: str
    run: Callable[[Module, Options], Module]
    applies: Callable[[Options], bool] = lambda options: True
    is_optional: bool = False


def _on_cpu(options: Options) -> bool:
    return options.target.device is None


def _on_device(options: Options) -> bool:
    return options.target.device is not None


def _limits_arguments(options: Options) -> bool:
    return options.argument_limit is not None


def _results_of(block: Block) -> list[Array] | None:
    """Runs a block that has no params, as code that any CPU of this kind would run alike."""
    tensors = (
        TensorInfo(value.dtype, tuple(map(estimate, value.shape))) for value in block.results
    )
    ports = tuple(Port(str(number), (tensor,)) for number, tensor in enumerate(tensors))
    options = Options(Target("cpu", baseline(host_cpu().architecture)), folds_routines=False)
    program = compile_module(Module({"main": block}, (), ports), options)
    try:
        return list(VirtualMachine(VerifiedProgram(program), threads=1).run({}).values())
    except Error:  # It is left to fail in the runs that come to it.
        return None


GRAPH_PASSES = (
    Pass("import", lambda module, options: module),  # So that the module is dumped and verified.
    Pass("dead_code", remove_dead_code),
    Pass("fold_constants", partial(fold_constants, keeps_levels=True, run=_results_of)),
    Pass("keep_state", keep_state, lambda options: bool(options.state)),
    Pass("state_dead_code", remove_dead_code, lambda options: bool(options.state)),
    Pass("keep_last", keep_last, lambda options: bool(options.last)),
    Pass("round_weights", round_weights, lambda options: options.quantize is not None),
    Pass("integer_arithmetic", use_integer_arithmetic, is_optional=True),
    Pass("integer_dead_code", remove_dead_code),
    Pass("fold_dequantized", fold_constants),
    Pass("flush_weights", flush_weights, is_optional=True),
    Pass("inline_masks", inline_masks, is_optional=True),
    Pass("reciprocals", use_reciprocals, is_optional=True),
    Pass("hoist", hoist_products, is_optional=True),
    Pass("winograd", use_winograd, _on_cpu, is_optional=True),
    Pass("pack_small_channel_conv", pack_small_channel_convs, _on_cpu, is_optional=True),
    Pass("block_products", use_block_products, _on_cpu, is_optional=True),
    Pass("tie_weights", tie_weights, _on_cpu, is_optional=True),
    Pass("pack_levels", pack_levels),
    Pass("rewritten_dead_code", remove_dead_code),
)
# These run again, with a tighter budget, if a scheduled kernel has too many arguments.
LOWERING_PASSES = (
    Pass("merge_copies", merge_copies, _limits_arguments),
    Pass("pins", fence_pins, _on_device),
    Pass("fuse", fuse),
    Pass("fused_dead_code", remove_dead_code),
    Pass("lower", lower),
    Pass("devices", place_devices, _on_device),
    Pass("ownership", settle_ownership),
    Pass("merge_sizes", merge_sizes),
    Pass("scopes", assign_scopes, _on_device),
)
SCHEDULE = Pass("schedule", schedule)
PACK_WEIGHTS = Pass("pack_weights", pack_weights)
MEMORY_PASSES = (
    Pass("manifest_alloc", manifest_alloc),
    Pass("manifest_dead_code", remove_dead_code),
    Pass("plan_memory", plan_memory),
)
PASSES = (*GRAPH_PASSES, *LOWERING_PASSES, SCHEDULE, PACK_WEIGHTS, *MEMORY_PASSES)


def compile_module(
    module: Module, options: Options, stored: StoredConstants | None = None
) -> Program:
    with deep_recursion(), MachineCode(options.target) as code:
        options = replace(options, on_scheduled=code.symbol)
        # Each module takes the place of the last, so that weights are let go once they are packed.
        module = lower_and_schedule(module, options)[1]
        module = run_passes(module, [PACK_WEIGHTS, *MEMORY_PASSES], options)
        program = write_program(module, options, code, stored)
    forget_results()
    _dump(options, len(PASSES), "bytecode", partial(disassemble, program))
    return program


def lower_and_schedule(module: Module, options: Options) -> tuple[Module, Module]:
    """Gives the module before and after scheduling."""
    if _on_device(options):
        check_pins(module, options)
    graph = run_passes(module, GRAPH_PASSES, options)
    while True:
        lowered = run_passes(graph, LOWERING_PASSES, options)
        scheduled = run_passes(lowered, [SCHEDULE], options)
        if (budget := tighter_budget(scheduled, options)) is None:
            return lowered, scheduled
        options = replace(options, tightened_budget=budget)


def run_passes(module: Module, passes: Sequence[Pass], options: Options) -> Module:
    """Runs those that apply, and verifies the result of each."""
    verifier = Verifier()
    for step in passes:
        if step.applies(options) and not (step.is_optional and step.name in options.disable):
            number = PASSES.index(step)
            options.progress("optimising", number, len(PASSES))
            module = step.run(module, options)
            _dump(options, number, step.name, partial(format_module, module))
            verifier.verify(module)
    return module


def _dump(options: Options, number: int, name: str, text: Callable[[], str]) -> None:
    if options.dump_ir is not None:
        try:
            options.dump_ir.mkdir(parents=True, exist_ok=True)
            path = options.dump_ir / f"{number:02}-{name}.txt"
            path.write_text(text(), encoding="utf-8", errors="replace")
        except OSError as error:
            raise FileError(f"cannot write to {options.dump_ir}: {error.strerror}") from error
