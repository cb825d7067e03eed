"""Operator fusion: one forward pass over each block, which turns its computes into kernels.

A compute joins the kernel of what it reads, or is deferred so that its reader can inline it, or
starts a kernel. A deferred compute is stored after all if its reader would compute it repeatedly.
The pass also chooses each tensor's layout.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from pliant.compiler.ir.graph import (
    Block,
    Call,
    Compute,
    Concat,
    Level,
    Module,
    Node,
    Origin,
    Routine,
    Value,
    axes_of,
    concat_element,
)
from pliant.compiler.ir.lowered import Alias, Fused
from pliant.compiler.ir.substitution import replace_values
from pliant.compiler.options import Options
from pliant.compiler.passes.fusion.concats import place_concat
from pliant.compiler.passes.fusion.contractions import is_constant, is_untiled_product, oriented
from pliant.compiler.passes.fusion.group import Group, Member, StageBuilder
from pliant.compiler.passes.fusion.ordering import (
    loop_order,
    natural_order,
    reduces_along_memory,
    with_constants_in_order,
)
from pliant.compiler.passes.fusion.pending import PendingExpr, count_arguments, direct_route
from pliant.compiler.passes.fusion.placement import Placements
from pliant.kernels.ir import access, sizes
from pliant.kernels.ir.contraction import Contraction
from pliant.kernels.ir.estimates import estimate
from pliant.kernels.ir.expr import Expr, loads, reduction, replace_loads
from pliant.kernels.ir.kernel import Stage, extent_of, only_moves, reductions
from pliant.kernels.ir.loops import map_terms
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size, Sym

MAX_DEPTH = 64  # Of a chain of ops in one stage. It bounds recursion, and LLVM's time.
_MOST_COLUMNS = 4
_FEWEST_JOINED = 64  # Elements. Fewer gain nothing from vectors.
_MAX_INLINED_PARTS = 4
_FEWEST_PLANES_COPIED = 32
_MAX_PACKED_COST = 2  # An operand that is packed at run time may do this much on the way.


def fuse(module: Module, options: Options) -> Module:
    placements, kept = Placements(), module.values_labelled(options.keep)
    fused = module.transformed(lambda block: Fuser(block, placements, options, kept).run())
    return replace(replace_values(fused, placements.laid_out()), level=Level.FUSED)


class Fuser:
    """Fuses one block.

    - `pinned` values must be in memory, row-major and in storage of their own, since something
      other than a kernel takes them. `stored` values must be in memory, in any layout.
    - `deferred` has the computes that have no kernel yet, and `group_of` the kernel of the others.
    - `region` counts the nodes so far that made further sizes known. A tensor can only be moved
      into a Concat's result within one region, and `movable` has the region of each result of a
      Concat or a routine.
    - `placed` lists the finished nodes, each with the time at which it is to run.
    """

    def __init__(
        self, block: Block, placements: Placements, options: Options, kept: set[Value]
    ) -> None:
        self.block, self.placements, self.disabled = block, placements, options.disable
        self.limit = options.fusion_budget
        self.chains_products = options.target.device is None  # Local memory is too small for it.
        self.readers: dict[Value, list[Node]] = {}
        self.pinned = set(block.results)
        for node in block.nodes:
            for value in node.inputs:
                self.readers.setdefault(value, []).append(node)
            if not isinstance(node, Compute | Concat | Fused):
                self.pinned.update(node.operands() if isinstance(node, Routine) else node.inputs)
        self.kept, self.stored = kept, self.pinned | kept
        self.deferred: dict[Value, PendingExpr] = {}
        self.group_of: dict[Value, Group] = {}
        self.movable: dict[Value, int] = {}
        self.placed: list[tuple[int, Node]] = []
        self.clock = itertools.count()
        self.region = 0

    def run(self) -> Block:
        for node in self.block.nodes:
            if isinstance(node, Compute):
                self.compute(node)
            elif isinstance(node, Concat):
                self.concat(node)
            elif isinstance(node, Fused):
                self.adopt(node)
            else:
                self.other(node)
            # Ending the kernel there lets a hook tell the nodes on either side apart.
            self.read_from_memory(value for value in node.outputs if value in self.kept)
        rank = {node: position for position, node in enumerate(self.block.nodes)}
        for group in dict.fromkeys(self.group_of.values()):
            if not self.stored.isdisjoint(group.members):
                fused = group.finish(self.stored, self.placements)
                nodes = sorted(group.nodes, key=rank.__getitem__)
                fused.origins = tuple(dict.fromkeys(o for node in nodes for o in node.origins))
                self.placed.append((group.time, fused))
        ordered = sorted(self.placed, key=lambda entry: entry[0])
        return replace(self.block, nodes=tuple(node for _, node in ordered))

    def emit(self, node: Node) -> None:
        self.read_from_memory(node.inputs)
        self.placed.append((next(self.clock), node))

    def read_from_memory(self, values: Iterable[Value]) -> None:
        for value in values:
            self.store(value)
            self.stored.add(value)
            if value in self.group_of:
                self.group_of[value].is_open = False

    def store(self, value: Value) -> None:
        if value in self.deferred:
            self.place(self.deferred.pop(value))

    def views_read_by(self, node: Node) -> dict[Value, PendingExpr]:
        return {v: f for v in node.inputs if (f := self.deferred.get(v)) and f.cost == 0}

    def adopt(self, node: Fused) -> None:
        """Take in a kernel that an earlier pass wrote. Epilogues may join one of several stages."""
        views = self.views_read_by(node)
        stages = tuple(Stage.of(_inlined(stage.terms(), views)) for stage in node.stages)
        inlined = replace(node, stages=stages, origins=_origins(views, node))
        *earlier, last = stages
        if not earlier:
            self.emit(inlined)
            return
        self.read_from_memory(inlined.inputs)
        group = Group(0, self.region, rows=node.axes, prelude=tuple(earlier))
        group.reads.update(dict.fromkeys(inlined.inputs))
        (target,), (element,) = last.store.targets, last.store.values
        nodes = (*(inner for view in views.values() for inner in view.nodes), node)
        member = Member(
            StageBuilder((*node.axes, *last.axes), by_rows=False), target.indices, element
        )
        self.admit(group, PendingExpr(node.output, target.indices, element.like(0), nodes), member)

    def other(self, node: Node) -> None:
        if isinstance(node, Routine):
            views = self.views_read_by(node)
            body = map_terms(node.body, lambda term: _inlined(term, views))
            node = replace(node, body=body, origins=_origins(views, node))
            self.movable.update(dict.fromkeys(() if node.updates else node.outputs, self.region))
        self.emit(node)
        self.region += bool(node.symbols or node.blocks) or isinstance(node, Call)

    def compute(self, node: Compute) -> None:
        if node.is_reshape and node.body.op is Op.LOAD:
            self.finish_row(node.body.tensor)
        pending = self.pending(node, node.axes, node.body, node.is_reshape)
        value = node.output
        shared = len(self.readers.get(value, ())) > 1 and pending.cost > 0 and pending.reads
        if pending.reduces or value in self.stored or shared or "fuse" in self.disabled:
            self.place(pending)
        elif self.is_only_summed(value) or not self.join(pending, eagerly=True):
            self.deferred[value] = pending

    def finish_row(self, value: Value) -> None:
        """Let `value` join the row chain that it reads, before a reshape mixes its rows up."""
        pending = self.deferred.get(value)
        if pending and pending.cost > 0:
            groups = (self.group_of[v] for v in pending.reads if v in self.group_of)
            if any(group.reduces for group in groups) and self.join(pending, eagerly=False):
                del self.deferred[value]

    def is_only_summed(self, value: Value) -> bool:
        """Whether its one reader is a plain reduction, which can compute it without storing it."""
        (reader, *others) = self.readers[value]
        if others or not isinstance(reader, Compute) or reader.body.op is not Op.REDUCE:
            return False
        return Contraction.of(reader.body) is None

    def pending(self, node: Node, axes: sizes.Shape, body: Expr, is_reshape: bool) -> PendingExpr:
        """`body`, with each deferred value that it reads either inlined or stored."""
        value, direct = node.output, loads(body)
        variables = tuple(axis for axis in axes if isinstance(axis, Sym))
        product = oriented(body, variables)
        if product is None:
            self.store_repeated(direct, extent_of(variables), body)
        else:
            body = product[0]
            self.store_operands(body)
            body = self.with_channels_last(body, node)
            direct = loads(body)
        operands = list(dict.fromkeys(element.tensor for element in direct))
        while inlined := {v: self.deferred[v] for v in operands if v in self.deferred}:
            reads = [r for v in operands for r in (inlined[v].reads if v in inlined else (v,))]
            largest = max(inlined.values(), key=lambda f: (f.depth >= MAX_DEPTH, len(f.reads)))
            if largest.depth < MAX_DEPTH and count_arguments([value, *reads]) <= self.limit:
                break
            self.store(largest.value)
        nodes = tuple(dict.fromkeys([*(n for f in inlined.values() for n in f.nodes), node]))
        depth = 1 + max((f.depth for f in inlined.values()), default=0)
        pending = PendingExpr(value, axes, _inlined(body, inlined), nodes, depth)
        for element in direct:
            route = direct_route(element, axes, value.shape, is_reshape and body.op is Op.LOAD)
            if route is not None:
                source = inlined.get(element.tensor)
                before = source.routes if source else {element.tensor: ()}
                pending.routes.update({v: (*first, *route) for v, first in before.items()})
        if product is not None and (product := oriented(pending.body, variables)) is not None:
            return replace(pending, body=product[0], column=product[1])
        return pending

    def store_repeated(self, direct: list[Expr], elements: Size, body: Expr) -> None:
        """Store the deferred values that `body` would compute more than once an element."""
        counts = Counter(element.tensor for element in direct)
        costly = [v for v in counts if v in self.deferred and self.deferred[v].cost > 0]
        if costly:
            visits = sizes.product([elements, *(extent_of(r.axes) for r in reductions(body))])
            for value in costly:
                if estimate(visits) * counts[value] > estimate(value.size):
                    self.store(value)

    def store_operands(self, body: Expr) -> None:
        """Store those operands of a contraction that its microkernel could not read as they are.

        What is multiplied by weights is read in place, so it must be a view with even steps.
        """
        if len(reductions(body)) > 1:  # By blocks, with scales and sums that many columns read.
            for operand in loads(body):
                if operand.tensor in self.deferred and self.deferred[operand.tensor].cost > 0:
                    self.store(operand.tensor)
            return
        summed, left, right = body.axes, body.element.left, body.element.right
        has_weights = is_constant(_inlined(right, self.deferred))
        for operand in loads(body):
            pending = self.deferred.get(operand.tensor)
            if pending and (pending.cost > _MAX_PACKED_COST or (has_weights and pending.cost > 0)):
                if operand in loads(left) or not has_weights:
                    self.store(operand.tensor)
        if has_weights:
            inlined = _inlined(left, self.deferred).apply(Op.MUL, right)
            product = Contraction.of(reduction(Op.ADD, summed, inlined))
            padded = None if product is None else product.padded_load()
            if padded is None or access.step(self.address(padded[1]), summed[-1]) is None:
                for operand in loads(left):
                    self.store(operand.tensor)

    def with_channels_last(self, body: Expr, node: Node) -> Expr:
        """A convolution of many planes that no kernel makes reads a transposed copy of them.

        Each tap would take a line from every plane, and those crowd each other out of the cache.
        """
        product = Contraction.of(body)
        pixel = product.window() if product and "layouts" not in self.disabled else None
        if product is None or pixel is None or pixel.tensor.shape[1] < _FEWEST_PLANES_COPIED:
            return body
        image = pixel.tensor
        if (
            image in self.deferred
            or image in self.group_of
            or self.placements.strides(image)[1] == 1
        ):
            return body
        copy, axes = (
            Value(f"{node.output.name}.nhwc", image.dtype, image.shape),
            axes_of(image.shape),
        )
        loops = tuple(axis for axis in (axes[0], *axes[2:], axes[1]) if isinstance(axis, Sym))
        member = Member(StageBuilder(loops, by_rows=False), axes, image[axes])
        group = Group(0, self.region, notes=["copies, so that a convolution reads channels last"])
        self.admit(group, PendingExpr(copy, axes, member.element, (node,)), member)
        result: Expr = replace_loads(body, lambda e: copy[e.indices] if e is pixel else e)
        return result

    def address(self, element: Expr) -> Size:
        return sizes.dot(element.indices, self.placements.strides(element.tensor))

    def place(self, pending: PendingExpr, may_alias: bool = True) -> None:
        """Give a deferred value a kernel, or find that it is a view that needs none."""
        if self.join(pending, eagerly=False) or (may_alias and self.alias(pending)):
            return
        if pending.reduces and pending.column is None:
            pending = with_constants_in_order(pending, self.placements)
        loops = loop_order(pending, self.placements)
        if pending.value in self.pinned and not pending.reduces:
            loops = pending.variables
        group = Group(0, self.region)
        if only_moves(pending.body):
            group.notes.append(pending.note or self.reason_for_copy(pending.value))
        elif pending.column is None and is_untiled_product(pending.body, pending.variables):
            group.notes.append(
                f"runs as plain loops: there is no register tile for {pending.body.dtype}"
            )
        stage = StageBuilder(
            loops, self.by_rows(pending), None if pending.column is None else pending.body
        )
        self.admit(group, pending, Member(stage, pending.axes, pending.body))

    def reason_for_copy(self, value: Value) -> str:
        if value in self.block.results:
            return "copies, since a result needs storage of its own"
        if value in self.pinned:
            return "copies, since its reader needs a dense row-major tensor"
        return "copies, since its reader cannot step evenly through the view"

    def by_rows(self, pending: PendingExpr) -> bool:
        """Whether it works a row at a time, and so can be a stage of a row chain."""
        if "fuse_rows" in self.disabled:
            return False
        if pending.column is not None:
            product = Contraction.of(pending.body)
            return self.chains_products and product is not None and not is_constant(product.right)
        return not pending.reduces or reduces_along_memory(pending, self.placements)

    def join(self, pending: PendingExpr, eagerly: bool) -> bool:
        """Try to add a value to the kernel of one of its operands.

        It joins `eagerly` if it could be deferred instead, and then only if that stores no more.
        """
        if "fuse" in self.disabled:
            return False
        groups = dict.fromkeys(self.group_of[v] for v in pending.reads if v in self.group_of)
        for group in sorted(groups, key=lambda group: -group.time):
            # A view needs no new operand, so even a kernel whose time is fixed can store it.
            is_view = pending.body.op is Op.LOAD and len(pending.loads) == 1
            if not (group.is_open or (is_view and not eagerly and group.region == self.region)):
                continue
            lasting = [
                v for v in group.members if v in self.stored or len(self.readers.get(v, ())) > 1
            ]
            operands = [v for v in pending.reads if v not in group.members]
            if count_arguments([*group.reads, *operands, *lasting, pending.value]) > self.limit:
                continue
            if eagerly and not all(
                self.feeds_epilogues(v) for v in pending.reads if v in group.members
            ):
                continue
            member = None
            if group.stages[-1].depth + pending.depth <= MAX_DEPTH:
                member = group.as_epilogue(pending)
            if member is None and group.is_open and not eagerly and len(group.stages) < MAX_DEPTH:
                found = group.as_stage(
                    pending, loop_order(pending, self.placements), self.by_rows(pending)
                )
                if found is not None:
                    member, group.rows = found
            if member is not None:
                self.admit(group, pending, member)
                return True
        return False

    def feeds_epilogues(self, value: Value) -> bool:
        def is_epilogue(node: Node) -> bool:
            return isinstance(node, Compute) and all(
                direct_route(element, node.axes, node.output.shape, node.is_reshape) is not None
                for element in loads(node.body)
                if element.tensor is value
            )

        return value not in self.stored and all(map(is_epilogue, self.readers.get(value, ())))

    def admit(self, group: Group, pending: PendingExpr, member: Member) -> None:
        self.read_from_memory(v for v in pending.reads if v not in group.members)
        group.add(pending, member)
        self.group_of[pending.value] = group
        if group.is_open:
            group.time, group.region = next(self.clock), self.region
        if pending.value not in self.pinned and "layouts" not in self.disabled:
            self.placements.orders[pending.value] = natural_order(
                member.position, member.stage.axes
            )

    def alias(self, pending: PendingExpr) -> bool:
        """A view of a dense run of its source is just an address."""
        value, body = pending.value, pending.body
        if body.op is not Op.LOAD or len(pending.loads) > 1 or body.tensor.data is not None:
            return False
        offset = self.address(body) - sizes.ravel(pending.axes, value.shape)
        if isinstance(offset, Sym) and any(variable.is_axis for variable in offset.variables):
            return False
        self.pinned.update((value, body.tensor, self.placements.root(body.tensor)))
        self.placements.aliases[value] = (body.tensor, offset)
        origins = tuple(origin for node in pending.nodes for origin in node.origins)
        self.emit(Alias(body.tensor, outputs=(value,), origins=origins))
        return True

    def concat(self, node: Concat) -> None:
        """A few operands that one elementwise op reads become an expression inside that op.

        A few columns become one of their own, since no kernel could store one alone in vectors.
        """
        value, (reader, *others) = node.output, self.readers.get(node.output, [None])
        computes = isinstance(reader, Compute) and reader.body.op not in (Op.LOAD, Op.REDUCE)
        few = len(node.parts) <= _MAX_INLINED_PARTS and "fuse" not in self.disabled
        fits = count_arguments([value, *node.parts]) <= self.limit
        axes = axes_of(value.shape)
        if few and fits and computes and not others and value not in self.stored:
            self.deferred[value] = self.pending(node, axes, concat_element(node, axes), False)
        elif few and fits and _joins_columns(node):
            self.place(self.pending(node, axes, concat_element(node, axes), False))
        else:
            place_concat(self, node)


def _joins_columns(node: Concat) -> bool:
    *outer, last = node.output.shape
    is_narrow = isinstance(last, int) and 1 < last <= _MOST_COLUMNS and node.axis == len(outer)
    return is_narrow and estimate(node.output.size) >= _FEWEST_JOINED


def _origins(views: dict[Value, PendingExpr], reader: Node) -> tuple[Origin, ...]:
    nodes = (*(node for view in views.values() for node in view.nodes), reader)
    return tuple(dict.fromkeys(origin for node in nodes for origin in node.origins))


def _inlined(root: Any, deferred: dict[Value, PendingExpr]) -> Any:
    return replace_loads(
        root, lambda e: deferred[e.tensor].at(e.indices) if e.tensor in deferred else e
    )
