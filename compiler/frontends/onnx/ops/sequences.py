"""Ops on sequences of tensors."""

from __future__ import annotations

from pliant.compiler.frontends.onnx.element_types import dtype_of
from pliant.compiler.frontends.onnx.ops.attributes import Subgraph
from pliant.compiler.frontends.onnx.ops.registry import op
from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.containers import Item, StaticSequence, Unranked, describe
from pliant.compiler.ir.graph import Value
from pliant.compiler.library import sequences
from pliant.compiler.library.sequences import AnySequence


@op("SequenceEmpty")
def sequence_empty(g: Graph, *, dtype: int = 1) -> StaticSequence:
    return StaticSequence(dtype_of(dtype, f"{g.origin}: the sequence"), ())


@op("SequenceConstruct")
def sequence_construct(g: Graph, *items: Value) -> StaticSequence:
    return StaticSequence(items[0].dtype, items)


@op("SequenceLength")
def sequence_length(g: Graph, sequence: AnySequence) -> Value:
    return g.from_sizes([sequence.length], ())


@op("SequenceAt")
def sequence_at(g: Graph, sequence: AnySequence, position: Value) -> Value | Unranked:
    index = sequences.checked_position(g, g.integer(position), sequence.length)
    return sequences.item_at(g, sequence, index)


@op("SequenceInsert")
def sequence_insert(
    g: Graph, sequence: AnySequence, tensor: Value, position: Value | None = None
) -> AnySequence:
    if tensor.dtype != sequence.dtype:
        raise g.error(f"cannot insert {tensor.type_text} into {describe(sequence)}")
    index = sequence.length
    if position is not None:
        index = sequences.checked_position(g, g.integer(position), sequence.length, or_end=True)
    return sequences.splice(g, sequence, index, index, tensor)


@op("SequenceErase")
def sequence_erase(g: Graph, sequence: AnySequence, position: Value | None = None) -> AnySequence:
    index = sequences.checked_position(
        g, -1 if position is None else g.integer(position), sequence.length
    )
    return sequences.splice(g, sequence, index, index + 1)


@op("SequenceMap")
def sequence_map(g: Graph, first: AnySequence, *others: Item, body: Subgraph) -> list[Item]:
    return sequences.map_items(g, body, first, others)


@op("SplitToSequence")
def split_to_sequence(
    g: Graph, x: Value, split: Value | None = None, *, axis: int = 0, keepdims: int = 1
) -> AnySequence:
    axis = tensors.normal_axis(g, axis, x.rank)
    return sequences.split(g, x, axis, split, keeps_axis=bool(keepdims) or split is not None)


@op("ConcatFromSequence")
def concat_from_sequence(g: Graph, sequence: AnySequence, *, axis: int, new_axis: int = 0) -> Item:
    return sequences.concat(g, sequence, axis, bool(new_axis))
