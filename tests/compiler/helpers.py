import numpy as np


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def ints(*values):
    return np.array(values, np.int64)


def kernels(exe):
    return [row for row in exe.packed_functions if row.kind == "kernel"]


def names(exe):
    return [row.name for row in kernels(exe)]


def constant_bytes(exe):
    return sum(constant.data.nbytes for constant in exe._program.constants)
