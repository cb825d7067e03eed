"""The module as text, at any level. `parser` reads it back, and docs/ir.md describes it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from pliant.compiler.ir.allocations import InvokeOp, Limit, ShapeCall
from pliant.compiler.ir.forms import NO_STRINGS, NODE_FORMS
from pliant.compiler.ir.graph import (
    Block,
    Branch,
    Call,
    Compute,
    Level,
    Loop,
    Module,
    Node,
    Origin,
    Routine,
    Value,
)
from pliant.compiler.ir.lowered import Fused, Launch, ScheduledKernel
from pliant.kernels.base.dtypes import Array, DType, dtype_name
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Tensor
from pliant.kernels.ir.kernel import Kernel
from pliant.kernels.ir.sizes import Sym
from pliant.kernels.ir.text.forms import settings
from pliant.kernels.ir.text.loop_printer import LoopPrinter, format_kernel, format_procedure
from pliant.kernels.ir.text.spelling import Names, format_number, quoted, unquoted
from pliant.vm.program.bytecode import HOST
from pliant.vm.program.program import Port, TensorInfo

_MOST_ELEMENTS_INLINE = 16
_FORMS = {form.kind: form for form in NODE_FORMS}
# The fields that have a syntax of their own, and so are not among a call's arguments.
_NOT_ARGUMENTS = ("outputs", "symbols", "origins", "info", "axes", "stages", "body")


def format_module(module: Module) -> str:
    """Large constants are printed without their content, which `elided_constants` gives."""
    constant_names, constants = _constants(module)
    callee_names, callees = Names(), dict[Kernel | ScheduledKernel, str]()
    for node in module.all_nodes():
        if isinstance(node, Launch | InvokeOp):
            callees[node.callee] = callee_names.add(node.callee, node.info.name)
    sections = [list(_header(module)), _Printer((), constant_names, {}).constants(constants)]
    for name, block in module.functions.items():
        sections.append(_Printer(_roots(block), constant_names, callees).graph(name, block))
    sections += (_callee(name, callee) for callee, name in callees.items())
    return "\n\n".join("\n".join(lines) for lines in sections if lines) + "\n"


def elided_constants(module: Module) -> dict[str, Array]:
    """What `parse_module` needs beside the text of `module`, by the names in that text."""
    names, constants = _constants(module)
    large = {value: data for value, data in constants.items() if _inline(data) is None}
    return {names.add(value, value.name): data for value, data in large.items()}


def _constants(module: Module) -> tuple[Names, dict[Value, Array]]:
    names, constants = Names(), {}
    for block in module.functions.values():
        for value in block.captured:
            if value.data is not None:
                constants[value] = value.data
                names.add(value, value.name)
    return names, constants


def _inline(data: Array) -> Array | None:
    """A broadcast dim is cut to one element. It must stay broadcast, since passes fold along it."""
    if data.size and not any(data.strides):
        return data[(0,) * data.ndim + (...,)]
    distinct = data[tuple(slice(None if stride else 1) for stride in data.strides)]
    return distinct if distinct.size <= _MOST_ELEMENTS_INLINE else None


def _elements(data: Array, dtype: DType) -> str:
    if data.ndim == 0:
        return format_number(data.tobytes(), dtype)
    rows = range(len(data) if data.size else 0)
    return f"[{', '.join(_elements(data[row, ...], dtype) for row in rows)}]"


def _header(module: Module) -> Iterator[str]:
    if module.level is not Level.GRAPH:
        yield f"level {module.level.name.lower()}"
    yield from (f"metadata {key!r} = {value!r}" for key, value in module.metadata.items())
    if module.strings != NO_STRINGS:
        yield f"strings {list(module.strings)!r}"
    yield from (f"input {_port(port)}" for port in module.inputs)
    yield from (f"folded {_port(port)}" for port in module.folded_inputs)
    yield from (f"output {_port(port)}" for port in module.outputs)
    for group in module.states:
        given = ", ".join(f"{k}={_listed(v)!r}" for k, v in settings(group, ("tensor",)).items())
        yield f"state {_carrier(group.tensor)} with {given}"
    if header := _with(module.header):
        yield f"metadata{header}"
    yield from (f"metadata {x.name!r}{_with(x, 'name')}" for x in module.listed)


def _with(record: object, *shown: str) -> str:
    given = ", ".join(f"{k}={_listed(v)!r}" for k, v in settings(record, shown).items())
    return " with " * bool(given) + given


def _listed(setting: object) -> object:
    return list(setting) if isinstance(setting, tuple) else setting


def _carrier(tensor: TensorInfo) -> str:
    def dim(dim: int | str) -> str:
        return dim if isinstance(dim, str) and quoted(dim) == dim else repr(dim)

    return f"{dtype_name(tensor.dtype)}[{', '.join(map(dim, tensor.shape))}]"


def _port(port: Port) -> str:
    types = map(_carrier, port.tensors)
    return f"{port.name!r}: {', '.join(types)}{_with(port, 'name', 'tensors')}"


def _callee(name: str, callee: Kernel | ScheduledKernel) -> list[str]:
    if isinstance(callee, Kernel):
        return format_kernel(name, callee)
    facts = settings(callee, ("procedure", "output_count"), description="", workload="")
    return format_procedure(name, callee.procedure, callee.output_count, facts)


def _roots(block: Block) -> tuple[Any, ...]:
    """The terms in a block's text, near enough to tell which of them are shared."""
    roots: list[Any] = [block.result_sizes, *(param.shape for param in block.params)]
    for node in block.nodes:
        roots += ((v.shape, v.layout.strides, v.layout.offset, v.elements) for v in node.outputs)
        roots += node.terms(), *map(_roots, node.blocks)
        if isinstance(node, ShapeCall):
            roots += node.results, *(check.terms() for check in node.checks)
    return tuple(roots)


def _origins(origins: Sequence[Origin]) -> str:
    def text(origin: Origin) -> str:
        if not origin.op_type:
            return repr(origin.name)
        return quoted(origin.op_type) + f" {origin.name!r}" * bool(origin.name)

    return f"  # {', '.join(map(text, origins))}" if origins else ""


class _Printer(LoopPrinter):
    """Prints one graph function. Its values and symbols have one name throughout it."""

    def __init__(
        self, roots: tuple[Any, ...], constants: Names, callees: dict[Kernel | ScheduledKernel, str]
    ) -> None:
        super().__init__(roots, constants)
        self.callees = callees

    def constants(self, constants: dict[Value, Array]) -> list[str]:
        for value, data in constants.items():
            inline = _inline(data)
            content = "" if inline is None else f" = {_elements(inline, value.dtype)}"
            self.line(f"const {self.tensor(value)}{content}")
        return self.lines

    def graph(self, name: str, block: Block) -> list[str]:
        for thing in _defined(block):
            self.bind(thing)
        dims = dict.fromkeys(n for param in block.params for n in param.shape if isinstance(n, Sym))
        is_implied = name == "main" and block.symbols == tuple(dims)
        is_implied &= all(symbol is sizes.symbol(symbol.name) for symbol in block.symbols)
        params = self.declarations(block.params, () if is_implied else block.symbols)
        with self.indented(self.wrapped(f"fn {quoted(name)}", params, ":")):
            for value in block.captured:
                self.name(value)
            self.nodes(block, "return")
        return self.lines

    def tensor(self, tensor: Tensor) -> str:
        text = super().tensor(tensor)
        if not isinstance(tensor, Value):
            return text
        layout = tensor.layout
        if layout.strides is not None:
            text += f" strides[{self.terms(layout.strides)}]"
        if layout.root is not None:
            text += f" in {self.name(layout.root)}"
        if layout.offset != 0:
            text += f" at {self.bound(layout.offset)}"
        if layout.device != HOST:
            text += " on device"
        if tensor.elements is not None:
            text += f" elements[{self.terms(tensor.elements)}]"
        return text + " as" * bool(tensor.labels) + "".join(f" {s!r}" for s in tensor.labels)

    def declarations(self, values: Iterable[Value], symbols: Iterable[Sym]) -> list[str]:
        return [*map(self.tensor, values), *map(self.variable, symbols)]

    def nodes(self, block: Block, ending: str) -> None:
        for node in block.nodes:
            self.node(node)
        if results := [*map(self.argument, (*block.results, *block.result_sizes))]:
            self.line(f"{ending} {', '.join(results)}")

    def block(self, header: str, block: Block) -> None:
        with self.scope(_roots(block)), self.indented(header):
            self.nodes(block, "yield")

    def node(self, node: Node) -> None:
        if isinstance(node, ShapeCall):
            self.shape_call(node)
            return
        defined = ", ".join(self.declarations(node.outputs, node.symbols))
        head, origins = f"{defined} = " * bool(defined), _origins(node.origins)
        match node:
            case Compute(axes, body, is_reshape, note):
                given = ["is_reshape=True"] * is_reshape + [f"note={note!r}"] * bool(note)
                tail = f" with {', '.join(given)}" * bool(given) + origins
                self.elementwise(defined, node.output, axes, body, tail)
            case Branch(condition, then, otherwise):
                self.block(f"{head}if {self.term(condition)}{self.taking(then)}:{origins}", then)
                self.block(f"else{self.taking(otherwise)}:", otherwise)
            case Loop(condition=condition, body=body):
                carried = ", ".join(self.declarations(body.params, body.symbols))
                call = f"{self.call(node, 'condition')} as ({carried})"
                self.block(f"{head}{call} while {self.term(condition)}:{origins}", body)
            case Routine(axes, body, scratch):
                call = self.call(node, "scratch")
                with self.scope(node.terms()), self.indented(f"{head}{call}:{origins}"):
                    self.declare_buffers(node.terms(), scratch)
                    self.rows(axes, (), body)
            case Fused(axes, stages):
                call = self.call(node)
                with self.scope(node.terms()), self.indented(f"{head}{call}:{origins}"):
                    self.declare_buffers(node.terms())
                    self.rows(axes, stages, ())
            case _:
                self.line(f"{head}{self.call(node)}{origins}")

    def taking(self, arm: Block) -> str:
        return f" taking {', '.join(map(self.name, arm.params))}" if arm.params else ""

    def call(self, node: Node | Limit, *without: str) -> str:
        form = _FORMS[type(node)]
        arguments = self.arguments(form, node, (*_NOT_ARGUMENTS, *without))
        if isinstance(node, Launch | InvokeOp):
            target = self.callees[node.callee]
            arguments += self.keywords(settings(node.info, name=unquoted(target)))
        elif isinstance(node, Call):
            target = quoted(node.function)
        else:
            target = repr(getattr(node, form.target)) if form.target else ""
        return f"{form.word}{' ' * bool(target)}{target}({', '.join(arguments)})"

    def shape_call(self, node: ShapeCall) -> None:
        """It opens no scope, so that the nodes after it use the names of the sizes it computes."""
        steps = (*node.reads, *node.checks)
        implied = tuple(dict.fromkeys(origin for step in steps for origin in step.origins))
        origins = "" if node.origins == implied else _origins(node.origins)
        with self.indented(f"{self.call(node, 'reads', 'checks', 'limits', 'results')}:{origins}"):
            for step in steps:
                self.node(step)
            for limit in node.limits:
                self.line(self.call(limit))
            if node.results:
                self.line(f"yield {self.terms(node.results)}")


def _defined(block: Block) -> Iterator[Value | Sym]:
    yield from block.symbols
    yield from block.params
    for node in block.nodes:
        yield from node.symbols
        yield from node.outputs
        for inner in node.blocks:
            yield from _defined(inner)
