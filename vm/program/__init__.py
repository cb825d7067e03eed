"""A compiled model as plain data: its instructions, its tables, and their verifier."""

# These classes were released in a module of this package's name, and users' pickles refer to it.
from pliant.vm.program.program import Argument, PackedFunction, Port, TensorInfo

__all__ = ["Argument", "PackedFunction", "Port", "TensorInfo"]
