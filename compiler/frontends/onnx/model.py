"""Imports a whole model."""

from __future__ import annotations

import contextlib
from collections import ChainMap
from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from functools import partial
from typing import Any

from pliant.compiler.external import External
from pliant.compiler.frontends.onnx import calls, files, idioms, ports, source
from pliant.compiler.frontends.onnx.externals import Externals
from pliant.compiler.frontends.onnx.importer import Importer, NothingToLearn, Scope
from pliant.compiler.frontends.onnx.ties import Ties
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.containers import Item, Unranked
from pliant.compiler.ir.graph import Block, Module, Origin, Value
from pliant.kernels.base.errors import Error, ModelError, UnsupportedError

_FIRST_WITH_DEFAULTS = 4  # Before this IR version, every initializer had to be listed as an input.


def import_model(
    model: object,
    shapes: Mapping[str, Any] | None = None,
    externals: Sequence[External] = (),
    keep: Set[str] = frozenset(),
    overridable: Set[str] | bool = False,
    state: object = None,
    last: Set[str] = frozenset(),
) -> Module:
    """`model` is a path, bytes, a ModelProto, or what `pliant.ir` has recorded.

    `keep` names tensors that the user wants to see, and `overridable` initializers to leave open.
    With `state` or `last`, whose tensors need fixed ranks, a Squeeze drops no dynamic dim. A state
    also gets its first shape by the names of its dims, so then, as in `pliant.ir`, those all tie.
    """
    user_code = Externals(externals)
    read = model if isinstance(model, source.Model) else _read(model, user_code)
    read = replace(read, main=ports.with_open_defaults(read.main, overridable))
    start = partial(
        _Import, read, ports.Signature(read.main, shapes), user_code, bool(state or last)
    )
    _settle_ranks(start)
    final = start(None if state or isinstance(model, source.Model) else _learn_ties(start))
    results = final.run()
    g = final.g
    g.origin = Origin("outputs", "Output")
    block, outputs = ports.finish_main(g, final.inputs, read.main, results)
    _label(final.importer.names, keep, final.importer.unranked_names, read.main.outputs)
    g.forget_twins()
    return Module(
        {"main": block} | final.called,
        final.inputs.limited_ports(final.importer.lookups),
        outputs,
        tuple(g.strings),
        read.metadata,
        folded_inputs=ports.folded_inputs(read.main),
        header=read.header,
        listed=read.listed,
    )


class _Import:
    """One attempt at building the graph. Without `ties`, dims of one name are equal."""

    def __init__(
        self,
        model: source.Model,
        signature: ports.Signature,
        user_code: Externals,
        keeps_ranks: bool,
        ties: Ties | None,
    ) -> None:
        self.g, self.signature = Graph(), signature
        self._model, self._user_code, self._ties = model, user_code, ties or Ties()
        self.importer = Importer(self.g, model.functions, user_code, keeps_ranks)
        self.called: dict[str, Block] = {}
        self.g.origin = Origin("inputs", "Input")
        constants = self.importer.constants(model.main)
        self.inputs = ports.Inputs(self.g, signature, ties, constants)

    def run(self) -> list[Item]:
        model, importer = self._model, self.importer
        importer.refuse_unknown_ops(model.main, model.opsets)
        self._user_code.check_all_used()
        scope = Scope(model.opsets, self._ties.on_every_path())
        # The functions that are not inlined share only constants with main.
        outer = replace(scope, items=ChainMap(dict(importer.constants(model.main))))
        for (_, name), function in model.functions.items():
            if function.results is not None:
                build = partial(importer.run, function.body, outer=outer)
                self.called[name] = calls.define(self.g, name, function, build)
        return importer.run(model.main, self.inputs.items, scope)


def _settle_ranks(start: partial[_Import]) -> None:
    """Give an input that has no shape its rank, if its readers accept only one."""
    while True:
        trial = start(None)
        items = zip(trial.signature.declared, trial.inputs.items)
        if not (unranked := {name: x for name, x in items if isinstance(x, Unranked)}):
            return
        try:
            trial.run()
        except UnsupportedError as error:
            name = next(iter(unranked))
            hint = f"it may help to give an input its rank, as in shapes={{{name!r}: ['batch', 3]}}"
            raise UnsupportedError(error.message, error.hint or hint) from None
        viable = {name: trial.importer.viable_ranks.get(x, ()) for name, x in unranked.items()}
        if not (settled := {name: min(ranks) for name, ranks in viable.items() if len(ranks) == 1}):
            return
        for name, rank in settled.items():
            trial.signature.reshape(name, [None] * rank)


def _learn_ties(start: partial[_Import]) -> Ties | None:
    ties = Ties(is_learning=True)
    trial = start(ties)
    if ties.on_every_path().has_learnt_all:
        return None
    try:
        with contextlib.suppress(NothingToLearn):
            trial.run()
    except ModelError:  # An op may need a size that is only fixed if the names are right.
        return None
    ties.is_learning = False
    return ties


def _label(
    tensors: Mapping[str, Value], keep: Set[str], unranked: Set[str], outputs: Sequence[str]
) -> None:
    """Give values the names that they have in the model.

    A float16 or bfloat16 tensor is only computed if the user asks for it. Otherwise its name goes
    to the float32 value that it is the rounding of.
    """
    for name in sorted(keep - tensors.keys() - unranked):
        raise Error(f"`keep` names {name!r}, but no output depends on a tensor of that name")
    asked_for = {*keep, *outputs}
    # Hooks show a value's first name, so one that was asked for goes first.
    for name, value in sorted(tensors.items(), key=lambda item: item[0] not in keep):
        (value if name in asked_for else value.unrounded or value).labels += (name,)


def _read(model: object, user_code: Externals) -> source.Model:
    """Read a model as plain data. The protobuf is freed on return, with its copy of weights."""
    proto, path = files.read_model(model)
    opsets = source.opsets_of(proto)
    reader = source.Reader(files.Weights(path), proto.functions, user_code.has_effect)
    has_defaults = proto.ir_version >= _FIRST_WITH_DEFAULTS
    main = reader.graph(proto.graph, is_main=True, has_defaults=has_defaults)
    if len(main.declared) < len(main.inputs):
        raise ModelError("two of the model's inputs have one name")
    if "" in main.outputs:
        raise ModelError("one of the model's outputs has no name")
    if "" not in opsets and any(node.domain == "" for node in main.all_nodes()):
        raise ModelError("the model does not say which opset of ONNX it uses")
    main = idioms.with_log_softmax(main, opsets.get("", 1), user_code.handler_of)
    metadata = {files.text(entry.key): files.text(entry.value) for entry in proto.metadata_props}
    header, listed = source.header_of(proto), source.listed_in(proto.graph, main)
    return source.Model(main, reader.functions, opsets, metadata, header, listed)
