"""show what a .plx file holds, without running any of its code"""

from __future__ import annotations

import argparse
import functools
import re
import textwrap
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import pliant
from pliant._cli import cases, dims, layout, options
from pliant._cli.plan import Plan, plan_memory
from pliant._cli.signature import print_signature
from pliant._cli.text import (
    counted,
    fields,
    print_json,
    say,
    size,
    spare_width,
    suggest,
    table,
    tensor_type,
)
from pliant.kernels.base.dtypes import dtype_name
from pliant.kernels.base.errors import Error
from pliant.kernels.base.system.resources import usable_cores
from pliant.vm.program.bytecode import HOST
from pliant.vm.program.listings import Listings
from pliant.vm.program.program import Argument, PackedFunction, Port, Program
from pliant.vm.replay import feed_ports

SCHEMA = 1  # Goes up when a key of the JSON changes its meaning or goes away.
_KINDS = {"shape_func": "shape function", "external": "external function"}
_MOST_FOR_NAMES = 32  # A few kernels are named after a dozen ops.
_LEAST_FOR_NODES = 32  # The last two or three steps of a node's path.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="a .plx file")
    parser.add_argument("--target", help="of several in the file (default: the one that runs here)")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--function", metavar="NAME", help="one packed function in full, by name or index")
    add("--node", metavar="NAME", help="the packed functions that an ONNX node went into")
    add("--details", action="store_true", help="every packed function in full, but for its code")
    parser.add_argument("--llvm", action="store_true", help="with --function: its LLVM IR")
    parser.add_argument("--assembly", action="store_true", help="with --function: its assembly")
    parser.add_argument("--opencl", action="store_true", help="with --function: its OpenCL C")
    parser.add_argument("--bytecode", action="store_true", help="the annotated bytecode")
    parser.add_argument("--constants", action="store_true", help="every constant, largest first")
    parser.add_argument("--json", action="store_true", help="everything, for a program to read")
    parser.add_argument("--memory", action="store_true", help="the plan, at --dim or --inputs")
    options.add_threads(parser)
    cases.add_arguments(parser)


def main(args: argparse.Namespace) -> int:
    if args.model.suffix.lower() == ".onnx":
        raise Error(f"{args.model} is not compiled yet", f"run pliant compile {args.model} first")
    executable = pliant.load(args.model)
    if args.target is not None:
        executable._program = _level(executable, args.target)
    program = executable._program
    functions, detailed = program.packed_functions, True
    if args.function is not None:
        functions = _by_name(program, args.function)
    elif args.node is not None:
        functions = _by_node(program, args.node)
    else:
        detailed = False
    if (args.llvm or args.assembly or args.opencl) and (args.json or not detailed):
        raise Error(
            "code is shown for one function at a time", "add --function NAME, and no --json"
        )
    plans = _plans(args, program) if args.memory or args.dim or args.inputs else {}
    if args.json:
        print_json(_document(executable, functions, plans))
        return 0
    if detailed or args.details:
        for function in functions:
            _print_function(program, function)
            if detailed:
                _print_code(program, function, args)
    elif not (args.bytecode or args.constants or plans):
        _print_overview(executable)
        _print_table(functions)
    if args.constants:
        _print_constants(program)
    if args.bytecode:
        say(executable.disassemble().rstrip("\n"))
    for label, plan in plans.items():
        _print_plan(label, plan)
    return 0


def _level(executable: pliant.Executable, name: str) -> Program:
    for level in executable._stored.levels:
        if name in (level.target, level.full_target):
            return level
    raise Error(f"the file has no code for {name}", f"choose from {', '.join(executable.targets)}")


def _plans(args: argparse.Namespace, program: Program) -> dict[str, Plan]:
    threads = args.threads or usable_cores()
    plan_at, plans = functools.partial(plan_memory, program, threads=threads), {}
    for names, given, choice in cases.choices(args, feed_ports(program)):
        sizes = dims.resolve(feed_ports(program), given, choice, plan_at)
        plans[cases.label(names, choice) or "fixed sizes"] = plan_at(sizes)
    return plans


def _by_name(program: Program, name: str) -> tuple[PackedFunction, ...]:
    rows = program.packed_functions
    found = tuple(row for row in rows if name in (row.name, str(row.index), f"#{row.index}"))
    if not found:
        known = dict.fromkeys(row.name for row in rows)
        raise Error(f"there is no packed function {name!r}", suggest(name, known))
    return found


def _by_node(program: Program, name: str) -> tuple[PackedFunction, ...]:
    """By a node's name, or failing that by the name of a tensor that it computes."""
    rows = program.packed_functions
    found = tuple(row for row in rows if name in row.nodes) or tuple(
        row
        for row in rows
        if program.fused_away.get(name) == row.index
        or any(a.name == name and a.role in ("output", "inout") for a in row.arguments)
    )
    if not found:
        raise Error(
            f"no packed function comes from a node called {name!r}:"
            " either there is none, or it needs no work at run time",
            suggest(name, dict.fromkeys(node for row in rows for node in row.nodes)),
        )
    return found


def _print_overview(executable: pliant.Executable) -> None:
    program = executable._program
    print_signature(executable)
    say()
    weights = [constant.data.nbytes for constant in program.constants]
    largest = f", the largest {size(max(weights))}" if weights else ""
    repacked = sum(constant.packed_bytes for constant in program.constants)
    instructions = sum(len(function.code) for function in program.functions)
    kinds = Counter(function.kind for function in program.packed_functions)
    fields(
        [
            ("target", f"{program.target} ({' '.join([program.triple, *program.cpu.features])})"),
            ("also for", ", ".join(t for t in executable.targets if t != program.full_target)),
            ("constants", f"{size(sum(weights))} in {counted(len(weights), 'tensor')}{largest}"),
            (
                "weights",
                f"{size(repacked)} are laid out anew when a VM is made" if repacked else "",
            ),
            ("code", f"{size(sum(map(len, program.objects)))} of machine code"),
            ("bytecode", counted(instructions, "instruction")),
            ("functions", ", ".join(counted(n, _KINDS.get(k, k)) for k, n in kinds.items())),
        ]
    )
    say()


def _print_table(functions: Sequence[PackedFunction]) -> None:
    """A line for each. The types of results are left out where they would crowd out the nodes."""
    names = [_shortened(f.name, _MOST_FOR_NAMES, "_", "...") for f in functions]
    columns = {">#": [str(f.index) for f in functions], "function": names}
    if any(function.device != "cpu" for function in functions):
        columns["device"] = [function.device for function in functions]

    def room() -> int:
        return spare_width([list(columns), *zip(*columns.values())])

    results = [_result(function) for function in functions]
    if (width := room() - _LEAST_FOR_NODES - 2) >= _LEAST_FOR_NODES:
        columns["result"] = [_shortened(result, width, r"\[|, ", "...]") for result in results]
    width = room()
    columns["ONNX nodes"] = [_first_node(function.nodes, width) for function in functions]
    table(list(columns), zip(*columns.values()))
    noted: dict[str, list[str]] = {}
    for function in functions:
        for note in function.notes:
            noted.setdefault(note, []).append(f"#{function.index}")
    say()
    fields(("note", f"{note}: {' '.join(indices)}") for note, indices in noted.items())
    say("--function N shows one in full. See also --details, --constants and --memory.", "dim")


def _result(function: PackedFunction) -> str:
    if function.kind == "shape_func":
        return counted(len(function.results), "size")
    return next((a.text for a in function.arguments if a.role in ("output", "inout")), "")


def _shortened(text: str, width: int, separator: str, end: str) -> str:
    """`text`, or as many of its first parts as fit with `end` after them."""
    cuts = [text, *(text[: found.end()] + end for found in re.finditer(separator, text))]
    if len(text) <= width:
        return text
    return max((cut for cut in cuts if len(cut) <= width), key=len, default=min(cuts, key=len))


def _first_node(nodes: Sequence[str], width: int) -> str:
    more = f" +{len(nodes) - 1}" if len(nodes) > 1 else ""
    return layout.tail(nodes[0], width - len(more)) + more if nodes else ""


def _print_function(program: Program, function: PackedFunction) -> None:
    say(f"#{function.index} {function.name}  ({function.kind}, {function.device})", "bold")
    rows: list[tuple[str, str]] = [
        (role, _named(argument))
        for role in ("input", "inout", "output", "scratch", "size")
        for argument in function.arguments
        if argument.role == role
    ]
    rows += [("returns", text) for text in function.results]
    if function.shape_func is not None:
        sizer = program.packed_functions[function.shape_func]
        rows.append(("shape_func", f"#{sizer.index} {sizer.name}"))
    inside = [name for name, row in program.fused_away.items() if row == function.index]
    rows += [
        ("nodes", ", ".join(function.nodes)),
        ("ops", ", ".join(dict.fromkeys(function.op_types))),
        ("fused away", ", ".join(inside)),
        ("schedule", function.schedule),
        ("workload", function.workload),
        ("symbol", f"{function.symbol}, with {counted(function.num_args, 'argument')}"),
        *(("check", re.sub(r"\{\d\}", "_", check)) for check in function.checks),
        *(("note", note) for note in function.notes),
    ]
    fields(rows, indent=2, label_width=10)


def _print_code(program: Program, function: PackedFunction, args: argparse.Namespace) -> None:
    listings, symbol = Listings.unpack(program.listings), function.symbol
    texts = {"loops": listings.loops[symbol]} if symbol in listings.loops else {}
    if args.llvm:
        texts["LLVM IR"] = listings.llvm(symbol)
    if args.assembly:
        texts["assembly"] = listings.assembly(symbol, program.cpu, program.system)
    if args.opencl:
        source = program.opencl.source if program.opencl else ""
        found = re.search(rf"^[^\n]*\b{re.escape(symbol)}\(.*?^}}", source, re.M | re.S)
        texts["OpenCL C"] = found[0] if found else ""
    for title, text in texts.items():
        say(f"  {title}", "dim")
        say(textwrap.indent(text or "none", "    "))


def _named(argument: Argument) -> str:
    has_name = argument.name and argument.name != argument.text
    return f"{argument.name}: {argument.text}" if has_name else argument.text


def _print_constants(program: Program) -> None:
    ranked = sorted(enumerate(program.constants), key=lambda pair: -pair[1].data.nbytes)
    rows = [
        (
            str(index),
            c.name or "(unnamed)",
            tensor_type(c.data.dtype, c.data.shape),
            size(c.data.nbytes),
        )
        for index, c in ranked
    ]
    table([">#", "constant", "stored as", ">size"], rows)


def _print_plan(label: str, plan: Plan) -> None:
    def amount(count: int | None) -> str:
        return "?" if count is None else size(count)

    rows = []
    for storage in plan.storages:
        place = "" if storage.device == "cpu" else " on the device"
        title = f"output {storage.note}" if storage.kind == "output" else f"storage{place}"
        rows.append((title, "", amount(storage.bytes), ""))
        for tensor in storage.tensors if storage.kind == "storage" else ():
            offset = "?" if tensor.offset is None else f"{tensor.offset:,}"
            life = f"#{tensor.first} to #{tensor.last}"
            rows.append((f"  {tensor.name}", offset, amount(tensor.bytes), life))
    table([f"memory at {label}", ">offset", ">size", ">in use"], rows)
    say(f"{size(plan.peak_bytes)} held at once, and {size(plan.output_bytes)} of outputs.")
    if not plan.exact:
        say("Values decide some branches or sizes (?), which these totals leave out.")
        say("So a run may differ: profile measures one.")


def _document(
    executable: pliant.Executable, functions: Sequence[PackedFunction], plans: dict[str, Plan]
) -> object:
    """Spelled out key by key, since programs depend on it. docs/command-line.md describes it."""
    program = executable._program
    return {
        "schema": SCHEMA,
        "target": program.target,
        "targets": executable.targets,
        "cpu_features": program.cpu.features,
        "inputs": [_port(port) for port in program.inputs],
        "outputs": [_port(port) for port in program.outputs],
        "state": executable.state,
        "constants": [
            {
                "index": index,
                "name": constant.name,
                "dtype": dtype_name(constant.data.dtype),
                "shape": constant.data.shape,
                "bytes": constant.data.nbytes,
                "device": "cpu" if constant.device == HOST else "opencl",
            }
            for index, constant in enumerate(program.constants)
        ],
        "packed_functions": [
            {
                "index": function.index,
                "name": function.name,
                "kind": function.kind,
                "device": function.device,
                "num_args": function.num_args,
                "arguments": [
                    {"role": argument.role, "name": argument.name, "type": argument.text}
                    for argument in function.arguments
                ],
                "results": function.results,
                "shape_func": function.shape_func,
                "op_types": function.op_types,
                "nodes": function.nodes,
                "schedule": function.schedule,
                "workload": function.workload,
                "notes": function.notes,
            }
            for function in functions
        ],
        "fused_away": program.fused_away,
        "bytecode": executable.disassemble().splitlines(),
        "memory": [{"case": label, **asdict(plan)} for label, plan in plans.items()],
    }


def _port(port: Port) -> object:
    return {
        "name": port.name,
        "kind": port.kind,
        "optional": port.optional,
        "dtype": dtype_name(port.dtype),
        "shape": port.shape,
        "index_limit": port.index_limit,
    }
