"""The loop IR: statements over buffers, from which both LLVM IR and OpenCL C are generated."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from typing import Any, TypeAlias

from pliant.kernels.base.dtypes import BOOL, I64, DType
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Condition, Expr, Operand, Tensor, fail, holds, scalar
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Shape, Size, Sym


class Buffer(Tensor):
    """Memory that a kernel can address. `strides` count elements.

    `scope` is "global" for an argument, "scratch" for one thread's share of the scratch argument,
    "private" for a small array or variable of fixed size that lives in registers or on the stack,
    and on a device "local" for an array of fixed size that a work-group shares.
    """

    def __init__(
        self,
        name: str,
        dtype: DType,
        shape: Sequence[Size],
        strides: Sequence[Size] | None = None,
        scope: str = "global",
    ) -> None:
        super().__init__(name, dtype, shape)
        self.strides: Shape = sizes.row_major(self.shape) if strides is None else tuple(strides)
        self.scope = scope
        self._identity = (name, dtype, self.shape, self.strides, scope)
        self._hash = hash(self._identity)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Buffer) and self._identity == other._identity

    def __hash__(self) -> int:
        return self._hash


def address(element: Expr) -> Size:
    """Where a load from a buffer reads, in elements from the buffer's start."""
    if element.is_flat:
        (offset,) = element.indices
        return offset
    return sizes.dot(element.indices, element.tensor.strides)


def element_at(buffer: Buffer, offset: Size) -> Expr:
    """A load by address, whatever the buffer's shape."""
    return Expr.make(Op.LOAD, buffer.dtype, buffer, (offset,), "flat")


@dataclass(frozen=True)
class Store:
    """Computes all the values, then writes each to its target, which is spelled as a load."""

    targets: tuple[Expr, ...]
    values: tuple[Expr, ...]

    def terms(self) -> tuple[tuple[Expr, ...], tuple[Expr, ...]]:
        return self.targets, self.values


def merged(stores: Iterable[Store]) -> Store:
    """One store that does the work of them all, if none reads what another writes."""
    targets, values = zip(*(pair for store in stores for pair in zip(*store.terms())))
    return Store(targets, values)


@dataclass(frozen=True)
class For:
    """Counts from 0 to `stop`, which is computed once.

    `kind` is "serial", "unroll" (for a constant `stop`), "vectorize" (`width` iterations at once;
    its body may hold no `While`, microkernel or private variable) or "parallel" (outermost, and
    `width` iterations to a task). On a device, one loop may be of kind "group", with an iteration
    for each work-group, and one inside it of kind "item", for each of a group's `width` work-items.
    """

    var: Sym
    stop: Size
    body: Body
    kind: str = "serial"
    width: Size = 1


@dataclass(frozen=True)
class If:
    condition: Expr
    body: Body
    otherwise: Body = ()


@dataclass(frozen=True)
class While:
    condition: Expr
    body: Body


@dataclass(frozen=True)
class MicrokernelCall:
    """A call of the GEMM microkernel, for one register tile. For r < rows and c < columns:

        result[r, c] (+)= sum of left[starts[t, r] + k * left_step] * right[t * depth + k, c]
                          over t < taps and k < depth

    `result`, `left`, `right` and `starts` are loads that name the first element of an array, whose
    rows lie a step apart. A start of PADDING stands for the row `padding`, or else for zeros.
    `rows` is at most `max_rows`, and `depth` at most MAX_TILE_DEPTH. `dot` names the instruction.
    Where the operands are integers, each k stands for as many as fill 32 bits.

    `ahead` is memory that later calls will read. For each k it is prefetched at `ahead_streams`
    places that lie `ahead_gap` bytes apart, and each place then moves on by `ahead_step` bytes.

    A tile with few rows is bound by memory, which is read faster in several streams. If `panels` is
    not 0, the call takes that many panels of `right` at once. They lie `panel_step` apart, and
    their results side by side.
    """

    result: Expr
    result_step: Size
    accumulate: Size
    left: Expr
    left_step: Size
    starts: Expr
    starts_step: Size
    right: Expr
    right_step: Size
    rows: Size
    max_rows: int
    columns: int
    taps: Size
    depth: Size
    ahead: Expr
    ahead_streams: int = 0
    ahead_step: Size = 0
    ahead_gap: Size = 0
    panels: int = 0
    panel_step: Size = 0
    dot: str = "fma"
    padding: Expr | None = None


@dataclass(frozen=True, kw_only=True)
class BlockMicrokernelCall(MicrokernelCall):
    """The same for quantised weights, where each k is a block of `words` 32-bit words a column.

    `right` holds levels of `bits` bits, up to `largest`, as `microkernels.formats` lays them out.
    Each block's sum is multiplied by `scales`, if there are any. Its zero point is in `zeros`, or
    else it is `zero`.
    Both arrays have a row for each block, and one panel's start `scales_panel_step` after the last.
    With a `table`, a level stands for that entry of it.

    An int8 left operand has `left_scales` and `left_offsets`, with a row of `left_scales_step`
    blocks for each of its own. An offset is the block's sum, times `-zero` if there are no `zeros`.
    """

    bits: int
    words: int
    largest: int
    zero: int = 0
    scales: Expr | None = None
    zeros: Expr | None = None
    scales_panel_step: Size = 0
    table: Expr | None = None
    left_scales: Expr | None = None
    left_offsets: Expr | None = None
    left_scales_step: Size = 0


@dataclass(frozen=True)
class Prefetch:
    """A hint that the elements, spelled as loads, are needed soon. They may be out of range."""

    elements: tuple[Expr, ...]


@dataclass(frozen=True)
class ItemMicrokernelCall:
    """The GEMM microkernel of an OpenCL work-item. For r < rows and c < vectors * lanes:

        sums[r, c] += sum of left[r * left_step + k] * right[k * right_step + c] over k < depth

    All three are loads that name a first element. `right` is aligned to its vectors.
    """

    sums: Expr
    left: Expr
    right: Expr
    left_step: int
    right_step: int
    rows: int
    vectors: int
    lanes: int
    depth: Size


@dataclass(frozen=True)
class Barrier:
    """A work-group's items wait for each other, and then see each other's writes."""

    covers_global: bool = False


PADDING = -(1 << 62)
MAX_TILE_DEPTH = 4096
Statement: TypeAlias = (
    Store | For | If | While | MicrokernelCall | Prefetch | ItemMicrokernelCall | Barrier
)
Body: TypeAlias = tuple[Statement, ...]


def map_terms(body: Body, change: Callable[[Any], Any]) -> Body:
    """Apply `change` to every field of every statement, other than nested bodies."""

    def mapped(statement: Statement) -> Statement:
        new: dict[str, Any] = {
            name: map_terms(old, change) if name in ("body", "otherwise") else change(old)
            for name, old in _fields(statement)
        }
        return replace(statement, **new)

    return tuple(map(mapped, body))


def statements(body: Body) -> Iterator[Statement]:
    for statement in body:
        yield statement
        yield from statements(getattr(statement, "body", ()) + getattr(statement, "otherwise", ()))


def terms_of(body: Body) -> tuple[Any, ...]:
    """The fields of every statement in `body`, nested ones too, in a form that `walk` takes."""
    return tuple(term for statement in statements(body) for term in own_terms(statement))


def own_terms(statement: Statement) -> tuple[Any, ...]:
    """Its fields, other than nested bodies."""
    return tuple(value for name, value in _fields(statement) if name not in ("body", "otherwise"))


def _fields(statement: Statement) -> list[tuple[str, Any]]:
    return [(field.name, getattr(statement, field.name)) for field in fields(statement)]


def format_body(body: Body, indent: str = "") -> Iterator[str]:
    for statement in body:
        match statement:
            case Store(targets, values):
                yield from (f"{indent}{t} = {value}" for t, value in zip(targets, values))
            case For(var, stop, _, kind, width):
                note = {"serial": "", "unroll": "  # unroll"}.get(kind, f"  # {kind} by {width}")
                yield f"{indent}for {var} in range({stop}):{note}"
            case If() | While():
                yield f"{indent}{type(statement).__name__.lower()} {statement.condition}:"
            case MicrokernelCall():
                shape = f"{statement.max_rows}x{statement.columns * max(statement.panels, 1)}"
                operands = f"{statement.left.tensor}, {statement.right}, depth={statement.depth}"
                yield f"{indent}{statement.result} = tile_{shape}({operands})"
            case Prefetch(elements):
                yield f"{indent}prefetch({', '.join(map(str, elements))})"
            case ItemMicrokernelCall(
                sums, left, right, rows=rows, vectors=vectors, lanes=lanes, depth=depth
            ):
                yield f"{indent}{sums} += tile_{rows}x{vectors * lanes}({left}, {right}, {depth=})"
            case Barrier():
                yield f"{indent}barrier()"
        yield from format_body(getattr(statement, "body", ()), indent + "  ")
        if isinstance(statement, If) and statement.otherwise:
            yield f"{indent}else:"
            yield from format_body(statement.otherwise, indent + "  ")


class BodyBuilder:
    """Collects statements, with `with` blocks for control flow.

    An expression reads memory when the statement that holds it runs, not when Python builds it.
    `variable` keeps a value as it is now.
    """

    def __init__(self, prefix: str = "") -> None:
        self._blocks: list[list[Statement]] = [[]]
        self._prefix = prefix
        self._count = 0

    def finish(self) -> Body:
        return tuple(self._blocks[0])

    def emit(self, *new: Statement) -> None:
        self._blocks[-1].extend(new)

    def name(self, stem: str) -> str:
        self._count += 1
        return f"{self._prefix}{stem}{self._count}"

    def set(self, target: Expr, value: Operand | Sym) -> None:
        """Store `value` in the element that `target` loads, as in `code.set(out[i, j], x)`."""
        assert target.op is Op.LOAD, f"cannot write to {target}"
        typed = scalar(value, target.dtype) if isinstance(value, Sym) else target.like(value)
        self.emit(Store((target,), (typed,)))

    def array(self, dtype: DType, shape: Sequence[int]) -> Buffer:
        """A small array that starts out undefined."""
        return Buffer(self.name("v"), dtype, shape, scope="private")

    def variable(self, initial: Expr | Size) -> Expr:
        """Read it as any expression, and write it with `set`. Sizes become int64."""
        variable = self.array(initial.dtype if isinstance(initial, Expr) else I64, ())[()]
        self.set(variable, initial)
        return variable

    def require(self, condition: Condition, message: str, *details: Size) -> None:
        """Make the run end in an error unless `condition` holds. The kernel goes on regardless."""
        with self.when(~holds(condition)):
            self.variable(fail(BOOL, message, *details))

    @contextmanager
    def loop(self, stop: Size, kind: str = "serial", width: Size = 1) -> Iterator[Size]:
        if stop == 1:
            yield 0
            return
        # A bound that is read from memory may change, so nothing can be proved from it.
        fixed = not (isinstance(stop, Sym) and stop.reads_memory)
        var = sizes.axis(self.name("j"), stop if fixed else 1 << 62)
        with self.block(lambda body: For(var, stop, body, kind, width)):
            yield var

    @contextmanager
    def loops(self, shape: Sequence[Size]) -> Iterator[Shape]:
        if not shape:
            yield ()
            return
        with self.loop(shape[0]) as first, self.loops(shape[1:]) as rest:
            yield (first, *rest)

    @contextmanager
    def when(self, condition: Condition) -> Iterator[None]:
        with self.block(lambda body: If(holds(condition), body)):
            yield

    @contextmanager
    def otherwise(self) -> Iterator[None]:
        """The else branch of the `when` block that has just ended."""
        first = self._blocks[-1].pop()
        assert isinstance(first, If)
        with self.block(lambda body: replace(first, otherwise=body)):
            yield

    @contextmanager
    def while_(self, condition: Condition) -> Iterator[None]:
        with self.block(lambda body: While(holds(condition), body)):
            yield

    @contextmanager
    def block(self, wrap: Callable[[Body], Statement]) -> Iterator[None]:
        self._blocks.append([])
        yield
        body = tuple(self._blocks.pop())
        self.emit(wrap(body))
