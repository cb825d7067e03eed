"""`last=`: computes only the last position of some outputs, and only what that needs.

A backward pass finds the tensors of which every reader wants the same few rows. Those shrink.
"""

from __future__ import annotations

from collections.abc import Sequence, Set
from dataclasses import dataclass, replace

from pliant.compiler.ir import tensors
from pliant.compiler.ir.graph import (
    Block,
    Branch,
    Compute,
    Concat,
    Module,
    Node,
    Origin,
    Require,
    Value,
    axes_of,
)
from pliant.compiler.options import Options
from pliant.kernels.base.errors import Error, escaped
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr, loads, replace_loads
from pliant.kernels.ir.sizes import Shape, Size, Sym
from pliant.kernels.ir.terms import free_variables, substitute
from pliant.vm.program.program import Port


def keep_last(module: Module, options: Options) -> Module:
    main, names = module.functions["main"], [port.name for port in module.outputs]
    for name in sorted(options.last.difference(names)):
        known = ", ".join(map(repr, names))
        raise Error(f"`last` names {name!r}, which is no output", f"the model gives {known}")
    nodes, results, ports, first = list(main.nodes), list(main.results), [], 0
    lengths = set()
    for port in module.outputs:
        if port.name in options.last:
            x = results[first]
            dim = _token_axis(port, x, module)
            lengths.add(x.shape[dim])
            text = escaped(f"output {port.name!r} has no positions, and so no last one")
            origins = (Origin(port.name, "Output"),)
            nodes.append(Require(sizes.non_negative(x.shape[dim] - 1), text, origins=origins))
            nodes.append(_taken(x, _Rows(dim, 1, 0, x.shape[dim] - 1), f"%last{first}"))
            results[first] = nodes[-1].output
            (info,) = port.tensors
            shape = (*info.shape[:dim], 1, *info.shape[dim + 1 :])
            port = replace(port, tensors=(replace(info, shape=shape),))
        ports.append(port)
        first += len(port.tensors)
    entry = _narrowed(replace(main, nodes=tuple(nodes), results=tuple(results)), lengths)
    return replace(module, functions=module.functions | {"main": entry}, outputs=tuple(ports))


def _token_axis(port: Port, x: Value, module: Module) -> int:
    """The last dynamic axis that holds neither features nor a batch, or else the last such."""
    batches = {g.first[g.batch_axis] for g in module.states if g.batch_axis is not None}
    names = [str(dim) for dim in x.shape[:-1]]
    axes = [
        d for d, name in enumerate(names) if name not in batches and "batch" not in name.lower()
    ]
    if not port.is_plain or not axes:
        raise Error(f"`last` needs positions and features, but {port.name!r} is {port.type_text}")
    if len(axes) == len(names) > 1:  # With nothing to go by, the batch comes first.
        del axes[0]
    return ([d for d in axes if isinstance(x.shape[d], Sym)] or axes)[-1]


@dataclass(frozen=True)
class _Rows:
    """`count` indices along `dim`, which lie `step` apart from `first` on."""

    dim: int
    count: Size
    step: Size
    first: Size

    @staticmethod
    def read_by(element: Expr, lengths: Set[Size]) -> set[_Rows]:
        """Where a load takes the last of one of `lengths`, or the last of each such run."""
        found = set()
        for dim, (index, extent) in enumerate(zip(element.indices, element.tensor.shape)):
            axes = [v for v in free_variables(index) if v.is_axis]
            run, count = (axes[0], axes[0].extent) if len(axes) == 1 else (0, 1)
            for n in lengths:
                if n != 1 and index == n * run + n - 1 and extent == n * count:
                    found.add(_Rows(dim, count, n, n - 1))
        return found

    def shape(self, whole: Shape) -> Shape:
        return tensors.replaced(whole, self.dim, self.count)

    def in_whole(self, indices: Shape) -> Shape:
        return tensors.replaced(indices, self.dim, self.step * indices[self.dim] + self.first)

    def in_part(self, indices: Shape) -> Shape:
        axes = [v for v in free_variables(indices[self.dim]) if v.is_axis]
        return tensors.replaced(indices, self.dim, axes[0] if axes else 0)


def _taken(x: Value, rows: _Rows, name: str) -> Compute:
    part = Value(name, x.dtype, rows.shape(x.shape))
    axes = axes_of(part.shape)
    return Compute(axes, x[rows.in_whole(axes)], outputs=(part,))


def _narrowed(block: Block, lengths: Set[Size]) -> Block:
    """`readers` has, for each value, the positions in `done` of the nodes that read it."""
    done: list[Node] = []
    readers: dict[Value, list[int]] = {}

    def add(node: Node) -> None:
        for value in node.inputs:
            readers.setdefault(value, []).append(len(done))
        done.append(node)

    def shrunk(x: Value, joined: int | None = None) -> tuple[_Rows, Value] | None:
        """The rows that all its readers want, if any. They then read a tensor of just those."""
        nodes = [done[position] for position in readers.get(x, ())]
        if x in block.results or x.elements or not all(isinstance(n, Compute) for n in nodes):
            return None
        wanted = [
            _Rows.read_by(e, lengths) for n in nodes for e in loads(n.terms()) if e.tensor is x
        ]
        common = [rows for rows in set.intersection(*wanted or [set()]) if rows.dim != joined]
        if not common:
            return None
        rows = min(common, key=lambda rows: rows.dim)
        part = Value(f"{x.name}.last", x.dtype, rows.shape(x.shape))

        def from_part(element: Expr) -> Expr:
            return part[rows.in_part(element.indices)] if element.tensor is x else element

        for position in readers[x]:
            reader = done[position]
            assert isinstance(reader, Compute)
            done[position] = replace(reader, body=replace_loads(reader.body, from_part))
        return rows, part

    for node in reversed(block.nodes):
        new: Sequence[Node] = [node]
        if isinstance(node, Compute) and (found := shrunk(node.output)):
            new = [_compute(node, *found)]
        elif isinstance(node, Concat) and (found := shrunk(node.output, node.axis)):
            new = _concat(node, *found)
        elif isinstance(node, Branch):
            wanted = [shrunk(x) if _is_even(node, x) else None for x in node.outputs]
            new = [_branch(node, wanted, lengths)]
        for replacement in reversed(new):
            add(replacement)
    return block.with_nodes(reversed(done))


def _compute(node: Compute, rows: _Rows, part: Value) -> Compute:
    axes = axes_of(part.shape)
    index = {a: i for a, i in zip(node.axes, rows.in_whole(axes)) if isinstance(a, Sym)}
    body = substitute(node.body, index)
    return replace(node, axes=axes, body=body, is_reshape=False, outputs=(part,))


def _concat(node: Concat, rows: _Rows, part: Value) -> list[Node]:
    taken = [_taken(x, rows, f"{part.name}{n}") for n, x in enumerate(node.parts)]
    return [*taken, replace(node, parts=tuple(x.output for x in taken), outputs=(part,))]


def _is_even(node: Branch, x: Value) -> bool:
    """Whether both arms give it one shape, which is known before the branch."""
    return free_variables(x.shape).isdisjoint(node.symbols)


def _branch(node: Branch, wanted: Sequence[tuple[_Rows, Value] | None], lengths: Set[Size]) -> Node:
    if not any(wanted):
        return node

    def arm(block: Block, side: int) -> Block:
        taken = [
            found and _taken(x, found[0], f"{found[1].name}{side}")
            for x, found in zip(block.results, wanted)
        ]
        results = tuple(new.output if new else x for x, new in zip(block.results, taken))
        return _narrowed(
            replace(block, nodes=(*block.nodes, *filter(None, taken)), results=results), lengths
        )

    outputs = tuple(found[1] if found else x for x, found in zip(node.outputs, wanted))
    return replace(node, then=arm(node.then, 0), otherwise=arm(node.otherwise, 1), outputs=outputs)
