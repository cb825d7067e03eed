"""Exports models, and runs them with the values that the Python VM takes and gives."""

import math
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

import pliant
from benchmarks.c_library import Library, Session
from pliant.compiler.export.library import check_library, write_library
from tests.oracle import assert_same, parse


def export(exe, folder, name="model", externals=(), linker=None):
    levels = exe._stored.levels
    check_library(levels, name, externals)
    write_library(levels, Path(folder), name, linker, {}, lambda *_: None)
    return Path(folder)


def library_of(exe, **options):
    """The folder stays until the library dies."""
    folder = tempfile.TemporaryDirectory()
    library = Library(export(exe, folder.name, **options))
    library.folder = folder
    return library


@contextmanager
def both(model, **options):
    """A Python VM, and a C session of the same executable."""
    exe = pliant.compile(parse(model) if isinstance(model, str) else model, **options)
    with closing(Session(library_of(exe))) as session:
        yield pliant.VirtualMachine(exe), session


def carried(ports, feed):
    """With each sequence and map as the two tensors that C takes."""
    tensors = dict(feed)
    for port in ports:
        if (value := feed.get(port.name)) is None:
            continue
        if port.kind == "sequence":
            columns = port.tensors[-1].shape[1]
            room = columns - 1 if isinstance(columns, int) else max(x.ndim for x in value)
            rows = [[x.ndim, *x.shape, *[1] * (room - x.ndim)] for x in value]
            tensors[port.name] = np.concatenate([np.empty(0, port.dtype), *map(np.ravel, value)])
            tensors[f"{port.name}.shapes"] = np.array(rows, np.int64).reshape(-1, room + 1)
        elif port.kind == "map":
            keys = sorted(value)
            tensors[port.name] = np.array([value[key] for key in keys], port.dtype)
            tensors[f"{port.name}.keys"] = np.array(keys, port.tensors[-1].dtype)
    return tensors


def assembled(ports, tensors):
    values = {port.name: tensors[port.name] for port in ports}
    for port in ports:
        if (content := tensors[port.name]) is None:
            continue
        if port.kind == "sequence":
            shapes = [dims[:rank] for rank, *dims in tensors[f"{port.name}.shapes"].tolist()]
            parts = np.split(content, np.cumsum([math.prod(s) for s in shapes], dtype=int))
            values[port.name] = [part.reshape(shape) for part, shape in zip(parts, shapes)]
        elif port.kind in ("map", "maps"):
            keys = tensors[f"{port.name}.keys"].tolist()
            rows = [dict(zip(keys, row)) for row in np.atleast_2d(content).tolist()]
            values[port.name] = rows[0] if port.kind == "map" else rows
    return values


def assert_alike(vm, session, feed, states=(None, None)):
    """The two run the same code, so every bit must agree."""
    program, expected = vm._program, vm.run(feed, state=states[0])
    tensors = session.run(carried(program.inputs, feed), state=states[1])
    for name, value in assembled(program.outputs, tensors).items():
        assert_same(value, expected[name], rtol=0, atol=0, what=name)
