"""The module as text, at any stage."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from pliant.compiler.ir import graph
from pliant.compiler.ir.graph import Block, Module, Node, Value
from pliant.compiler.ir.lowered import DeviceCopy, Fused, Launch
from pliant.kernels.ir.kernel import Kernel
from pliant.kernels.ir.loops import format_body


def format_module(module: Module) -> str:
    kernels = dict.fromkeys(
        node.callee
        for node in module.all_nodes()
        if isinstance(node, Launch) and isinstance(node.callee, Kernel)
    )
    names = {kernel: f"loops{number}" for number, kernel in enumerate(kernels)}
    lines = [
        line for name, b in module.functions.items() for line in _block(f"fn {name}", b, names)
    ]
    for kernel, name in names.items():
        buffers = [f"{b}: {b.type_text}" for b in (*kernel.inputs, *kernel.outputs)]
        lines += [f"kernel {name}({_list([*buffers, *kernel.sizes])}):", *_indented(kernel.lines())]
    return "\n".join(lines) + "\n"


def _block(title: str, block: Block, kernels: dict[Kernel, str]) -> Iterator[str]:
    yield f"{title}({_list([*map(_typed, block.params), *block.symbols])}):"
    for node in block.nodes:
        if isinstance(node, graph.Require) and node.condition == 1:
            continue
        head, inner = _node(node, kernels)
        defined = _list([*map(_typed, node.outputs), *node.symbols])
        source = _list(repr(origin.name) for origin in node.origins if origin.name)
        yield f"  {defined}{' = ' * bool(defined)}{head}{'  # ' * bool(source)}{source}"
        yield from _indented(_indented(inner))
    yield f"  return {_list([*block.results, *block.result_sizes])}"


def _node(node: Node, kernels: dict[Kernel, str]) -> tuple[str, Iterable[str]]:
    operands = _list(node.operands())
    match node:
        case graph.Compute():
            return f"[{_list(node.axes)}] -> {node.body}", ()
        case graph.Concat():
            return f"concat({operands}, axis={node.axis})", ()
        case graph.Require():
            return f"require {node.condition}", ()
        case graph.Routine():
            return f"routine({operands}) over [{_list(node.axes)}]", format_body(node.body)
        case graph.Branch():
            arms = zip(("then", "else"), node.blocks)
            return f"if {node.condition}", [line for t, b in arms for line in _block(t, b, kernels)]
        case graph.Loop():
            head = f"loop({_list([*node.initial, *node.initial_sizes])}) while {node.condition}"
            return head, _block("body", node.body, kernels)
        case graph.Call():
            return f"{node.function}({_list([*node.arguments, *node.argument_sizes])})", ()
        case graph.External():
            return f"external {node.name!r}({operands})", ()
        case DeviceCopy():
            return f"device_copy({operands})", ()
        case Fused():
            return "fused", Kernel((), (), (), node.axes, node.stages).lines()
        case Launch(Kernel()):
            return f"{kernels[node.kernel]}({_list([*node.operands(), *node.argument_sizes])})", ()
    return f"{type(node).__name__.lower()}({operands})", ()


def _typed(value: Value) -> str:
    return f"{value}: {value.type_text}"


def _list(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


def _indented(lines: Iterable[str]) -> Iterator[str]:
    return ("  " + line for line in lines)
