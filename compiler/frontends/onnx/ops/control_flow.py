"""If, Loop and Scan."""

from __future__ import annotations

from collections.abc import Sequence

from pliant.compiler.frontends.onnx.ops.attributes import Subgraph
from pliant.compiler.frontends.onnx.ops.registry import op
from pliant.compiler.ir import flow, tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.containers import Item, Unranked, describe, kind_of
from pliant.compiler.ir.graph import Value
from pliant.compiler.library.checks import check_rank
from pliant.compiler.library.shapes import flip, move_axis
from pliant.kernels.base.dtypes import BOOL, I64, DType
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import guard
from pliant.kernels.ir.sizes import Size


@op("If")
def if_(g: Graph, condition: Value, *, then_branch: Subgraph, else_branch: Subgraph) -> list[Item]:
    return flow.branch(g, _condition(g, condition), then_branch, else_branch)


@op("Loop")
def loop(
    g: Graph,
    limit: Value | None = None,
    condition: Value | None = None,
    *initial: Item,
    body: Subgraph,
) -> list[Item]:
    def control(position: int, size: Size, dtype: DType) -> Value:
        """Some exporters give the counter and the condition the shape [1]."""
        return g.from_sizes([size], (1,) * body.declared_rank(position), dtype)

    def step(iteration: Size, carried: list[Item]) -> flow.ItemIteration:
        results = body(control(0, iteration, I64), control(1, 1, BOOL), *carried)
        if not results:
            raise g.error("its body gives nothing, but must give a condition first")
        carried, stacked = _split_results(g, results[1:], len(initial))
        # As in ONNX Runtime, the body may end the loop even if the node has no condition.
        return carried, stacked, _condition(g, results[0])

    trips = None if limit is None else g.integer(limit)
    proceed = 1 if condition is None else _condition(g, condition)
    final, stacks = flow.loop(g, trips, initial, step, proceed)
    return [*final, *stacks]


@op("Scan", since=9)
def scan(
    g: Graph,
    *inputs: Value,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Item]:
    states, scanned = _split_inputs(g, inputs, num_scan_inputs)
    oriented = zip(
        scanned,
        _one_each(g, "scan_input_axes", scan_input_axes, scanned),
        _one_each(g, "scan_input_directions", scan_input_directions, scanned),
    )
    series = [_in_direction(g, move_axis(g, x, axis, 0), back) for x, axis, back in oriented]
    length = _common_dim(g, series, "the scanned inputs have the lengths {0} and {1}")

    def step(iteration: Size, carried: list[Item]) -> flow.ItemIteration:
        results = body(*carried, *(tensors.pick(g, x, 0, iteration) for x in series))
        return *_split_results(g, results, len(states)), 1

    final, stacks = flow.loop(g, length, states, step)
    outputs = zip(
        stacks,
        _one_each(g, "scan_output_axes", scan_output_axes, stacks),
        _one_each(g, "scan_output_directions", scan_output_directions, stacks),
    )
    return [*final, *(_oriented_stack(g, *entry) for entry in outputs)]


def _oriented_stack(g: Graph, stack: Value | Unranked, axis: int, direction: int) -> Item:
    if isinstance(stack, Unranked):
        return flow.by_rank(g, stack, lambda x: [_oriented_stack(g, x, axis, direction)])[0]
    return move_axis(g, _in_direction(g, stack, direction), 0, axis)


@op("Scan", since=8)
def batched_scan(
    g: Graph,
    lengths: Value | None,
    *inputs: Value,
    body: Subgraph,
    num_scan_inputs: int,
    directions: Sequence[int] = (),
) -> list[Value | Unranked]:
    """Each row of the batch is scanned up to its own length, and its outputs padded with zeros."""
    states, scanned = _split_inputs(g, inputs, num_scan_inputs)
    for x in inputs:
        if x.rank < 1 + (x in scanned):
            axes = "a batch axis" + " and a sequence axis" * (x in scanned)
            raise g.error(f"an input is {x.type_text}, but needs {axes}")
    if lengths is not None:
        check_rank(g, "sequence_lens", lengths, 1)
    rows = inputs if lengths is None else (*inputs, lengths)
    batch = _common_dim(g, rows, "the inputs have the batch sizes {0} and {1}")
    steps = [move_axis(g, x, 1, 0) for x in scanned]
    longest = _common_dim(g, steps, "the scanned inputs have the lengths {0} and {1}")

    def scan_row(row: Size, _: list[Item]) -> flow.ItemIteration:
        length = longest if lengths is None else g.dim(g.integer(tensors.pick(g, lengths, 0, row)))
        g.require(length <= longest, "a sequence has the length {0}, over {1}", length, longest)
        results = scan(
            g,
            *(tensors.pick(g, x, 0, row) for x in states),
            *(tensors.narrow(g, tensors.pick(g, x, 0, row), 0, 0, length) for x in scanned),
            body=body,
            num_scan_inputs=num_scan_inputs,
            scan_input_directions=directions,
        )
        values = _split_results(g, results, 0)[1]
        return [], [*values[: len(states)], *map(padded, values[len(states) :])], 1

    def padded(x: Value | Unranked) -> Value:
        if isinstance(x, Unranked):
            raise g.unsupported("the rank of a scan output depends on the run")
        return g.compute((longest, *x.shape[1:]), lambda *i: guard(i[0] < x.shape[0], x[i], 0))

    return flow.loop(g, batch, [], scan_row)[1]


def _condition(g: Graph, condition: Item) -> Size:
    if isinstance(condition, Unranked):
        condition = condition.packed.elements
    if not isinstance(condition, Value) or condition.dtype != BOOL:
        raise g.error(f"a condition must be a bool, not {describe(condition)}")
    return sizes.non_negative(g.integer(condition) - 1)


def _split_inputs(
    g: Graph, inputs: Sequence[Value], scanned: int
) -> tuple[Sequence[Value], Sequence[Value]]:
    if not 0 < scanned <= len(inputs):
        raise g.error(f"num_scan_inputs is {scanned}, but it has {len(inputs)} inputs")
    return inputs[:-scanned], inputs[-scanned:]


def _split_results(
    g: Graph, results: list[Item], carried: int
) -> tuple[list[Item], list[Value | Unranked]]:
    if len(results) < carried:
        raise g.error(f"its body gives {len(results)} carried values, but takes {carried}")
    for item in results[carried:]:
        if not isinstance(item, Value | Unranked):
            raise g.error(f"a scan output must be a tensor, not {kind_of(item)}")
    return results[:carried], [x for x in results[carried:] if isinstance(x, Value | Unranked)]


def _one_each(g: Graph, name: str, given: Sequence[int], values: Sequence[Item]) -> Sequence[int]:
    if given and len(given) != len(values):
        raise g.error(f"{name} has {len(given)} entries for {len(values)} tensors")
    return given or [0] * len(values)


def _common_dim(g: Graph, values: Sequence[Value], text: str) -> Size:
    size = values[0].shape[0]
    for x in values[1:]:
        size = g.same(size, x.shape[0], text)
    return size


def _in_direction(g: Graph, x: Value, direction: int) -> Value:
    if direction not in (0, 1):
        raise g.error(f"a direction must be 0 or 1, not {direction}")
    return flip(g, x, 0) if direction else x
