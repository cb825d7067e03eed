"""Every kernel family compiles for every CPU level, and runs wherever this machine can."""

import os
import platform
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import pliant
from pliant.kernels.base.target import CPU_LEVELS
from pliant.vm.host import host_cpu
from tests.golden.model import inputs, model
from tests.golden.regenerate import HERE as GOLDEN
from tests.oracle import assert_same, check, parse

LEVELS = ("x86-64-v2", "x86-64-v3", "x86-64-v4", "aarch64")
_MATHS = """acos acosh asin asinh atan atanh ceil cos cosh erf erfc exp expm1 floor fma fmod log
    log1p pow rint sin sinh tan tanh trunc"""
# What every C library has. A compiler's helpers, such as __truncsfhf2, may be missing at run time.
C_LIBRARY = {"memcpy", "memmove", "memset", *(f + s for f in _MATHS.split() for s in ("", "f"))}


def symbols_of(image):
    """Each name in a 64-bit little-endian ELF object, and whether the object defines it."""
    (table,), (count,) = struct.unpack_from("<Q", image, 40), struct.unpack_from("<H", image, 60)
    sections = [struct.unpack_from("<4xI16xQQI", image, table + 64 * at) for at in range(count)]
    ((start, size, link),) = [rest for kind, *rest in sections if kind == 2]
    names = image[sections[link][1] :]
    symbols = struct.iter_unpack("<I2xH16x", image[start : start + size])
    return {(names[at : names.index(0, at)].decode(), bool(place)) for at, place in symbols if at}


@pytest.mark.parametrize("level", LEVELS)
def test_every_family_compiles_and_needs_only_the_c_library(level):
    cpu, host = CPU_LEVELS[level], host_cpu()
    if host.covers(cpu):
        exe = check(model(), inputs(1), inputs(37), atol=1e-4, target=f"cpu:{level}")
    else:
        exe = pliant.compile(model(), target=f"cpu:{level}")
        with pytest.raises(pliant.TargetError, match=f'target="cpu:{host.level}"'):
            pliant.VirtualMachine(exe)
    symbols = set().union(*map(symbols_of, exe._program.objects))
    needed = {name for name, _ in symbols if (name, True) not in symbols}
    assert "cos" in needed and needed - C_LIBRARY == set()
    packed = " ".join(a.text for row in exe.packed_functions for a in row.arguments)
    assert "packed bfloat16" in packed and "packed int8" in packed
    assert ("packed float16" in packed) == cpu.converts_float16
    assert "packed float32[36, " in packed  # Winograd has 6 x 6 products for each tile.


def test_a_model_compiles_to_the_same_bytes_in_any_process(tmp_path):
    script = (
        "import sys, pliant, tests.golden.model as m; pliant.compile(m.model()).save(sys.argv[1])"
    )
    for seed in "1", "2":
        subprocess.run(
            [sys.executable, "-c", script, tmp_path / seed],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"PYTHONHASHSEED": seed},
            check=True,
        )
    assert (tmp_path / "1").read_bytes() == (tmp_path / "2").read_bytes()


ON_AN_OLD_CPU = """
import sys, numpy, pliant
new, old, inputs, results = sys.argv[1:]
try:
    pliant.VirtualMachine(pliant.load(new))
except pliant.TargetError as error:
    print(error)
numpy.savez(results, **pliant.VirtualMachine(pliant.load(old), 1).run(dict(numpy.load(inputs))))
"""


@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu-user"
)
def test_an_old_cpu_refuses_new_code_and_runs_its_own_level(tmp_path):
    new, results = tmp_path / "new.plx", tmp_path / "results.npz"
    relu = parse("g (float[n] x) => (y) { y = Relu(x) }")
    pliant.compile(relu, target="cpu:x86-64-v3").save(new)
    files = new, GOLDEN / "x86-64-v2.plx", GOLDEN / "inputs.npz", results
    command = ["qemu-x86_64", "-cpu", "Nehalem", sys.executable, "-c", ON_AN_OLD_CPU, *files]
    # NumPy's BLAS must not inherit a choice of kernels that was made for the real CPU.
    env = os.environ | {"OPENBLAS_CORETYPE": "Nehalem"}
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert "avx2" in done.stdout and 'target="cpu:x86-64-v2"' in done.stdout
    for name, expected in np.load(GOLDEN / "expected.npz").items():
        assert_same(np.load(results)[name], expected, atol=1e-4, what=name)
