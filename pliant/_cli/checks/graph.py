"""The model's top-level nodes, and which of them lie between one set of tensors and another."""

from __future__ import annotations

import graphlib
import re
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from pathlib import Path

import onnx
from onnx import NodeProto, numpy_helper

from pliant.kernels.base.dtypes import Array

_PRODUCTS = re.compile("MatMul|Gemm|Conv|Einsum|Attention|Embed|RNN|GRU|LSTM")


class Graph:
    """`producers` has each tensor's node, with producers before their readers."""

    def __init__(self, path: Path) -> None:
        self.model = onnx.load(path, load_external_data=False)
        self._folder = str(path.parent)
        self._weights = {tensor.name: tensor for tensor in self.model.graph.initializer}
        self._functions = {(f.domain, f.name): f for f in self.model.functions}
        self._nodes = _in_order(self.model.graph.node)
        self.producers = {name: node for node in self._nodes for name in node.output if name}
        self._places = {name: at for at, node in enumerate(self._nodes) for name in node.output}
        self.constants = set(self._weights)
        for node in self._nodes:
            if reads(node) <= self.constants:
                self.constants.update(node.output)

    def weight(self, name: str) -> Array:
        return numpy_helper.to_array(self._weights[name], self._folder)

    def region(self, names: Iterable[str], known: Container[str] = ()) -> list[NodeProto]:
        """The nodes that compute `names` from the `known` tensors, in order."""
        places, waiting = set[int](), list(names)
        while waiting:
            at = self._places.get(waiting.pop())
            if at is not None and at not in places:
                places.add(at)
                waiting += (name for name in reads(self._nodes[at]) if name not in known)
        return [self._nodes[at] for at in sorted(places)]

    def around(self, chosen: Callable[[NodeProto], bool]) -> list[str]:
        """The first operand and result of each chosen node, where a run computes them."""
        nodes = self.region((output.name for output in self.model.graph.output), self.constants)
        names = (
            name for node in filter(chosen, nodes) for name in (*node.input[:1], *node.output[:1])
        )
        return [n for n in dict.fromkeys(names) if n in self.producers and n not in self.constants]

    def has_weights(self, node: NodeProto) -> bool:
        """Whether `quantize` may round it: it is a product by a constant, or a look-up in one."""
        if node.op_type == "Gather":
            return node.input[0] in self.constants
        if multiplies(node):
            return not self.constants.isdisjoint(node.input)
        return any(map(multiplies, self.inside(node)))

    def with_bodies(self, nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
        return (each for node in nodes for each in (node, *self.inside(node)))

    def inside(self, node: NodeProto) -> Iterator[NodeProto]:
        """The nodes of its bodies, or of the function that it calls, at any depth."""
        called, waiting = set[tuple[str, str]](), [node]
        while waiting:
            outer = waiting.pop()
            inner = [each for attribute in outer.attribute for each in attribute.g.node]
            if (key := (outer.domain, outer.op_type)) in self._functions and key not in called:
                called.add(key)
                inner += self._functions[key].node
            yield from inner
            waiting += inner


def multiplies(node: NodeProto) -> bool:
    return bool(_PRODUCTS.search(node.op_type))


def reads(node: NodeProto) -> set[str]:
    """Its inputs, and the outer tensors that its bodies capture."""
    names = set(node.input)
    for body in (each.g for each in node.attribute):
        own = {value.name for value in (*body.input, *body.initializer)}
        own.update(name for inner in body.node for name in inner.output)
        names |= {name for inner in body.node for name in reads(inner)} - own
    return names - {""}


def _in_order(nodes: Sequence[NodeProto]) -> list[NodeProto]:
    """Producers before their readers, which not every file sees to."""
    places = {name: at for at, node in enumerate(nodes) for name in node.output if name}
    needs = {
        at: sorted(places[name] for name in reads(node) if name in places)
        for at, node in enumerate(nodes)
    }
    return [nodes[at] for at in graphlib.TopologicalSorter(needs).static_order()]
