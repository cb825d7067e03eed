"""Statements, kernels and procedures as text."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from pliant.kernels.base.dtypes import dtype_name
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr, Tensor, loads
from pliant.kernels.ir.grid import DeviceKernel, GridProcedure
from pliant.kernels.ir.kernel import Kernel, Procedure, Stage
from pliant.kernels.ir.loops import (
    Body,
    Buffer,
    For,
    If,
    Statement,
    Store,
    While,
    own_terms,
    terms_of,
)
from pliant.kernels.ir.sizes import Shape, Sym
from pliant.kernels.ir.text.forms import STATEMENT_FORMS, CallForm, settings
from pliant.kernels.ir.text.spelling import Names
from pliant.kernels.ir.text.term_printer import TermPrinter

_INDENT = "  "
_WIDTH = 100  # Only signatures and the calls of microkernels are wrapped.
_FORMS = {form.kind: form for form in STATEMENT_FORMS}
_NOT_SETTINGS = (
    "inputs",
    "outputs",
    "buffers",
    "sizes",
    "constants",
    "packs",
    "axes",
    "stages",
    "body",
)


def format_kernel(name: str, kernel: Kernel) -> list[str]:
    """`name` is spelled already."""
    printer = LoopPrinter((kernel.terms(), kernel.reverse_panel_order))
    params = kernel.inputs, kernel.sizes, kernel.outputs
    with printer.function(f"kernel {name}", kernel, *params):
        printer.declare_buffers(kernel.terms())
        printer.settings(settings(kernel, _NOT_SETTINGS))
        printer.rows(kernel.axes, kernel.stages, kernel.body)
    return printer.lines


def format_procedure(
    name: str, procedure: Procedure, output_count: int, facts: Mapping[str, Any]
) -> list[str]:
    """`facts` are printed among the procedure's own settings."""
    printer = LoopPrinter((terms_of(procedure.body), *facts.values()))
    inputs, outputs = procedure.buffers[:-output_count], procedure.buffers[-output_count:]
    with printer.function(f"procedure {name}", procedure, inputs, procedure.sizes, outputs):
        printer.settings({**facts, **settings(procedure, _NOT_SETTINGS)})
        elements = tuple(pack.element for pack in procedure.packs.values())
        printer.declare_buffers((elements, terms_of(procedure.body)), procedure.packs)
        for buffer, pack in procedure.packs.items():
            printer.elementwise(f"pack {printer.name(buffer)}", buffer, pack.axes, pack.element)
        printer.body(procedure.body)
    return printer.lines


class LoopPrinter(TermPrinter):
    """Collects the `lines` of one function."""

    def __init__(self, roots: tuple[Any, ...], outer: Names | None = None) -> None:
        super().__init__(roots, outer)
        self.lines: list[str] = []
        self._depth = 0
        self._variables: list[str] = []  # Declarations that the next line needs.

    def line(self, text: str) -> None:
        """After the definitions of the names that it uses."""
        block = next((scope for scope in reversed(self.scopes) if scope.is_block), None)
        lines = [text]
        if block is not None:
            lines[:0] = *self._variables, *(f"let {entry}" for entry in block.definitions)
            del self._variables[:], block.definitions[:]
        self.lines += (_INDENT * self._depth + part for line in lines for part in line.split("\n"))

    @contextmanager
    def indented(self, header: str) -> Iterator[None]:
        """The innermost scope becomes a block, if it was none."""
        self.line(header)
        self.scopes[-1].is_block = True
        self._depth += 1
        count = len(self.lines)
        yield
        if len(self.lines) == count or self.scopes[-1].definitions or self._variables:
            self.line("pass")
        self._depth -= 1

    @contextmanager
    def one_statement(self, roots: tuple[Any, ...]) -> Iterator[None]:
        definitions = self.scopes[-1].definitions
        with self.scope(roots, is_statement=True) as scope:
            scope.definitions = definitions
            yield

    def unbound(self, thing: Sym | Tensor) -> str:
        """A broken module has these. It is printed all the same, for the verifier's message."""
        with self.scope(()):
            text = self.variable(thing) if isinstance(thing, Sym) else self.tensor(thing)
            spelling = self.name(thing)
        self._variables.append(f"var {text}")
        block = next((s for s in reversed(self.scopes) if s.is_block), self.scopes[0])
        block.names.assign(thing, spelling)
        return spelling

    def tensor(self, tensor: Tensor) -> str:
        """Binds and declares it."""
        text = f"{self.bind(tensor)}: {dtype_name(tensor.dtype)}[{self.terms(tensor.shape)}]"
        if isinstance(tensor, Buffer):
            if tensor.strides != sizes.row_major(tensor.shape):
                text += f" strides[{self.terms(tensor.strides)}]"
            if tensor.scope != "global":
                text += f" in {tensor.scope}"
        return text

    def argument(self, item: Any, is_inner: bool = False) -> str:
        match item:
            case Tensor():
                return self.name(item)
            case str() | bool():
                return repr(item)
            case np.dtype():
                return dtype_name(item)
            case tuple():
                parts = ", ".join(self.argument(part, is_inner=True) for part in item)
                return f"({parts})" if is_inner and len(item) > 1 else f"[{parts}]"
        return self.term(item)

    def keywords(self, given: Mapping[str, Any]) -> list[str]:
        return [f"{name}={self.argument(value)}" for name, value in given.items()]

    def arguments(self, form: CallForm, item: Any, without: Iterable[str] = ()) -> list[str]:
        given = settings(item, {*without, form.target}, **form.defaults)
        positional = list(form.positional)
        while positional and positional[-1] not in given:
            positional.pop()
        values = (given.pop(name, getattr(item, name)) for name in positional)
        spread = [part for v in values for part in (v if isinstance(v, tuple) else (v,))]
        return [*map(self.argument, spread), *self.keywords(given)]

    def wrapped(self, head: str, items: Sequence[str], tail: str = "") -> str:
        """`head(items)tail`, on as few lines as fit."""
        whole, width = f"{head}({', '.join(items)}){tail}", _WIDTH - len(_INDENT) * self._depth
        if len(whole) <= width or not items:
            return whole
        lines = [f"{head}(", f"{_INDENT * 2}{items[0]},"]
        for item in items[1:]:
            if len(lines[-1]) + len(item) + 2 > width:
                lines.append(f"{_INDENT * 2}{item},")
            else:
                lines[-1] += f" {item},"
        return "\n".join([*lines, f"){tail}"])

    @contextmanager
    def function(
        self,
        title: str,
        function: Kernel | Procedure,
        inputs: Sequence[Buffer],
        symbols: Sequence[Sym],
        outputs: Sequence[Buffer],
    ) -> Iterator[None]:
        on_device = isinstance(function, DeviceKernel | GridProcedure)
        constants = function.constants if isinstance(function, DeviceKernel | GridProcedure) else ()
        variables = [self.variable(symbol) for symbol in symbols]
        params = [self.tensor(buffer) + " in constant" * (buffer in constants) for buffer in inputs]
        results = f" -> ({', '.join(map(self.tensor, outputs))}){' on device' * on_device}:"
        with self.indented(self.wrapped(title, [*params, *variables], results)):
            if constants != tuple(buffer for buffer in inputs if buffer in constants):
                self.settings({"constants": constants})  # Their order is part of a workload's key.
            yield

    def settings(self, given: Mapping[str, Any]) -> None:
        for name, value in given.items():
            self.line(f"with {name}={self.argument(value)}")

    def declare_buffers(self, roots: tuple[Any, ...], first: Iterable[Buffer] = ()) -> None:
        """Those in `roots` that have no name yet."""
        for buffer in (*first, *(element.tensor for element in loads(roots))):
            if isinstance(buffer, Buffer) and not self.scopes[-1].names.get(buffer):
                self.line(f"var {self.tensor(buffer)}")

    def elementwise(
        self, head: str, result: Tensor, axes: Shape, element: Expr, tail: str = ""
    ) -> None:
        """`head = [axes] -> element`, and under it the names that depend on the axes."""
        extents = (*result.shape, *[None] * len(axes))
        with self.scope((element,), is_statement=True) as scope:
            indices = [
                self.variable(axis, extent) if isinstance(axis, Sym) else str(axis)
                for axis, extent in zip(axes, extents)
            ]
            text = self.term(element, result.dtype)
        self.line(f"{head} = [{', '.join(indices)}] -> {text}{tail}")
        for definition in scope.definitions:
            self.line(f"{_INDENT}where {definition}")

    def rows(self, axes: tuple[Sym, ...], stages: tuple[Stage, ...], body: Body) -> None:
        """What a kernel does at each index of its `axes`."""
        if axes:
            with self.scope((tuple(stage.terms() for stage in stages), terms_of(body))):
                with self.indented(f"{self._nest('rows', axes)}:"):
                    self.rows((), stages, body)
            return
        for stage in stages:
            self._stage(stage)
        self.body(body)

    def _nest(self, word: str, axes: tuple[Sym, ...]) -> str:
        pairs = [(self.term(axis.extent), self.bind(axis)) for axis in axes]
        extents, names = map(", ".join, zip(*pairs))
        return f"for {names} in {word}({extents})"

    def _stage(self, stage: Stage) -> None:
        when = "" if stage.when is None else f" if {self._condition(stage.when)}"
        roots = _roots(stage.store)
        with self.scope(roots):
            with self.indented(
                f"{self._nest('grid', stage.axes) if stage.axes else 'once'}{when}:"
            ):
                with self.one_statement(roots):
                    if stage.product is not None:
                        self.define(stage.product, "product")
                    self._assignments(stage.store)

    def _assignments(self, store: Store) -> None:
        pairs = zip(store.targets, store.values)
        # All the names come first, since all the values are computed before any is written.
        for line in [f"{self.target(to)} = {self.term(value, to.dtype)}" for to, value in pairs]:
            self.line(line)

    def _condition(self, condition: Expr) -> str:
        with self.one_statement((condition,)):
            return self.condition(condition)

    def body(self, body: Body) -> None:
        for statement in body:
            self._statement(statement)

    def _block(self, header: str, body: Body) -> None:
        with self.scope(terms_of(body)), self.indented(header):
            self.body(body)

    def _statement(self, statement: Statement) -> None:
        match statement:
            case Store(targets) if len(targets) == 1:
                with self.one_statement(_roots(statement)):
                    self._assignments(statement)
            case Store():
                with self.scope(_roots(statement)), self.indented("together:"):
                    self._assignments(statement)
            case For(var, stop, body, kind, width):
                with self.one_statement((stop, width)):
                    bounds = self.term(stop) + (f", by={self.term(width)}" if width != 1 else "")
                counter = f"{'range' if kind == 'serial' else kind}({bounds})"
                with self.scope(terms_of(body)):
                    with self.indented(f"for {self.variable(var, stop)} in {counter}:"):
                        self.body(body)
            case If(condition, body, otherwise):
                self._block(f"if {self._condition(condition)}:", body)
                if otherwise:
                    self._block("else:", otherwise)
            case While(condition, body):
                self._block(f"while {self._condition(condition)}:", body)
            case _:
                form = _FORMS[type(statement)]
                with self.one_statement(own_terms(statement)):
                    self.line(self.wrapped(form.word, self.arguments(form, statement)))


def _roots(store: Store) -> tuple[Any, ...]:
    return tuple(target.indices for target in store.targets), store.values
