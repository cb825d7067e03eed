"""Python's ways into the loop. They read numpy's arrays, which Python itself would do slowly.

int64 pliant_python_start(int64 *state)   // state[ARGS] is a tuple of the input arrays.
int64 pliant_python_adopt(int64 *state)   // state[ARGS] is the array for an output. It resumes.
"""

from pliant.kernels.base.llvm_builder import I32, I64, PTR, FunctionBuilder, Module, Type, Value
from pliant.vm.native import layout as at
from pliant.vm.native import objects
from pliant.vm.native.words import Words, word


def define(module: Module) -> None:
    with module.function("pliant_python_start", I64, [PTR]) as f:
        _bind_inputs(f, Words(f.params[0]))
        f.ret(f.call(I64, "pliant_start", *f.params))
    with module.function("pliant_python_adopt", I64, [PTR]) as f:
        state = Words(f.params[0])
        state[at.ARGS] = Words(state[at.ARGS] + objects.ARRAY_DATA)[0]
        f.ret(f.call(I64, "pliant_resume", *f.params))


def _bind_inputs(f: FunctionBuilder, state: Words) -> None:
    """Copy each array's address and dims to the first frame, if it is just what the model takes.

    The signature is numpy's array type and a count, then for each input its dtype, its rank and
    its dims. A dim below 0 is the complement of the register that it must equal.
    """

    def field(kind: Type, python_object: Value, offset: int) -> Value:
        return f.load(kind, Words(python_object + offset).pointer).convert("sext", I64)

    def require(condition: Value) -> None:
        with f.when(~condition):
            f.ret(at.MISMATCH)

    signature, registers = Words(state[at.SIGNATURE]), Words(state[at.STACK])
    arrays = Words(state[at.ARGS] + objects.TUPLE_ITEMS)
    cursor, register = f.variable(signature.after(2).pointer), f.variable(word(f, 0))
    with f.loop(0, signature[1]) as index:
        array, expected, first = arrays[index], Words(cursor.get()), register.get()
        require(field(I64, array, objects.OBJECT_TYPE).eq(signature[0]))
        rank, flags = field(I32, array, objects.ARRAY_RANK), field(I32, array, objects.ARRAY_FLAGS)
        identity = field(I64, field(I64, array, objects.ARRAY_DTYPE), objects.DTYPE_IDENTITY)
        require(identity.eq(field(I64, expected[0], objects.DTYPE_IDENTITY)) & rank.eq(expected[1]))
        require((flags & objects.CONTIGUOUS_AND_ALIGNED).eq(objects.CONTIGUOUS_AND_ALIGNED))
        registers[first] = field(I64, array, objects.ARRAY_DATA)
        with f.loop(0, rank) as axis:
            dim, rule = Words(field(I64, array, objects.ARRAY_DIMS))[axis], expected[axis + 2]
            registers[first + axis + 1] = dim
            require(dim.eq((rule < 0).select(registers[(~rule).max(0)], rule)))
        cursor.set(expected.after(rank + 2).pointer)
        register.set(first + rank + 1)
