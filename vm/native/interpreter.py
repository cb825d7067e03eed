"""The interpreter loop. It returns a trap whenever it needs its host: Python, or a C library.

int64 pliant_start(int64 *state)      // The host has put the entry's arguments in the first frame.
int64 pliant_resume(int64 *state)
void pliant_call(function, int64 *args, Context *)   // A packed function that cannot fail.
"""

from collections.abc import Callable

from pliant.kernels.base import abi
from pliant.kernels.base.llvm_builder import (
    I32,
    I64,
    PTR,
    VOID,
    FunctionBuilder,
    Module,
    Operand,
    Value,
)
from pliant.kernels.base.system import System
from pliant.kernels.base.system.native import calls
from pliant.vm.native import layout as at
from pliant.vm.native.words import FloatMode, Words, word
from pliant.vm.program.bytecode import Opcode

_BRANCHES_PER_POLL = 1024


def define(module: Module, architecture: str, system: System) -> None:
    with module.function("interpret", I64, [PTR], "internal", "noinline") as f:
        _Interpreter(f, system).emit()
    with module.function("pliant_resume", I64, [PTR]) as f:
        mode = FloatMode(f, architecture)
        mode.flush(Words(f.params[0])[at.FLUSHES])
        trap = f.call(I64, "interpret", *f.params)
        mode.restore()
        f.ret(trap)
    with module.function("pliant_start", I64, [PTR]) as f:
        state = Words(f.params[0])
        _reset(f, state)
        f.ret(f.call(I64, "pliant_resume", state.pointer))
    with module.function("pliant_call", VOID, [PTR, PTR, PTR]) as f:
        mode = FloatMode(f, architecture)
        mode.flush(0)
        f.call(I32, *f.params)
        mode.restore()
    with module.function("pliant_now", I64, []) as f:
        f.ret(calls(f, system).nanoseconds())


def _reset(f: FunctionBuilder, state: Words) -> None:
    for field in (at.FRAME, at.DEPTH, at.FREE, at.LIVE, at.PEAK, at.LOG_USED):
        state[field] = 0
    state[at.TOP], state[at.PC] = Words(state[at.CODE])[0], 1
    with f.when(state[at.CHUNK].ne(0)):
        f.call(VOID, "pliant_donate", state.pointer, state[at.CHUNK], state[at.CHUNK_BYTES])


class _Instruction:
    """The encoded instruction at an offset."""

    def __init__(self, code: Words, offset: Value) -> None:
        words = code.after(offset)
        self.offset = offset
        self.opcode, self.immediate = words[at.OPCODE], words[at.IMMEDIATE]
        self.operand_count, self.result_count = words[at.OPERAND_COUNT], words[at.RESULT_COUNT]
        self.operands = words.after(at.HEADER_WORDS)
        self.results = self.operands.after(self.operand_count)
        self.following = offset + self.operand_count + self.result_count + at.HEADER_WORDS


class _Interpreter:
    """Emits the loop. A method named for an opcode emits that case."""

    def __init__(self, f: FunctionBuilder, system: System) -> None:
        self.f, self.clock = f, calls(f, system).nanoseconds
        self.state = state = Words(f.params[0])
        self.code, self.stack = Words(state[at.CODE]), Words(state[at.STACK])
        self.args = state.after(at.ARGS)
        self.pc, self.frame = f.variable(state[at.PC]), f.variable(state[at.FRAME])
        self.poll_time = self.clock(is_coarse=True) + state[at.POLL_NS]
        self.branches = f.variable(word(f, 0))

    def emit(self) -> None:
        cases: dict[int, Callable[[], None]] = {
            Opcode.LOAD_INT: self.load_int,
            Opcode.MOVE: self.move,
            Opcode.ALLOC_STORAGE: self.alloc_storage,
            Opcode.ALLOC_TENSOR: self.alloc_tensor,
            Opcode.INVOKE_OP: self.invoke_op,
            Opcode.KILL: self.kill,
            Opcode.JUMP: self.jump,
            Opcode.JUMP_IF_ZERO: self.jump_if_zero,
            Opcode.CALL: self.call,
            Opcode.RETURN: self.return_,
            at.ADOPT: self.adopt,
            at.TRAP: self.delegate,
            at.STAMP: self.stamp,
        }
        assert cases.keys() == at.NATIVE_OPCODES | {at.ADOPT, at.TRAP, at.STAMP}
        with self.f.forever():
            self.now = _Instruction(self.code, self.pc.get())
            self.pc.set(self.now.following)
            for opcode in self.f.switch(self.now.opcode, [int(opcode) for opcode in cases]):
                cases[opcode]()

    def load_int(self) -> None:
        self._set_result(self.now.immediate)

    def move(self) -> None:
        self._gather(self.args)
        self._scatter(self.now, self.args)

    def alloc_storage(self) -> None:
        size = self._operand(0)
        storage = self.f.call(I64, "allocate", self.state.pointer, size)
        with self.f.when(storage.eq(0)):
            self.args[0] = size
            self._retry_after(at.NO_MEMORY)
        self._set_result(storage)

    def alloc_tensor(self) -> None:
        self._set_result(self._operand(0) + self._operand(1))

    def kill(self) -> None:
        self.f.call(VOID, "release", self.state.pointer, self._operand(0))

    def invoke_op(self) -> None:
        self._gather(self.args)
        function = Words(self.now.immediate).pointer
        status = self.f.call(I32, function, self.args.pointer, self.state.pointer)
        with self.f.when(status.ne(0)):
            self.state[abi.STATUS] = status.convert("sext", I64)
        with self.f.when(self.state[abi.STATUS].ne(0)):
            self._trap(at.FAILED)
        self._scatter(self.now, self.args.after(self.now.operand_count))
        self._poll()

    def jump(self) -> None:
        self.pc.set(self.now.immediate)
        self.branches.set(self.branches.get() + 1)
        with self.f.when((self.branches.get() & (_BRANCHES_PER_POLL - 1)).eq(0)):
            self._poll()

    def jump_if_zero(self) -> None:
        with self.f.when(self._operand(0).eq(0)):
            self.jump()

    def call(self) -> None:
        state = self.state
        frame = state[at.TOP] + at.LINK_WORDS
        top = frame + self.code[self.now.immediate - 1]
        with self.f.when((top > state[at.STACK_WORDS]) | (state[at.DEPTH] >= at.MAX_CALL_DEPTH)):
            self._retry_after(at.NO_STACK)
        self._gather(self.stack.after(frame))
        self.stack[frame - 2], self.stack[frame - 1] = self.now.offset, self.frame.get()
        self.frame.set(frame)
        state[at.TOP] = top
        state[at.DEPTH] += 1
        self.jump()

    def return_(self) -> None:
        state, frame = self.state, self.frame.get()
        with self.f.when(state[at.DEPTH].eq(0)):
            self.f.ret(at.DONE)
        self._gather(self.args)
        call = _Instruction(self.code, self.stack[frame - 2])
        self.frame.set(self.stack[frame - 1])
        state[at.TOP] = frame - at.LINK_WORDS
        state[at.DEPTH] -= 1
        self._scatter(call, self.args)
        self.pc.set(call.following)

    def adopt(self) -> None:
        self._set_result(self.args[0])

    def delegate(self) -> None:
        self._gather(self.args)
        self._trap(self.now.immediate)

    def stamp(self) -> None:
        used, count = self.state[at.LOG_USED], self.now.operand_count
        with self.f.when(used + self.now.immediate > at.LOG_WORDS):
            self._retry_after(at.LOG_FULL)
        record = Words(self.state[at.LOG]).after(used)
        self.state[at.LOG_USED] = used + count + 2
        record[0] = self.now.offset
        self._gather(record.after(1))
        record[count + 1] = self.clock()

    def _operand(self, index: Operand) -> Value:
        return self.stack[self.frame.get() + self.now.operands[index]]

    def _set_result(self, value: Value) -> None:
        self.stack[self.frame.get() + self.now.results[0]] = value

    def _gather(self, into: Words) -> None:
        with self.f.loop(0, self.now.operand_count) as index:
            into[index] = self._operand(index)

    def _scatter(self, instruction: _Instruction, values: Words) -> None:
        with self.f.loop(0, instruction.result_count) as index:
            self.stack[self.frame.get() + instruction.results[index]] = values[index]

    def _poll(self) -> None:
        with self.f.when(self.clock(is_coarse=True) >= self.poll_time):
            self._trap(at.POLL)

    def _retry_after(self, trap: int) -> None:
        self.pc.set(self.now.offset)
        self._trap(trap)

    def _trap(self, trap: Operand) -> None:
        self.state[at.AT], self.state[at.PC] = self.now.offset, self.pc.get()
        self.state[at.FRAME] = self.frame.get()
        self.f.ret(trap)
