"""The numbers that the native runtime and its hosts agree on. None of them is stored in a file."""

from pliant.kernels.base import abi
from pliant.vm.program.bytecode import Opcode

# The words of a run's state. It begins with the kernels' Context, on cache lines of its own.
(
    CODE,  # The address of the encoded bytecode.
    PC,  # The offset in it at which to resume.
    AT,  # The offset of the instruction that trapped.
    SIGNATURE,  # The host's own. Python's is the table that inputs are matched against.
    STACK,  # The address of the frames.
    STACK_WORDS,
    FRAME,  # Where in the stack the current function's registers begin,
    TOP,  # and where they end.
    DEPTH,
    CHUNK,  # The address of the chunk that the arena starts a run with, or 0.
    CHUNK_BYTES,
    FREE,  # The address of the first free block, or 0.
    LIVE,  # Bytes of storage in use.
    PEAK,
    LIMIT,
    POLL_NS,  # How long the loop may run before it lets the host look for a reason to stop.
    LOG,  # The address of the profiler's log.
    LOG_USED,
    FLUSHES,  # Whether kernels take denormals to be 0.
) = range(2 * abi.CONTEXT_WORDS, 2 * abi.CONTEXT_WORDS + 19)
ARGS = 48  # The current instruction's operands, from here to the end.

# Why the loop returned to its host.
(
    DONE,
    MISMATCH,  # The inputs cannot be used as they are. Nothing has run.
    OUTPUT,  # The host allocates an output.
    DELEGATED,  # The host carries out the instruction.
    BEFORE,  # The hook is due.
    AFTER,
    POLL,
    FAILED,  # A packed function returned a status.
    NO_MEMORY,  # After this and the next two, the loop retries the instruction when it resumes.
    NO_STACK,
    LOG_FULL,
) = range(11)

# An encoded instruction is these words, then its operands' registers, then its results'.
# The word before a function's first instruction is its number of registers.
OPCODE, IMMEDIATE, OPERAND_COUNT, RESULT_COUNT, HEADER_WORDS = range(5)
# Three opcodes exist only in encoded form. They follow those that files store.
ADOPT = max(Opcode) + 1  # result = the address that the host left in state[ARGS].
TRAP = ADOPT + 1  # Return the immediate to the host.
STAMP = ADOPT + 2  # Log this offset, the operands and the time, if `immediate` words are free.

LINK_WORDS = 2  # Under each frame: the offset of the call, and the caller's frame.
MAX_CALL_DEPTH = 100_000
MAX_THREADS = 1024
LOG_WORDS = 1 << 18

# The words at the head of each block of the arena, and the bytes set aside for them.
BLOCK_NEXT, BLOCK_SIZE, BLOCK_REQUESTED = range(3)
BLOCK_HEADER = abi.ALIGNMENT

# The instructions that the loop has a case for. The encoder hands any other to the host.
NATIVE_OPCODES = frozenset(
    {Opcode.LOAD_INT, Opcode.MOVE, Opcode.ALLOC_STORAGE, Opcode.ALLOC_TENSOR, Opcode.INVOKE_OP}
    | {Opcode.KILL, Opcode.JUMP, Opcode.JUMP_IF_ZERO, Opcode.CALL, Opcode.RETURN}
)

# The words of the cursor that `pliant_scan` keeps.
(
    SCAN_START,  # Where the match that is being tried starts,
    SCAN_NEXT,  # the next character to read,
    SCAN_STATE,
    SCAN_END,  # and where its longest form so far ends, or 0.
    SCAN_FOUND,
    SCAN_STOP,
    SCAN_LEAST,  # The length below which a match does not count.
    SCAN_WORDS,
) = range(8)
