"""A small typed builder of LLVM IR, with operators and `with` blocks so that it reads like C.

It writes IR as text, which is several times faster than building `llvmlite.ir` objects.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeAlias


@dataclass(frozen=True)
class Type:
    """A scalar type, or with `lanes` above 1 a vector of it."""

    scalar: str
    lanes: int = 1

    def __str__(self) -> str:
        return self.scalar if self.lanes == 1 else f"<{self.lanes} x {self.scalar}>"

    def vector(self, lanes: int) -> Type:
        return Type(self.scalar, lanes)

    @property
    def is_float(self) -> bool:
        return self.scalar in ("half", "float", "double")

    @property
    def bits(self) -> int:
        named = {"half": 16, "float": 32, "double": 64, "ptr": 64}
        return named.get(self.scalar) or int(self.scalar[1:])

    @property
    def suffix(self) -> str:
        """How the names of overloaded intrinsics spell this type."""
        scalar = "p0" if self.scalar == "ptr" else f"{'f' if self.is_float else 'i'}{self.bits}"
        return scalar if self.lanes == 1 else f"v{self.lanes}{scalar}"


VOID, PTR = Type("void"), Type("ptr")
I1, I8, I16, I32, I64 = (Type(f"i{bits}") for bits in (1, 8, 16, 32, 64))
F16, F32, F64 = Type("half"), Type("float"), Type("double")

Operand: TypeAlias = "Value | int | float"


@dataclass(frozen=True, eq=False)
class Value:
    """An SSA value. Integer operators are signed; `eq` and `ne` stand in for `==` and `!=`."""

    function: FunctionBuilder
    type: Type
    text: str

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    def like(self, other: Operand) -> Value:
        return other if isinstance(other, Value) else self.function.constant(self.type, other)

    def apply(self, instruction: str, other: Operand) -> Value:
        return self.function.emit(self.type, f"{instruction} {self}, {self.like(other).text}")

    def compare(self, predicate: str, other: Operand) -> Value:
        kind = "fcmp" if self.type.is_float else "icmp"
        text = f"{kind} {predicate} {self}, {self.like(other).text}"
        return self.function.emit(I1.vector(self.type.lanes), text)

    def convert(self, instruction: str, to: Type) -> Value:
        """Apply a cast such as `zext`, `bitcast` or `inttoptr`."""
        return self if to == self.type else self.function.emit(to, f"{instruction} {self} to {to}")

    def at(self, index: Operand, element: Type = I8) -> Value:
        """The address `index` elements past this pointer."""
        offset = index if isinstance(index, Value) else self.function.constant(I64, index)
        result = PTR.vector(max(self.type.lanes, offset.type.lanes))
        return self.function.emit(result, f"getelementptr {element}, {self}, {offset}")

    def splat(self, lanes: int) -> Value:
        if self.type.lanes == lanes:
            return self
        wide = self.type.vector(lanes)
        first = self.function.emit(wide, f"insertelement {wide} poison, {self}, i32 0")
        return first.shuffle(first, [0] * lanes)

    def shuffle(self, other: Value, lanes: Sequence[int]) -> Value:
        picks = f"{I32.vector(len(lanes))} <{', '.join(f'i32 {lane}' for lane in lanes)}>"
        text = f"shufflevector {self}, {other}, {picks}"
        return self.function.emit(self.type.vector(len(lanes)), text)

    def lane(self, index: Operand) -> Value:
        position = index if isinstance(index, Value) else f"i32 {index}"
        return self.function.emit(self.type.vector(1), f"extractelement {self}, {position}")

    def select(self, then: Value, otherwise: Operand) -> Value:
        return self.function.emit(then.type, f"select {self}, {then}, {then.like(otherwise)}")

    def min(self, other: Operand) -> Value:
        return self.function.intrinsic("smin", self, self.like(other))

    def max(self, other: Operand) -> Value:
        return self.function.intrinsic("smax", self, self.like(other))

    def eq(self, other: Operand) -> Value:
        return self.compare("oeq" if self.type.is_float else "eq", other)

    def ne(self, other: Operand) -> Value:
        return self.compare("une" if self.type.is_float else "ne", other)

    def __add__(self, other: Operand) -> Value:
        return self.apply("fadd" if self.type.is_float else "add", other)

    def __sub__(self, other: Operand) -> Value:
        return self.apply("fsub" if self.type.is_float else "sub", other)

    def __mul__(self, other: Operand) -> Value:
        return self.apply("fmul" if self.type.is_float else "mul", other)

    def __truediv__(self, other: Operand) -> Value:
        """Division as in C: integers round toward zero."""
        return self.apply("fdiv" if self.type.is_float else "sdiv", other)

    def __mod__(self, other: Operand) -> Value:
        return self.apply("srem", other)

    def __and__(self, other: Operand) -> Value:
        return self.apply("and", other)

    def __or__(self, other: Operand) -> Value:
        return self.apply("or", other)

    def __xor__(self, other: Operand) -> Value:
        return self.apply("xor", other)

    def __invert__(self) -> Value:
        return self ^ -1

    def __lshift__(self, other: Operand) -> Value:
        return self.apply("shl", other)

    def __rshift__(self, other: Operand) -> Value:
        return self.apply("ashr", other)

    def __lt__(self, other: Operand) -> Value:
        return self.compare("olt" if self.type.is_float else "slt", other)

    def __le__(self, other: Operand) -> Value:
        return self.compare("ole" if self.type.is_float else "sle", other)

    def __gt__(self, other: Operand) -> Value:
        return self.compare("ogt" if self.type.is_float else "sgt", other)

    def __ge__(self, other: Operand) -> Value:
        return self.compare("oge" if self.type.is_float else "sge", other)


@dataclass(frozen=True)
class Variable:
    """A mutable slot in memory. Those on the stack end up in registers."""

    address: Value
    type: Type

    def get(self) -> Value:
        return self.address.function.load(self.type, self.address)

    def set(self, value: Operand) -> None:
        function = self.address.function
        stored = value if isinstance(value, Value) else function.constant(self.type, value)
        function.store(stored, self.address)


@dataclass(frozen=True)
class LoopControl:
    """C's `break` and `continue`, for one `forever` loop."""

    function: FunctionBuilder
    head: str
    done: str

    def leave(self) -> None:
        self.function.jump(self.done)

    def repeat(self) -> None:
        self.function.jump(self.head)

    def leave_if(self, condition: Value) -> None:
        with self.function.when(condition):
            self.leave()


class FunctionBuilder:
    """A function under construction. Instructions are added at its end."""

    def __init__(self, module: Module, name: str, result: Type, params: Sequence[Type]) -> None:
        self.module = module
        self.name = name
        self.result = result
        self.params = [Value(self, kind, f"%p{i}") for i, kind in enumerate(params)]
        self._stack_slots: list[str] = []
        self._lines: list[str] = []
        self._count = 0

    def render(self, linkage: str, attributes: str) -> str:
        params = ", ".join(map(str, self.params))
        head = f"define {linkage} {self.result} @{self.name}({params}) {attributes} #0 {{"
        end = "ret void" if self.result == VOID else "unreachable"
        return "\n".join([head, *self._stack_slots, *self._lines, end, "}"])

    def label(self) -> str:
        self._count += 1
        return f"n{self._count}"

    def emit(self, result: Type, instruction: str) -> Value:
        name = "" if result == VOID else f"%{self.label()}"
        self._lines.append(f"{name} = {instruction}" if name else instruction)
        return Value(self, result, name)

    def constant(self, kind: Type, number: int | float) -> Value:
        if kind.is_float:  # LLVM spells floats of every width as the bits of a double.
            exact = struct.unpack("f", struct.pack("f", number))[0] if kind.bits == 32 else number
            text = f"0x{struct.pack('>d', exact).hex()}"
        elif kind.scalar == "ptr":
            text = "null"
        else:
            half = 1 << (kind.bits - 1)
            text = str((int(number) + half) % (2 * half) - half)
        return Value(self, kind, text if kind.lanes == 1 else f"splat ({kind.scalar} {text})")

    def lane_numbers(self, kind: Type) -> Value:
        return Value(self, kind, f"<{', '.join(f'{kind.scalar} {i}' for i in range(kind.lanes))}>")

    def vector(self, lanes: Sequence[Value]) -> Value:
        result = self.constant(lanes[0].type.vector(len(lanes)), 0)
        for number, lane in enumerate(lanes):
            result = self.emit(result.type, f"insertelement {result}, {lane}, i32 {number}")
        return result

    def address_of(self, symbol: str) -> Value:
        return Value(self, PTR, f"@{symbol}")

    def filled(self, element: bytes, count: int) -> Value:
        """The address of a constant array of `count` equal elements."""
        name, kind = f"fill_{element.hex()}_{count}", f"i{8 * len(element)}"
        content = (
            f"<{count} x {kind}> splat ({kind} {int.from_bytes(element, 'little', signed=True)})"
        )
        self.module.definitions[name] = f"@{name} = internal constant {content}"
        return self.address_of(name)

    def stack(self, element: Type, count: int = 1, align: int = 64) -> Value:
        name = f"%{self.label()}"
        self._stack_slots.append(f"{name} = alloca {element}, i32 {count}, align {align}")
        return Value(self, PTR, name)

    def variable(self, initial: Value) -> Variable:
        variable = Variable(self.stack(initial.type, align=8), initial.type)
        variable.set(initial)
        return variable

    def load(self, kind: Type, address: Value, index: Operand = 0, atomic: str = "") -> Value:
        """`((kind*) address)[index]`. `atomic` is a memory ordering, such as `acquire`."""
        place = address if index == 0 else address.at(index, kind)
        mode = "atomic" if atomic else ""
        return self.emit(kind, f"load {mode} {kind}, {place} {atomic}, align {_alignment(kind)}")

    def store(self, value: Value, address: Value, index: Operand = 0, atomic: str = "") -> None:
        place = address if index == 0 else address.at(index, value.type)
        mode = "atomic" if atomic else ""
        self.emit(VOID, f"store {mode} {value}, {place} {atomic}, align {_alignment(value.type)}")

    def call(self, result: Type, callee: Value | str, *args: Value) -> Value:
        """Call a pointer or a symbol. A symbol that the module never defines is external."""
        if isinstance(callee, str):
            params = ", ".join(str(arg.type) for arg in args)
            self.module.declarations[callee] = f"declare {result} @{callee}({params})"
            callee = self.address_of(callee)
        return self.emit(result, f"call {result} {callee.text}({', '.join(map(str, args))})")

    def intrinsic(self, name: str, first: Value, *rest: Value) -> Value:
        """Call an LLVM intrinsic whose result has the type of its first argument."""
        return self.call(first.type, f"llvm.{name}.{first.type.suffix}", first, *rest)

    def prefetch(self, address: Value, level: int) -> None:
        """Prefetch for reading, into cache `level` 1 or 2."""
        flags = (self.constant(I32, flag) for flag in (0, 4 - level, 1))
        self.call(VOID, "llvm.prefetch.p0", address, *flags)

    def ret(self, value: Operand | None = None) -> None:
        if value is not None and not isinstance(value, Value):
            value = self.constant(self.result, value)
        self._lines += [f"ret {value or 'void'}", f"{self.label()}:"]

    def jump(self, label: str) -> None:
        self._lines += [f"br label %{label}", f"{self.label()}:"]

    def enter(self, label: str) -> None:
        """Fall through into the block called `label`."""
        self._lines += [f"br label %{label}", f"{label}:"]

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        then, done = self.label(), self.label()
        self._lines += [f"br {condition}, label %{then}, label %{done}", f"{then}:"]
        yield
        self.enter(done)

    def switch(self, value: Value, cases: Sequence[int]) -> Iterator[int]:
        """Yield each case while its code is emitted. Other values skip them all."""
        labels, done = [self.label() for _ in cases], self.label()
        table = " ".join(f"{value.like(c)}, label %{label}" for c, label in zip(cases, labels))
        self._lines.append(f"switch {value}, label %{done} [{table}]")
        for case, label in zip(cases, labels):
            self._lines.append(f"{label}:")
            yield case
            self._lines.append(f"br label %{done}")
        self._lines.append(f"{done}:")

    def branch(self, condition: Value) -> Iterator[bool]:
        """If and else: yield True and then False, while each side is emitted."""
        return (bool(case) for case in self.switch(condition, (1, 0)))

    @contextmanager
    def forever(self) -> Iterator[LoopControl]:
        control = LoopControl(self, self.label(), self.label())
        self.enter(control.head)
        yield control
        self._lines += [f"br label %{control.head}", f"{control.done}:"]

    @contextmanager
    def loop(self, start: Operand, stop: Operand, step: Operand = 1) -> Iterator[Value]:
        """`for (int64 i = start; i < stop; i += step)`."""
        counter = self.variable(start if isinstance(start, Value) else self.constant(I64, start))
        with self.forever() as control:
            index = counter.get()
            control.leave_if(index >= stop)
            yield index
            counter.set(index.apply("add nsw", step))


class Module:
    """A set of functions. `str()` gives its IR."""

    def __init__(self) -> None:
        self.definitions: dict[str, str] = {}
        self.declarations: dict[str, str] = {}

    @contextmanager
    def function(
        self,
        name: str,
        result: Type,
        params: Sequence[Type],
        linkage: str = "",
        attributes: str = "",
    ) -> Iterator[FunctionBuilder]:
        function = FunctionBuilder(self, name, result, params)
        yield function
        self.definitions[name] = function.render(linkage, attributes)

    def __str__(self) -> str:
        external = [
            text for name, text in self.declarations.items() if name not in self.definitions
        ]
        # Without these, LLVM splits 512-bit vectors in two on the CPUs that have them.
        wide = '"min-legal-vector-width"="512" "prefer-vector-width"="512"'
        # Without a frame pointer, it cannot align the stack for the vectors that it spills.
        attributes = f'attributes #0 = {{ nounwind {wide} "frame-pointer"="all" }}'
        return "\n".join([*external, *self.definitions.values(), attributes])


def _alignment(kind: Type) -> int:
    """Vectors are only promised the alignment of their elements."""
    return max(kind.bits // 8, 1)
