"""A module or a program, as an ONNX model with its assumptions."""

from __future__ import annotations

import contextlib
import io
import logging
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch

from pliant.compiler.frontends.onnx import source
from pliant.compiler.frontends.torch import graph, names, tracing
from pliant.compiler.frontends.torch.assumptions import Assumptions
from pliant.compiler.frontends.torch.examples import Example
from pliant.compiler.ir.graph import Module
from pliant.kernels.base.errors import Error, ModelError, UnsupportedError
from pliant.kernels.base.process import free_in_children

# The exporter patches PyTorch while it works, and keeping it quiet affects the whole process.
_EXPORTING = threading.RLock()
free_in_children(_EXPORTING)
_MOST_LINES = 6  # Of PyTorch's message. The rest is in the error's cause.


@dataclass(frozen=True)
class Exported:
    model: source.Model
    assumptions: Assumptions | None = None
    dim_names: Mapping[Any, str] = field(default_factory=dict)

    def guarded(self, module: Module) -> Module:
        """`module`, which was imported from `model`, with checks of the assumptions in front."""
        if self.assumptions is None:
            return module
        main = module.functions["main"]
        checks = list(self.assumptions.checks([x.shape for x in main.params], self.dim_names))
        for check in checks:
            if check.condition == 0:
                raise ModelError(check.message.format(*check.details), "change `shapes`")
        nodes = (*(check for check in checks if check.condition != 1), *main.nodes)
        return replace(module, functions=module.functions | {"main": replace(main, nodes=nodes)})


def export(model: Any, example_inputs: object, dynamic_shapes: object) -> Exported:
    with _EXPORTING, _quiet():
        if isinstance(model, torch.nn.Module):
            exported = _from_module(model, Example(model, example_inputs, dynamic_shapes))
        elif isinstance(model, torch.export.ExportedProgram):
            exported = _from_program(model)
        else:
            exported = Exported(graph.as_plain_data(model.model))
    # The exporter removes each Dropout that does nothing.
    if any(node.op_type == "Dropout" for node in exported.model.main.all_nodes()):
        text = "the model has active dropout, so its results are random: export it after .eval()"
        warnings.warn(text, stacklevel=2)
    return exported


def _from_module(module: Any, example: Example) -> Exported:
    def traced(shapes: Sequence[Sequence[int]], dims: Any) -> tuple[Any, Assumptions]:
        with _blamed_on_pytorch(), tracing.dynamic_sizes():
            exported = tracing.trace(module, example, shapes, dims)
        program, assumptions = _converted(exported)
        assumptions.settle_edges(
            partial(tracing.differs, module, program.exported_program, example)
        )
        if not assumptions.accepts(example.shapes):
            raise ModelError(
                "the module's trace is not right for the example's own sizes",
                "fix its sizes of 1 in `dynamic_shapes`",
            )
        return program, assumptions

    # A trace at a size of 1 is often right for only that size, so a wider one is tried first.
    try:
        found = traced(example.widened(), example.dynamic_shapes)
    except Error:
        if not any(1 in shape for shape in example.shapes):
            raise
        found = traced(example.shapes, example.plain_shapes)
    return _finished(*found, example.axes)


def _from_program(exported: Any) -> Exported:
    program, assumptions = _converted(exported)
    env = assumptions.shape_env

    def given_name(dim: Any) -> str | None:
        if env is None:
            return None
        places = env.var_to_sources.get(dim, ())
        return next(filter(None, (env.source_name_to_debug_name.get(p.name) for p in places)), None)

    axes = [dict(enumerate(map(given_name, shape))) for shape in assumptions.dims]
    return _finished(program, assumptions, axes)


def _finished(
    program: Any, assumptions: Assumptions, axes: Sequence[Mapping[int, Any]]
) -> Exported:
    inputs, outputs = names.port_names(program.exported_program)
    graph.name_ports(program.model, inputs, outputs)
    model = graph.as_plain_data(program.model)
    dim_names = names.dim_names(inputs, assumptions.dims, axes)
    declared = dict(model.main.declared)
    for name, dims, entries in zip(inputs, assumptions.dims, axes):
        for axis, dim in enumerate(dims):
            if dim.is_number and (own := names.name_of(entries.get(axis))):
                raise ModelError(
                    f"{own!r} cannot vary: the module fixes axis {axis} of {name!r} at {dim}",
                    "leave it out of `dynamic_shapes`, or change the code that depends on it",
                )
        shape = tuple(int(dim) if dim.is_number else dim_names[dim] for dim in dims)
        pair = (declared[name].shape or ())[len(shape) :]  # The last axis of complex numbers.
        declared[name] = replace(declared[name], shape=(*shape, *pair))
    return Exported(
        replace(model, main=replace(model.main, declared=declared)), assumptions, dim_names
    )


def _converted(exported: Any) -> tuple[Any, Assumptions]:
    with _blamed_on_pytorch(), tracing.dynamic_sizes():
        program = torch.onnx.export(exported, dynamo=True, verbose=False)
    # ONNX would drop the write, and every run would be like the first.
    for buffer in program.exported_program.graph_signature.buffers_to_mutate.values():
        raise UnsupportedError(
            f"the module writes to its buffer {buffer!r}",
            "export it after .eval(), or make that tensor an input and an output, for `state`",
        )
    return program, Assumptions(exported)  # Only now, since the conversion may assume more.


@contextlib.contextmanager
def _blamed_on_pytorch() -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        cause: BaseException = error
        while cause.__cause__ and isinstance(cause, torch.onnx.OnnxExporterError):
            cause = cause.__cause__
        said = "\n".join([line for line in str(cause).splitlines() if line.strip()][:_MOST_LINES])
        raise ModelError(
            f"PyTorch cannot export the model: {type(cause).__name__}: {said}",
            "check that it runs on the example inputs, and that it uses torch.cond for any branch"
            " on a tensor's values. This error's __cause__ is PyTorch's full report",
        ) from error


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    level, sink = logging.root.manager.disable, io.StringIO()
    logging.disable()
    try:
        with contextlib.redirect_stdout(sink), contextlib.redirect_stderr(sink):
            with warnings.catch_warnings(action="ignore"):
                yield
    finally:
        logging.disable(level)
