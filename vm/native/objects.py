"""Where CPython and numpy keep what `cpython.py` and `address_of` read."""

# Byte offsets in CPython's objects. An array's fields are part of numpy's stable ABI.
OBJECT_TYPE = object.__basicsize__ - 8
TUPLE_ITEMS = tuple.__basicsize__
ARRAY_DATA, ARRAY_RANK, ARRAY_DIMS, _, _, ARRAY_DTYPE, ARRAY_FLAGS = (
    object.__basicsize__ + 8 * field for field in range(7)
)
# A dtype's kind, byte order and type number, in one word. Unpickling makes equal dtypes anew.
DTYPE_IDENTITY = object.__basicsize__ + 8
CONTIGUOUS_AND_ALIGNED = 0x101
