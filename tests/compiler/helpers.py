import ml_dtypes
import numpy as np

from pliant.vm.host import host_cpu

# This machine's CPU, and the lower levels whose vectors and microkernels differ from its own.
TARGETS = ["cpu"] + [f"cpu:{n}" for n in ("x86-64-v2", "x86-64-v3") if n in host_cpu().levels]


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def levels(dtype, *shape, seed=0):
    """Random integers over the whole range of their type."""
    info = ml_dtypes.iinfo(dtype)
    rng = np.random.default_rng([seed, *shape])
    return rng.integers(info.min, info.max, shape, endpoint=True).astype(dtype)


def ints(*values):
    return np.array(values, np.int64)


def kernels(exe):
    return [row for row in exe.packed_functions if row.kind == "kernel"]


def names(exe):
    return [row.name for row in kernels(exe)]


def constant_bytes(exe):
    return sum(constant.data.nbytes for constant in exe._program.constants)


def notes(exe):
    return [note for row in kernels(exe) for note in row.notes]


def argument_texts(exe):
    return [argument.text for row in kernels(exe) for argument in row.arguments]
