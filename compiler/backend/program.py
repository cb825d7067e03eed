"""From a module in destination-passing form to a program: tables, bytecode and machine code."""

from __future__ import annotations

from pliant.compiler.backend.bytecode import write_function
from pliant.compiler.backend.constants import ConstantPool, StoredConstants
from pliant.compiler.backend.device_code import write_device_code
from pliant.compiler.backend.machine_code import MachineCode
from pliant.compiler.backend.table import Table
from pliant.compiler.ir.graph import Module
from pliant.compiler.options import Options
from pliant.kernels.ir.kernel import Procedure
from pliant.vm.program.listings import Listings
from pliant.vm.program.program import Program


def write_program(
    module: Module, options: Options, code: MachineCode, stored: StoredConstants | None = None
) -> Program:
    table, pool = Table(module, code.symbol), ConstantPool()
    functions = tuple(write_function(module, name, table.row_of, pool) for name in module.functions)
    loops = {symbol: f.text for f, symbol in table.code.items() if isinstance(f, Procedure)}
    packers: dict[Procedure, str] = {}
    constants = pool.constants
    if stored:
        constants = stored.shared(constants, lambda f: packers.setdefault(f, code.symbol(f)))
    # Last, so that the workers have time.
    files = code.objects([*table.code, *packers], options.progress)
    return Program(
        target=str(options.target),
        cpu=options.target.cpu,
        triple=options.target.triple,
        inputs=module.inputs,
        outputs=module.outputs,
        states=module.states,
        folded_inputs=module.folded_inputs,
        functions=functions,
        packed_functions=tuple(table.rows),
        constants=tuple(constants),
        objects=tuple(file.image for file in files),
        listings=Listings(loops, [file.source for file in files]).packed(),
        strings=module.strings,
        fused_away=table.fused_away(),
        metadata=module.metadata,
        header=module.header,
        listed=module.listed,
        quantize=options.quantize or "",
        last=tuple(sorted(options.last)),
        opencl=write_device_code(table.code, options.target.device),
    )
