"""Programs in C, built as a user builds them."""

import os
import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

import pliant
from pliant.compiler.export.library import _write_sources
from pliant.compiler.export.objects import library_objects
from pliant.kernels.base.target import baseline
from pliant.vm.host import host_cpu
from tests import decoders
from tests.cli.conftest import cli  # noqa: F401
from tests.golden import model as golden
from tests.oracle import parse
from tests.vm.c.exported import export
from tests.vm.c.test_results import STRINGS

STRICT = ["-Wall", "-Wextra", "-Werror"]
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
WRAPPED = ["malloc", "calloc", "realloc", "posix_memalign", "mmap", "munmap", "pthread_create"]


def run(*command, **options):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def test_the_example_under_valgrind(cli):  # noqa: F811
    onnx.save(golden.model(), "model.onnx")
    level = baseline(host_cpu().architecture).level  # Valgrind knows no AVX-512.
    assert cli(f"export model.onnx -o out --target cpu:{level} --dim n=70").err == ""
    run("cc", "out/example.c", "-Iout", "-Lout", "-lmodel", "-std=c99", "-pedantic", *STRICT)
    env, program = (
        os.environ | {"LD_LIBRARY_PATH": str(Path("out").resolve())},
        Path("a.out").resolve(),
    )
    checked = "valgrind", "-q", "--leak-check=full", "--errors-for-leak-kinds=all"
    done = run(*checked, "--error-exitcode=9", program, env=env, cwd="/")
    assert "product: float32[70, 20]" in done.stdout and done.stderr == ""
    needed = re.findall(r"NEEDED.*\[(\w+)", run("readelf", "-d", "out/libmodel.so").stdout)
    assert "libc" in needed and {*needed} <= {"libc", "libm", "libpthread", "ld"}
    names = run("nm", "-D", "--defined-only", "out/libmodel.so").stdout.split()[2::3]
    declared = re.findall(r"^PLIANT_API .*?(pliant_\w+)\(", Path("out/pliant.h").read_text(), re.M)
    assert sorted(names) == sorted([*declared, "pliant_get_model"])
    used = {*re.findall(r"U (\w+)", run("nm", "-D", "out/libmodel.so").stdout)}
    assert "mmap" in used and not used & {"exit", "abort", "printf", "puts", "fprintf", "write"}
    run("cc", "-x", "c++", "-fsyntax-only", "out/pliant.h", *STRICT)


def test_hard_use_under_the_sanitizers(tmp_path, monkeypatch):
    monkeypatch.setenv("CFLAGS", " ".join([*SANITIZERS, *STRICT, "-O1"]))
    decoder = pliant.compile(decoders.decoder(layers=1), state="auto")
    export(decoder, tmp_path, "decoder")
    export(pliant.compile(parse(STRINGS, zero=0)), tmp_path, "labels")
    source, wraps = Path(__file__).with_name("hard_use.c"), [f"-Wl,--wrap={n}" for n in WRAPPED]
    libraries = "libdecoder.a", "liblabels.a", "-lm", "-lpthread"
    run("cc", source, "-I.", *libraries, *SANITIZERS, *wraps, cwd=tmp_path)
    failures, logit = run(tmp_path / "a.out", timeout=120).stdout.split()
    vm, places = pliant.VirtualMachine(decoder), np.arange(121)[None]
    feed = {"input_ids": places * 7 % 50, "attention_mask": places * 0 + 1, "position_ids": places}
    expected = vm.run(feed, state=vm.new_state())["logits"].flat[-1]
    assert int(failures) > 30 and float(logit) == pytest.approx(expected, abs=1e-4)


def test_forks_and_unloading(tmp_path):
    export(pliant.compile(parse("g (float[n] x) => (y) { y = Neg(x) }")), tmp_path)
    run("cc", Path(__file__).with_name("unloading.c"), "-I.", "-ldl", "-lpthread", cwd=tmp_path)
    run("./a.out", "./libmodel.so", cwd=tmp_path, timeout=120)
    # Another library in the process could answer a call that goes by name.
    assert "pliant_" not in run("readelf", "-r", "libmodel.so", cwd=tmp_path).stdout


# The library's `fopen` then finds the test's files in place of the system's.
ROOTED = """
#define _GNU_SOURCE
#include <stdio.h>
static FILE *rooted(const char *path, const char *mode) { return fopen(path + 1, mode); }
#define fopen rooted
#include "library.c"
int main(void) { printf("%d %d", (int)cgroup_limit(1, 99), (int)cgroup_limit(0, 9999)); }
"""


def test_container_limits_are_read(tmp_path):
    program = pliant.compile(parse("g (float[n] x) => (y) { y = Neg(x) }"))._program
    _write_sources(tmp_path, program)
    (tmp_path / "rooted.c").write_text(ROOTED)
    (tmp_path / "core.o").write_bytes(library_objects([program], ["p"], lambda *_: None)[0])
    run("cc", "rooted.c", "core.o", "-lpthread", cwd=tmp_path)
    second = {"a/cpu.max": "250000 100000", "a/b/cpu.max": "max 100000", "a/b/memory.max": "512"}
    first = {"cpu,cpuacct/cpu.cfs_quota_us": "50000", "cpu,cpuacct/cpu.cfs_period_us": "100000"}
    first["memory/d/memory.limit_in_bytes"] = "700"
    for membership, files, expected in [
        ("0::/a/b", second, "3 512"),
        ("3:cpu,cpuacct:/d\n4:memory:/d\n5:pids:/d", first, "1 700"),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, "99 9999"),
    ]:
        groups = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
        for name, text in {"proc/self/cgroup": membership, **groups}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")
        assert run("./a.out", cwd=tmp_path).stdout == expected
