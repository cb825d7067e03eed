"""A model as C source: its bytecode, tables and messages, in the structs of `vm/c/model.h`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from pliant.compiler.export.borders import border_fields, constant_for
from pliant.compiler.export.c_text import Code, Definitions, Item, encoded, spelled
from pliant.compiler.export.refusals import ADVANCE, SEED
from pliant.kernels.base import abi
from pliant.kernels.base.dtypes import BY_NAME
from pliant.kernels.base.target import ARM_FEATURES, X86_FEATURES, Cpu, family
from pliant.serialization import weights
from pliant.vm.encoder import EncodedProgram, Encoder
from pliant.vm.native import layout
from pliant.vm.program.bytecode import Instruction, Opcode
from pliant.vm.program.program import PackedFunction, Program

_FEATURES = {"x86_64": X86_FEATURES, "aarch64": ARM_FEATURES}
_SITES = {Opcode.LOAD_CONST, Opcode.INVOKE_OP, Opcode.CALL}
_SITES |= {Opcode.ALLOC_STORAGE, Opcode.ALLOC_OUTPUT, Opcode.ALLOC_STATE}


def layout_header(architecture: str) -> str:
    """The numbers that the C host shares with the core and with the compiler."""
    numbers = {
        name: value
        for scope in (vars(abi), vars(layout), Opcode.__members__)
        for name, value in scope.items()
        if name.isupper() and isinstance(value, int)
    }
    features = _FEATURES[architecture]
    numbers |= {f"FEATURE_{f.upper().replace('.', '_')}": 1 << n for n, f in enumerate(features)}
    macros = {
        "WEIGHTS_HEADER": weights.HEADER_BYTES,
        "WEIGHTS_MAGIC": spelled(int.from_bytes(weights.MAGIC, "little")),
        "FEATURE_NAMES": ", ".join(map(spelled, features)),
        "CPU_LEVELS": ", ".join(f'{{"{cpu.level}", {_mask(cpu)}}}' for cpu in family(architecture)),
        "DTYPES": ", ".join(
            f'{{{constant_for(dtype)}, "{name}", {dtype.itemsize}}}'
            for name, dtype in sorted(BY_NAME.items(), key=lambda pair: (len(pair[0]), pair[0]))
        ),
    }
    lines = [f"enum {{ {name} = {value:d} }};" for name, value in numbers.items()]
    return "\n".join([*lines, *(f"#define {name} {text}" for name, text in macros.items()), ""])


def model_source(
    name: str, levels: Sequence[Program], prefixes: Sequence[str], file: weights.WeightsFile
) -> str:
    data, program = Definitions(), levels[0]
    symbols = (row.symbol for level in levels for row in level.packed_functions)
    streams = [*dict.fromkeys(symbol for symbol in symbols if symbol.startswith(ADVANCE))]
    writers = [_Level(*pair, streams, file, data) for pair in zip(levels, prefixes)]
    strings = program.strings
    order = sorted(range(len(strings)), key=lambda index: encoded(strings[index]))
    model: Item = {
        "runtime": Code("RUNTIME"),
        "weights_name": f"{name}.weights",
        "weights_bytes": file.size,
        "weights_checksum": file.checksum,
        "tables": data.array("int64_t", [*(n for span in file.tables for n in span), 0, 0]),
        **border_fields(program, data),
        "string_count": len(strings),
        "strings": data.texts(strings),
        "sorted_strings": data.array("int64_t", order),
        "stream_count": len(streams),
        "level_count": len(levels),
        "levels": data.array("level", [writer.fields() for writer in writers]),
    }
    declared = (f"int32_t {s}(int64_t *, pliant_context *);\n" for w in writers for s in w.symbols)
    return (
        f'#include "model.h"\n{"".join(declared)}{data}'
        f"static const pliant_model model = {spelled(model)};\n"
        f"PLIANT_API const pliant_model *pliant_get_{name}(void) {{ return &model; }}\n"
    )


def _mask(cpu: Cpu) -> int:
    return sum(1 << _FEATURES[cpu.architecture].index(feature) for feature in cpu.features)


class _Level:
    def __init__(
        self,
        program: Program,
        prefix: str,
        streams: Sequence[str],
        file: weights.WeightsFile,
        data: Definitions,
    ) -> None:
        self._program, self._prefix, self._file, self._data = program, prefix, file, data
        self._builtins = {SEED: -1} | {symbol: n for n, symbol in enumerate(streams)}
        self.symbols: dict[str, None] = {}

    def fields(self) -> Item:
        program, data, rows = self._program, self._data, self._program.packed_functions
        # The library fills in the addresses, and a built-in traps to it.
        addresses = [None if row.symbol in self._builtins else 0 for row in rows]
        code = Encoder(program, addresses, [0] * len(program.constants), True).encode("plain")
        sites = [*self._sites(code)]
        constants: list[Item] = [
            {
                "offset": self._file.offset_of(constant.data),
                "bytes": constant.data.nbytes,
                "packer": self._code(constant.packer) if constant.packer else None,
                "packed_bytes": constant.packed_bytes,
            }
            for constant in program.constants
        ]
        return {
            "target": f"cpu:{program.cpu.level}",
            "features": _mask(program.cpu),
            "word_count": len(code.words),
            "words": data.array("int64_t", code.words.tolist()),
            "site_count": len(sites),
            "sites": data.array("site", sites),
            "function_count": len(rows),
            "functions": data.array("pliant_function", map(self._listed, rows)),
            "callees": data.array("callee", map(self._callee, rows)),
            "constant_count": len(constants),
            "constants": data.array("constant", constants),
            "largest_frame": program.largest_frame,
            "most_arguments": program.most_arguments,
        }

    def _code(self, symbol: str) -> Code:
        self.symbols[self._prefix + symbol] = None
        return Code(self._prefix + symbol)

    def _sites(self, code: EncodedProgram) -> Iterator[Item]:
        for offset, instruction in code.sources.items():
            if instruction.opcode in _SITES:
                yield {
                    "offset": offset,
                    "opcode": int(instruction.opcode),
                    "immediate": instruction.immediate,
                    "note": self._note(instruction),
                }

    def _note(self, instruction: Instruction) -> str | None:
        """What a message calls it."""
        program, note = self._program, instruction.note
        match instruction.opcode:
            case Opcode.CALL:
                return repr(program.functions[instruction.immediate].name)
            case Opcode.ALLOC_OUTPUT:
                names = [port.name for port in program.outputs for _ in port.tensors]
                return repr(names[instruction.immediate]) + f" of {note}" * bool(note)
        return note if instruction.opcode == Opcode.ALLOC_STORAGE else None

    def _listed(self, row: PackedFunction) -> Item:
        return {
            "name": row.name,
            "kind": row.kind,
            "symbol": row.symbol,
            "schedule": row.schedule,
            "op_types": self._data.texts([*row.op_types, None]),
            "nodes": self._data.texts([*row.nodes, None]),
            "num_args": row.num_args,
            "shape_func": -1 if row.shape_func is None else row.shape_func,
        }

    def _callee(self, row: PackedFunction) -> Item:
        is_external = row.kind == "external"
        return {
            "code": None if is_external else self._code(row.symbol),
            "builtin": self._builtins.get(row.symbol, Code("NOT_BUILTIN")),
            "check_count": 0 if is_external else len(row.checks),
            "checks": self._data.texts(row.checks),
            "description": row.title if is_external else row.name,
        }
