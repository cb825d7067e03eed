"""What this machine can do at best: its FMA peak, and how fast it streams a model's weights."""

from __future__ import annotations

import ctypes
import functools
import math
import platform
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx

from benchmarks.engines import Array
from pliant.kernels.base import llvm_builder as ir
from pliant.kernels.codegen.llvm.machine import compile_object
from pliant.vm.host import host_cpu
from pliant.vm.library import Library

CHAINS = 12  # Independent sums, enough to hide an FMA's latency on two ports.
REPEATS = 7


def describe() -> str:
    """The processor's name."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return f"{names[0] if names else platform.machine()} ({host_cpu().level})"


def limit_seconds(flops: float, weight_bytes: int, threads: int) -> float:
    """The least time for a run that does all its float32 sums and reads its weights once."""
    return max(flops / peak_flops(threads), weight_bytes / bandwidth(weight_bytes, threads))


@functools.cache
def peak_flops(threads: int) -> float:
    steps = 5_000_000
    blocks = [np.zeros(CHAINS * host_cpu().lanes, np.float32) for _ in range(threads)]
    return threads * steps * 2 * blocks[0].size / _best_seconds("multiply", blocks, steps)


@functools.cache
def bandwidth(size: int, threads: int) -> float:
    """Bytes a second when `size` bytes are read again and again, from cache if they fit."""
    step = CHAINS * host_cpu().lanes
    steps = max(size // (4 * step * threads), 1)
    blocks = [np.ones(steps * step + 16, np.float32) for _ in range(threads)]
    blocks = [block[-block.ctypes.data % 64 // 4 :] for block in blocks]
    passes = math.ceil(2e8 / (4 * step * steps))
    return 4 * step * steps * passes * threads / _best_seconds("stream", blocks, steps, passes)


def weight_bytes(path: Path, *, whole_tables: bool = False) -> int:
    """The size of a model's weights, less the tables of which a run only gathers a few rows."""
    sizes: dict[str, int] = {}
    read: set[str] = set()
    for graph in graphs(path):
        tensors = {tensor.name: tensor for tensor in graph.initializer}
        for node in graph.node:
            read.update(node.input[node.op_type == "Gather" and not whole_tables :])
            if node.op_type == "Constant" and node.attribute[0].HasField("t"):
                tensors[node.output[0]] = node.attribute[0].t
        for name, tensor in tensors.items():
            element = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
            sizes[name] = math.prod(tensor.dims) * element.itemsize
    return sum(size for name, size in sizes.items() if name in read)


def graphs(path: Path) -> list[onnx.GraphProto]:
    """A model's graph, and every body inside it."""
    found = [onnx.load(path, load_external_data=False).graph]
    for graph in found:
        found += [a.g for node in graph.node for a in node.attribute if a.HasField("g")]
    return found


def _best_seconds(probe: str, blocks: list[Array], steps: int, passes: int = 1) -> float:
    """Run a probe on one thread per block. ctypes releases the GIL."""
    signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
    call: Callable[[int, int, int], None] = signature(_probes()[probe])
    best = math.inf
    with ThreadPoolExecutor(len(blocks)) as pool:
        for _ in range(REPEATS):
            start = time.perf_counter()
            list(pool.map(lambda block: call(block.ctypes.data, steps, passes), blocks))
            best = min(best, time.perf_counter() - start)
    return best


@functools.cache
def _probes() -> Library:
    module, vector = ir.Module(), ir.F32.vector(host_cpu().lanes)
    for name in "multiply", "stream":
        with module.function(name, ir.VOID, [ir.PTR, ir.I64, ir.I64]) as f:
            data, steps, passes = f.params
            sums = [f.variable(f.load(vector, data, chain)) for chain in range(CHAINS)]
            factor = f.load(vector, data)
            with f.loop(0, passes), f.loop(0, steps) as step:
                for chain, total in enumerate(sums):
                    if name == "multiply":
                        total.set(f.intrinsic("fmuladd", total.get(), factor, factor))
                    else:
                        total.set(total.get() + f.load(vector, data, step * CHAINS + chain))
            for chain, total in enumerate(sums):
                f.store(total.get(), data, chain)
    return Library([compile_object(str(module), host_cpu())], module.definitions)
