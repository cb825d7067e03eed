"""What the native runtime needs of the processor: memory, atomics and the float mode."""

from __future__ import annotations

from pliant.kernels.base.llvm_builder import (
    I1,
    I32,
    I64,
    PTR,
    VOID,
    FunctionBuilder,
    Operand,
    Value,
    Variable,
)


class Words:
    """An `int64_t *`, made from a pointer or from an address held as an integer."""

    def __init__(self, address: Value) -> None:
        self.f = address.function
        self.pointer = address.convert("inttoptr", PTR)

    def __getitem__(self, index: Operand) -> Value:
        return self.f.load(I64, self.pointer, index)

    def __setitem__(self, index: Operand, value: Operand) -> None:
        self.f.store(word(self.f, value), self.pointer, index)

    def after(self, count: Operand) -> Words:
        return Words(self.pointer.at(count, I64))

    def variable(self, index: int) -> Variable:
        return Variable(self.after(index).pointer, I64)

    def acquire(self, index: int) -> Value:
        return self.f.load(I64, self.pointer, index, atomic="acquire")

    def release(self, index: int, value: Operand) -> None:
        self.f.store(word(self.f, value), self.pointer, index, atomic="release")

    def update(self, operation: str, index: int, value: Operand) -> Value:
        """Apply `add` or `xchg` atomically, and give the old value."""
        place = self.after(index).pointer
        return self.f.emit(I64, f"atomicrmw {operation} {place}, {word(self.f, value)} acq_rel")

    def replace(self, index: int, old: int, new: int) -> Value:
        """Compare and swap. True if the word held `old`."""
        place = self.after(index).pointer
        pair = self.f.emit(I64, f"cmpxchg {place}, i64 {old}, i64 {new} acq_rel acquire")
        return self.f.emit(I1, f"extractvalue {{i64, i1}} {pair.text}, 1")


def word(f: FunctionBuilder, value: Operand) -> Value:
    return value.convert("ptrtoint", I64) if isinstance(value, Value) else f.constant(I64, value)


def pause(f: FunctionBuilder, architecture: str) -> None:
    if architecture == "x86_64":
        f.call(VOID, "llvm.x86.sse2.pause")
    else:
        f.call(VOID, "llvm.aarch64.hint", f.constant(I32, 1))


class FloatMode:
    """The thread's control register as it is now. Another library may have set it to flush."""

    def __init__(self, f: FunctionBuilder, architecture: str) -> None:
        self.f, self.is_x86 = f, architecture == "x86_64"
        self.bits = 0x8040 if self.is_x86 else 1 << 24  # Flush-to-zero, and denormals-are-zero.
        if self.is_x86:
            place = f.stack(I32, align=4)
            f.call(VOID, "llvm.x86.sse.stmxcsr", place)
            self.saved = f.load(I32, place).convert("zext", I64)
        else:
            self.saved = f.call(I64, "llvm.aarch64.get.fpcr")

    def flushes(self) -> Value:
        return self.saved & self.bits

    def flush(self, is_on: Operand) -> None:
        """Denormals count as 0 if that word is not 0, and are otherwise kept."""
        self._set(word(self.f, is_on).ne(0).select(self.saved | self.bits, self.saved & ~self.bits))

    def restore(self) -> None:
        self._set(self.saved)

    def _set(self, mode: Value) -> None:
        if self.is_x86:
            place = self.f.variable(mode.convert("trunc", I32)).address
            self.f.call(VOID, "llvm.x86.sse.ldmxcsr", place)
        else:
            self.f.call(VOID, "llvm.aarch64.set.fpcr", mode)
