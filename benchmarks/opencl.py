"""Pliant's matmul beside CLBlast's on one OpenCL device, or with --check, the zoo's results there.

Both sides upload the left operand and download the result within the time. "weights" keeps the
right operand on the device, where Pliant has packed it, and "input" uploads that too.
"""

from __future__ import annotations

import argparse
import ctypes
import ctypes.util
import functools
import os
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import pyopencl as cl

import pliant
from benchmarks import zoo
from pliant.kernels.base.dtypes import Array
from pliant.vm.opencl import drivers

SIZES = ((128, 768, 768), (1024, 1024, 1024))
_ROW_MAJOR, _AS_IT_IS = 101, 111


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="", help="a number or a name, from `pliant devices`")
    parser.add_argument("--runs", type=int, default=15)
    parser.add_argument("--check", nargs="*", metavar="MODEL", help="by default all of the zoo")
    args = parser.parse_args()
    device = drivers.find(args.device or os.environ.get(drivers.CHOICE_VARIABLE, ""))
    target = f"opencl:{args.device}"
    print(f"{device.name} ({device.platform.name}), {device.max_compute_units} compute units")
    if args.check is not None:
        passed = [check(zoo.get(name), target) for name in args.check or zoo.FLOAT]
        return 0 if all(passed) else 1
    print(f"{'M x K x N':18}{'right':9}{'Pliant':>10}{'CLBlast':>10}{'ratio':>8}   (GFLOP/s)")
    queue = cl.CommandQueue(cl.Context([device]))
    for m, k, n in SIZES:
        random = np.random.default_rng(0)
        a, b = (random.standard_normal(shape, np.float32) for shape in ((m, k), (k, n)))
        for right in "weights", "input":
            sides = _pliant(a, b, right, target), _clblast(a, b, right, queue)
            for side in sides:
                np.testing.assert_allclose(side(), a @ b, rtol=1e-3, atol=1e-3)
            rounds = [[_seconds(side) for side in sides] for _ in range(args.runs)]
            ours, theirs = (2e-9 * m * k * n / statistics.median(t) for t in zip(*rounds))
            size = f"{m}x{k}x{n}"
            print(f"{size:18}{right:9}{ours:10.1f}{theirs:10.1f}{ours / theirs:7.2f}x", flush=True)
    return 0


def _seconds(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def _pliant(a: Array, b: Array, right: str, target: str) -> Callable[[], Array]:
    """The number of rows stays dynamic, as it does in a model."""
    k, n = b.shape
    inputs = f"float[m, {k}] a" + f", float[{k}, {n}] b" * (right == "input")
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 21]>'
        f"product ({inputs}) => (float[m, {n}] c) {{ c = MatMul(a, b) }}"
    )
    if right == "weights":
        model.graph.initializer.append(onnx.numpy_helper.from_array(b, "b"))
    vm = pliant.VirtualMachine(pliant.compile(model, target=target))
    feed = {"a": a, "b": b} if right == "input" else {"a": a}
    return lambda: np.asarray(vm.run(feed)["c"])


def _clblast(a: Array, b: Array, right: str, queue: Any) -> Callable[[], Array]:
    (m, k), n = a.shape, b.shape[1]
    c = np.zeros((m, n), np.float32)
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
    buffers = [cl.Buffer(queue.context, flags, hostbuf=array) for array in (a, b, c)]
    size, pointer, number = ctypes.c_size_t, ctypes.c_void_p, ctypes.c_float
    first, second, result = (
        (pointer(buffer.int_ptr), size(0), size(step)) for buffer, step in zip(buffers, (k, n, n))
    )
    arguments = (_ROW_MAJOR, _AS_IT_IS, _AS_IT_IS, size(m), size(n), size(k), number(1), *first)
    rest = (*second, number(0), *result, ctypes.byref(pointer(queue.int_ptr)), None)

    def run() -> Array:
        uploads = list(zip(buffers, (a, b) if right == "input" else (a,)))
        for buffer, array in uploads:
            cl.enqueue_copy(queue, buffer, array)
        if status := _library().CLBlastSgemm(*arguments, *rest):
            sys.exit(f"CLBlast failed with status {status}")
        cl.enqueue_copy(queue, c, buffers[2])
        return c

    return run


@functools.cache
def _library() -> ctypes.CDLL:
    if not (path := ctypes.util.find_library("clblast")):
        sys.exit("this needs CLBlast: apt-get install libclblast1")
    return ctypes.CDLL(path)


def check(model: zoo.Model, target: str) -> bool:
    """Compare the smallest case with ONNX Runtime, relative to each output's largest value."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    feed, exe = model.feed(model.cases[0]), pliant.compile(model.path, target=target)
    ours = pliant.VirtualMachine(exe).run(feed).values()
    error = 0.0
    for actual, expected in zip(ours, onnxruntime.InferenceSession(model.path).run(None, feed)):
        if actual.shape != expected.shape:
            error = np.inf
        elif expected.size:
            gap = np.abs(actual.astype(np.float64) - expected).max()
            error = np.maximum(error, gap / max(np.abs(expected).max(), 1e-6))
    kernels = [row.device for row in exe.packed_functions if row.kind == "kernel"]
    passed = bool(error <= model.tolerance)
    print(
        f"{model.name:16}{'ok' if passed else 'DIFFERS':8}error {error:.0e},"
        f" {kernels.count('opencl')} of {len(kernels)} kernels on the device,"
        f" {exe.disassemble().count('device_copy')} device copies",
        flush=True,
    )
    return passed


if __name__ == "__main__":
    sys.exit(main())
