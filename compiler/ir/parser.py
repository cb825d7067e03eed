"""Reads the text that `printer` writes. It needs lark, so nothing that compiles imports it."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from lark import Token

from pliant.compiler.ir.allocations import InvokeOp, Limit, ShapeCall
from pliant.compiler.ir.forms import NO_STRINGS, NODE_FORMS
from pliant.compiler.ir.graph import (
    Block,
    Branch,
    Compute,
    Layout,
    Level,
    Module,
    Node,
    Origin,
    ReadSizes,
    Require,
    Value,
)
from pliant.compiler.ir.lowered import CallInfo, Launch, ScheduledKernel
from pliant.kernels.base.dtypes import Array, bits_type, dtype_name
from pliant.kernels.ir import sizes
from pliant.kernels.ir.estimates import estimate
from pliant.kernels.ir.kernel import Kernel
from pliant.kernels.ir.loops import Buffer
from pliant.kernels.ir.sizes import Sym
from pliant.kernels.ir.text.form_parser import build, field_types, fits, forms_of, from_call
from pliant.kernels.ir.text.grammar import Grammar, ParseError, Tree, fault
from pliant.kernels.ir.text.loop_parser import LoopParser, branches, name_in
from pliant.kernels.ir.text.spelling import stored_type, unquoted
from pliant.kernels.ir.text.term_parser import dtype_of, string
from pliant.vm.program.bytecode import DEVICE
from pliant.vm.program.program import Header, Listed, Port, StateGroup, TensorInfo

__all__ = ["ParseError", "parse_module"]

_RULES = r"""
start: _NL? (level | metadata | strings | _border | constant | function | kernel)*
_border: input | folded | output | state | header | listed
header: "metadata" settings _NL
listed: "metadata" STRING [settings] _NL
level: "level" NAME _NL
metadata: "metadata" STRING "=" STRING _NL
strings: "strings" list _NL
input: "input" _port
folded: "folded" _port
output: "output" _port
_port: STRING ":" _list{carrier} [settings] _NL
state: "state" carrier settings _NL
carrier: NAME list
constant: "const" tensor ["=" formula] _NL
function: "fn" NAME _params ":" _NL block

block: _INDENT (let | var | _node | "pass" _NL)* [results] _DEDENT
results: ("return" | "yield") _list{formula}? _NL
_node: compute | plain | branch | loop | nest | shape_call
compute: defined element [settings] _end wheres
plain: [defined] instruction _end
branch: [defined] "if" formula [taking] ":" _end block "else" [taking] ":" _NL block
loop: [defined] instruction "as" _params "while" formula ":" _end block
nest: [defined] (ROUTINE | FUSED) "(" arguments ")" ":" _end body
shape_call: SHAPE_FUNC "(" arguments ")" ":" _end block
defined: _list{_declaration} "="
instruction: NAME [NAME | STRING] "(" arguments ")"
taking: "taking" _list{NAME}
_end: origins _NL
origins: ("#" _list{origin})?
origin: NAME STRING? | STRING

ROUTINE: "routine"
FUSED: "fused"
SHAPE_FUNC: "shape_func"
"""


def parse_module(text: str, constants: Mapping[str, Array] | None = None) -> Module:
    """`constants` has the content of each `const` that the text gives none, by its name there.

    Raises a `ParseError`. The module is not verified.
    """
    return _Parser(constants or {}).module(grammar().parse(text))


@functools.cache
def grammar() -> Grammar:
    return Grammar(_RULES)


class _Parser(LoopParser):
    def __init__(self, constants: Mapping[str, Array]) -> None:
        super().__init__()
        self.constants = constants
        self.callees: dict[str, Kernel | ScheduledKernel] = {}

    def module(self, tree: Tree) -> Module:
        module = Module({}, (), (), NO_STRINGS)
        for kernel in branches(tree, "kernel"):
            _add_once(self.callees, kernel.children[1], str, self.callee(kernel))
        for constant in branches(tree, "constant"):
            self.declare(name_in(constant.children[0]), partial(self.constant, constant))
        for item in tree.children:
            match item.data, item.children:
                case "constant", [tensor, _]:
                    self.look_up(name_in(tensor))  # Checks it, even if nothing uses it.
                case "level", [name]:
                    if name.upper() not in Level.__members__:
                        raise fault(name, f"choose from {', '.join(Level.__members__).lower()}")
                    module.level = Level[name.upper()]
                case "metadata", [key, value]:
                    module.metadata[string(key)] = string(value)
                case "strings", [table]:
                    module.strings = tuple(self.typed(s, str, "a string") for s in table.children)
                case "input", _:
                    module.inputs += (self.port(item),)
                case "folded", _:
                    module.folded_inputs += (self.port(item),)
                case "output", _:
                    module.outputs += (self.port(item),)
                case "state", [carrier, settings]:
                    tensor, given = self.carrier(carrier), self.keywords(settings)
                    module.states += (build(item, StateGroup, given, tensor=tensor),)
                case "header", [settings]:
                    module.header = build(item, Header, self.keywords(settings))
                case "listed", [name, settings]:
                    given = self.keywords(settings)
                    module.listed += (build(item, Listed, given, name=string(name)),)
                case "function", [name, params, block]:
                    _add_once(module.functions, name, unquoted, self.function(params, block))
        return module

    def carrier(self, tree: Tree) -> TensorInfo:
        def dim(tree: Tree) -> Any:
            is_name = tree.data == "name"
            return unquoted(tree.children[0]) if is_name else self.typed(tree, int | str, "a dim")

        dtype, dims = tree.children
        return TensorInfo(dtype_of(dtype), tuple(map(dim, dims.children)))

    def port(self, tree: Tree) -> Port:
        name, *carriers, settings = tree.children
        tensors = tuple(map(self.carrier, carriers))
        port: Port = build(tree, Port, self.keywords(settings), name=string(name), tensors=tensors)
        return port

    def callee(self, tree: Tree) -> Any:
        function, count, facts = self.loop_function(tree)
        if isinstance(function, Kernel):
            return function
        given = {"description": "", "workload": "", **facts}
        return build(tree, ScheduledKernel, given, procedure=function, output_count=count)

    def value(self, tree: Tree) -> Value:
        name, dtype, shape, *attributes = tree.children
        value, layout = Value(unquoted(name), dtype_of(dtype), self.shape(shape)), Layout()
        for attribute in attributes:
            match attribute.data, attribute.children:
                case "strides", _:
                    layout = replace(layout, strides=self.strides(attribute, shape))
                case "inside", [root]:
                    layout = replace(layout, root=self.value_named(root))
                case "offset", [offset]:
                    layout = replace(layout, offset=self.size(offset))
                case "device", _:
                    layout = replace(layout, device=DEVICE)
                case "elements", [elements]:
                    value.elements = self.shape(elements)
                case "labels", labels:
                    value.labels += tuple(map(string, labels))
        value.layout = layout
        return value

    def value_named(self, name: Token) -> Value:
        if not isinstance(value := self.look_up(name), Value):
            raise fault(name, f"{name} is not a tensor")
        return value

    def constant(self, tree: Tree) -> Value:
        tensor, content = tree.children
        value, name = self.value(tensor), name_in(tensor)
        dtype, dims = stored_type(value.dtype), tuple(map(estimate, value.shape))
        if dims != value.shape:
            raise fault(tensor, "a constant's dims must be integers")
        if content is None:
            value.data = data = self.constants.get(name)
            if data is None or (data.dtype, data.shape) != (dtype, dims):
                raise fault(name, f"`constants` must give {name} as {dtype_name(dtype)}{[*dims]}")
            return value

        def numbers(tree: Tree) -> Any:
            if tree.data == "list":
                return [numbers(child) for child in tree.children]
            return self.number(tree, value.dtype)

        try:
            data = np.array(numbers(content), bits_type(dtype)).view(dtype)
            data = data if data.size else data.reshape(dims)
            value.data = data if data.shape == dims else np.broadcast_to(data, dims)
        except ValueError:
            raise fault(content, f"these numbers do not have the shape {[*dims]}") from None
        return value

    def function(self, params: Tree, block: Tree) -> Block:
        """A dim that nothing declares is a further symbol of the function."""
        with self.scope():
            self.open(params, block)
            shapes = (tensor.children[2] for tensor in branches(params, "tensor"))
            implied = []
            for name in (dim.children[0] for shape in shapes for dim in branches(shape, "name")):
                if name not in self.names.maps[0]:
                    implied.append(symbol := sizes.symbol(unquoted(name)))
                    self.names[name] = symbol
            values, symbols = self.declared(params)
            return self.contents(block, values, (*symbols, *implied))

    def open(self, params: Tree | None, block: Tree) -> None:
        """Declares all that a block defines, since a layout may name a value that comes later."""
        self.declare_all(params.children if params else (), self.value)
        for part in (block, *(call.children[-1] for call in branches(block, "shape_call"))):
            self.enter(part, self.value)
            for defined in (d for node in _nodes(part) for d in branches(node, "defined")):
                self.declare_all(defined.children, self.value)

    def contents(self, block: Tree, params: tuple[Value, ...], symbols: tuple[Sym, ...]) -> Block:
        nodes = tuple(self.members(block))
        for node, tree in zip(nodes, _nodes(block)):
            if not isinstance(node, Node):
                raise fault(tree, "a limit belongs in a shape_func")
        ending = block.children[-1]
        results = [*map(self.read, ending.children)] if ending else []
        values = tuple(item for item in results if isinstance(item, Value))
        if not fits(result_sizes := tuple(results[len(values) :]), tuple[int | Sym, ...]):
            raise fault(ending, "results are tensors, and then sizes")
        return Block(params, symbols, nodes, values, result_sizes)

    def members(self, block: Tree) -> Iterator[Any]:
        for tree in block.children[:-1]:
            if tree.data == "let":
                self.settle(tree.children)
            elif tree.data != "var":
                yield self.shape_call(tree) if tree.data == "shape_call" else self.node(tree)

    def arm(self, taking: Tree | None, block: Tree) -> Block:
        params = tuple(map(self.value_named, taking.children if taking else ()))
        with self.scope():
            self.open(None, block)
            return self.contents(block, params, ())

    def node(self, tree: Tree) -> Any:
        defined, *parts = tree.children
        outputs, symbols = self.declared(defined) if defined else ((), ())
        given: dict[str, Any] = {"outputs": outputs, "symbols": symbols, "origins": _origins(tree)}
        given = {name: items for name, items in given.items() if items}
        match tree.data, parts:
            case "compute", [element, settings, _, wheres]:
                if len(outputs) != 1:
                    raise fault(tree, "an index expression defines one tensor")
                axes, body = self.elementwise(element, wheres, outputs[0])
                return build(tree, Compute, self.keywords(settings), axes=axes, body=body, **given)
            case "branch", [condition, taking, _, then, taking_otherwise, otherwise]:
                arms = self.arm(taking, then), self.arm(taking_otherwise, otherwise)
                return Branch(self.size(condition), *arms, **given)
            case "loop", [instruction, params, condition, _, block]:
                with self.scope():
                    self.open(params, block)
                    given["body"] = self.contents(block, *self.declared(params))
                    given["condition"] = self.size(condition)
                return self.instruction(tree, given, *instruction.children)
            case "nest", [word, arguments, _, body]:
                return self.instruction(tree, given | self.nest(word, body), word, None, arguments)
        return self.instruction(tree, given, *parts[0].children)

    def nest(self, word: str, body: Tree) -> dict[str, Any]:
        with self.scope():
            self.enter(body)
            axes, stages, statements = self.work(body)
            declared = [self.look_up(name_in(var.children[0])) for var in branches(body, "var")]
        if statements if word == "fused" else stages:
            raise fault(body, "a fused node has only stages, and a routine has none")
        if word == "fused":
            return {"axes": axes, "stages": stages}
        scratch = tuple(b for b in declared if isinstance(b, Buffer) and b.scope == "scratch")
        return {"axes": axes, "body": statements, "scratch": scratch}

    def instruction(
        self, tree: Tree, given: dict[str, Any], word: Token, target: Token | None, arguments: Tree
    ) -> Any:
        forms, keywords = forms_of(word, NODE_FORMS), self.keywords(arguments)
        positional = self.positional(arguments)
        if target is None:
            if forms[0].target:
                raise fault(word, f"{word} needs a name before its arguments")
        elif target.type == "STRING":
            forms = [form for form in forms if form.target != "callee"] or forms
            positional.insert(0, string(target))
        elif forms[0].kind in (Launch, InvokeOp):
            if target not in self.callees:
                raise fault(target, f"there is no kernel {target}")
            positional.insert(0, self.callees[target])
            info = {name: keywords.pop(name) for name in field_types(CallInfo) if name in keywords}
            given["info"] = build(tree, CallInfo, {"name": unquoted(target), **info})
        else:
            positional.insert(0, unquoted(target))
        return from_call(tree, forms, positional, keywords, **given)

    def shape_call(self, tree: Tree) -> ShapeCall:
        word, arguments, _, block = tree.children
        steps, ending = list(self.members(block)), block.children[-1]
        reads = tuple(step for step in steps if isinstance(step, ReadSizes))
        checks = tuple(step for step in steps if isinstance(step, Require))
        limits = tuple(step for step in steps if isinstance(step, Limit))
        if len(reads) + len(checks) + len(limits) < len(steps):
            raise fault(tree, "a shape_func holds only read_sizes, require and limit")
        implied = dict.fromkeys(origin for step in (*reads, *checks) for origin in step.origins)
        given: dict[str, Any] = {"reads": reads, "checks": checks, "limits": limits}
        given["results"] = self.shape(ending) if ending else ()
        given["symbols"] = tuple(symbol for read in reads for symbol in read.symbols)
        given["origins"] = _origins(tree) or tuple(implied)
        call: ShapeCall = self.instruction(tree, given, word, None, arguments)
        return call


def _nodes(block: Tree) -> list[Tree]:
    return [tree for tree in block.children[:-1] if tree.data not in ("let", "var")]


def _origins(node: Tree) -> tuple[Origin, ...]:
    def origin(tree: Tree) -> Origin:
        parts = {token.type: token for token in tree.children}
        name = string(parts["STRING"]) if "STRING" in parts else ""
        return Origin(name, unquoted(parts.get("NAME", "")))

    return tuple(map(origin, branches(node, "origins")[0].children))


def _add_once(table: dict[str, Any], name: Token, key: Any, item: object) -> None:
    if key(name) in table:
        raise fault(name, f"{name} is declared twice")
    table[key(name)] = item
