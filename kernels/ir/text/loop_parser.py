"""From parse trees to statements, kernels and procedures."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import lark
from lark import Token

from pliant.kernels.ir.expr import Expr, Tensor
from pliant.kernels.ir.grid import DeviceKernel, GridProcedure
from pliant.kernels.ir.kernel import Kernel, Pack, Procedure, Stage
from pliant.kernels.ir.loops import Body, Buffer, For, If, Statement, Store, While
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Shape, Sym
from pliant.kernels.ir.text.form_parser import build, field_types, fits, forms_of, from_call
from pliant.kernels.ir.text.forms import STATEMENT_FORMS
from pliant.kernels.ir.text.grammar import Tree, fault
from pliant.kernels.ir.text.spelling import unquoted
from pliant.kernels.ir.text.term_parser import TermParser, dtype_of

_SCOPES = ("global", "constant", "local", "scratch", "private")
_BOUNDS = tuple[int | Sym, int | Sym]
_LOOP_KINDS = ("range", "unroll", "vectorize", "parallel", "group", "item")


class Work(NamedTuple):
    """What a kernel does: for each index of `axes`, its `stages` and its `body`."""

    axes: tuple[Sym, ...]
    stages: tuple[Stage, ...]
    body: Body


def branches(tree: Tree, *kinds: str) -> list[Tree]:
    return [child for child in tree.children if getattr(child, "data", None) in kinds]


def name_in(declaration: Tree) -> Token:
    name: Token = declaration.children[declaration.data == "variable"]
    return name


class LoopParser(TermParser):
    def declare_all(self, declarations: Iterable[Tree], tensor: Any = None) -> None:
        """`tensor` reads the declaration of a tensor, which is otherwise a buffer's."""
        for tree in declarations:
            read = self.variable if tree.data == "variable" else tensor or self.buffer
            self.declare(name_in(tree), partial(read, tree))

    def declared(self, declarations: Tree) -> tuple[tuple[Any, ...], tuple[Sym, ...]]:
        """The tensors, and the variables."""
        tensors, variables = (branches(declarations, kind) for kind in ("tensor", "variable"))
        return (
            tuple(self.look_up(name_in(tree)) for tree in tensors),
            tuple(self.look_up(name_in(tree)) for tree in variables),
        )

    def enter(self, block: Tree, tensor: Any = None) -> None:
        """A `let` or a `var` holds throughout its block, and in the block's header."""
        self.define(let.children[0] for let in branches(block, "let"))
        self.declare_all((var.children[0] for var in branches(block, "var")), tensor)

    def buffer(self, tree: Tree) -> Buffer:
        name, dtype, shape, *attributes = tree.children
        strides, scope = None, "global"
        for attribute in attributes:
            if attribute.data == "strides":
                strides = self.strides(attribute, shape)
            elif attribute.data == "inside" and attribute.children[0] in _SCOPES:
                # It is the function that lists which of its arguments are in constant memory.
                scope = attribute.children[0].replace("constant", "global")
            else:
                raise fault(attribute, f"a buffer has only strides and one of {', '.join(_SCOPES)}")
        return Buffer(unquoted(name), dtype_of(dtype), self.shape(shape), strides, scope)

    def strides(self, attribute: Tree, shape: Tree) -> Shape:
        if len(strides := self.shape(attribute.children[0])) != len(shape.children):
            raise fault(attribute, "there must be a stride for each dim")
        return strides

    def keywords(self, *trees: Tree | None) -> dict[str, Any]:
        pairs = (entry.children for tree in trees if tree for entry in branches(tree, "keyword"))
        return {str(name): self.read(value) for name, value in pairs}

    def positional(self, arguments: Tree) -> list[Any]:
        return [self.read(child) for child in arguments.children if child.data != "keyword"]

    def elementwise(self, element: Tree, wheres: Tree, result: Tensor) -> tuple[Shape, Expr]:
        *indices, formula = element.children
        if len(indices) != result.rank:
            raise fault(element, f"{result} has rank {result.rank}, not {len(indices)}")
        with self.scope():
            self.define(wheres.children)
            axes = tuple(
                self.axis(index, extent) if index.data == "variable" else self.size(index)
                for index, extent in zip(indices, result.shape)
            )
            self.settle(wheres.children)
            return axes, self.expr(formula, result.dtype)

    def loop_function(self, tree: Tree) -> tuple[Kernel | Procedure, int, dict[str, Any]]:
        """Also gives the number of its outputs, and the settings that are not its own."""
        word, _, params, results, on_device, body = tree.children
        with self.scope():
            self.declare_all((*params.children, *results.children))
            self.enter(body)
            (inputs, symbols), (outputs, _) = self.declared(params), self.declared(results)
            given = self.keywords(*(setting.children[0] for setting in branches(body, "setting")))
            for tensor, buffer in zip(branches(params, "tensor"), inputs):
                if any(scope.children == ["constant"] for scope in branches(tensor, "inside")):
                    if buffer not in (listed := given.get("constants", ())):
                        given["constants"] = (*listed, buffer)
            if word == "kernel":
                work = self.work(_without(body, "setting"))._asdict()
                kind = DeviceKernel if on_device else Kernel
                signature = {"inputs": inputs, "outputs": outputs, "sizes": symbols}
                return build(tree, kind, given, **signature, **work), len(outputs), {}
            packs = dict(map(self._pack, branches(body, "pack")))
            statements = self.statements(_without(body, "setting", "pack"))
        scheduled = GridProcedure if on_device else Procedure
        own = {name: given.pop(name) for name in field_types(scheduled) if name in given}
        parts = {"buffers": (*inputs, *outputs), "sizes": symbols, "body": statements}
        return build(tree, scheduled, own, packs=packs, **parts), len(outputs), given

    def _pack(self, tree: Tree) -> tuple[Buffer, Pack]:
        name, element, wheres = tree.children
        if not isinstance(buffer := self.look_up(name), Buffer):
            raise fault(name, f"{name} is not a buffer")
        return buffer, Pack(*self.elementwise(element, wheres, buffer))

    def work(self, body: Tree) -> Work:
        """For a body that has been entered."""
        members = self._members(body)
        if len(members) == 1 and _counter(members[0]) == "rows":
            with self.scope():
                self.enter(inner := members[0].children[-1])
                axes, work = self._nest(members[0]), self.work(inner)
            return work._replace(axes=(*axes, *work.axes))
        stages = [tree for tree in members if tree.data == "once" or _counter(tree) == "grid"]
        others = (tree for tree in members if not any(tree is stage for stage in stages))
        return Work((), tuple(map(self._stage, stages)), tuple(map(self._statement, others)))

    def statements(self, body: Tree) -> Body:
        """For a body that has been entered."""
        return tuple(map(self._statement, self._members(body)))

    def _members(self, body: Tree) -> list[Tree]:
        self.settle(let.children[0] for let in branches(body, "let"))
        return _without(body, "let", "var").children

    def _block(self, body: Tree | None) -> Body:
        if body is None:
            return ()
        with self.scope():
            self.enter(body)
            return self.statements(body)

    def _nest(self, loop: Tree) -> tuple[Sym, ...]:
        variables, extents = loop.children[0].children, loop.children[1].children[1].children
        if len(variables) != len(extents):
            raise fault(loop, "there must be an extent for each axis")
        return tuple(self.axis(tree, self.size(extent)) for tree, extent in zip(variables, extents))

    def _stage(self, tree: Tree) -> Stage:
        *_, condition, body = tree.children
        when = None if condition is None else self.condition(condition)
        with self.scope():
            self.enter(body)
            axes = self._nest(tree) if tree.data == "for" else ()
            named = [name for name in self.names.maps[0] if unquoted(name) == "product"]
            store = self._store(self._members(body))
            product = self.names[named[0]] if named else None
        return Stage(axes, store, product if isinstance(product, Expr) else None, when)

    def _store(self, assignments: Sequence[Tree]) -> Store:
        targets, values = [], []
        for tree in assignments:
            target = self.read(tree.children[0]) if tree.data == "store" else None
            if not isinstance(target, Expr) or target.op is not Op.LOAD:
                raise fault(tree, "expected an assignment to an element")
            targets.append(target)
            values.append(self.expr(tree.children[1], target.dtype))
        return Store(tuple(targets), tuple(values))

    def _statement(self, tree: Tree) -> Statement:
        match tree.data, tree.children:
            case "store", _:
                return self._store([tree])
            case "together", [body]:
                with self.scope():
                    self.enter(body)
                    return self._store(self._members(body))
            case "for", [variables, counter, None, body] if _counter(tree) in _LOOP_KINDS:
                return self._for(variables, counter, body)
            case "for", [_, counter, *_]:
                raise fault(counter, f"a loop here is over one of {', '.join(_LOOP_KINDS)}")
            case "if", [condition, body, otherwise]:
                return If(self.condition(condition), self._block(body), self._block(otherwise))
            case "while", [condition, body]:
                return While(self.condition(condition), self._block(body))
            case "hint", [call]:
                word, arguments = call.children
                given = self.positional(arguments), self.keywords(arguments)
                statement: Statement = from_call(call, forms_of(word, STATEMENT_FORMS), *given)
                return statement
        raise fault(tree, "this has no place among a body's statements")

    def _for(self, variables: Tree, counter: Tree, body: Tree) -> For:
        word, arguments = counter.children
        stops, keywords = self.positional(arguments), self.keywords(arguments)
        width = keywords.pop("by", 1)
        if len(variables.children) != 1 or keywords or not fits((*stops, width), _BOUNDS):
            raise fault(counter, f"expected `for i in {word}(stop)`, or `{word}(stop, by=width)`")
        with self.scope():
            self.enter(body)
            var, kind = self.axis(variables.children[0], stops[0]), word.replace("range", "serial")
            return For(var, stops[0], self.statements(body), kind, width)


def _counter(tree: Tree) -> str | None:
    """The word after a loop's `in`."""
    return str(tree.children[1].children[0]) if tree.data == "for" else None


def _without(body: Tree, *kinds: str) -> Tree:
    return lark.Tree(body.data, [child for child in body.children if child.data not in kinds])
