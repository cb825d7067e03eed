"""The cache of compiled models, and that of kernels."""

import logging
import os
import shutil
import subprocess
import sys
import time

import numpy as np
import onnx
import pytest

import pliant
from pliant import _cached, _compile, _fingerprints
from pliant._cli import main
from pliant.compiler.backend import workers
from pliant.kernels.base.system import host
from pliant.kernels.codegen.llvm import machine
from pliant.serialization.container import to_bytes
from pliant.tuning import JSONDatabase
from pliant.vm import cache
from tests.oracle import parse

X = {"x": np.ones((2, 64), np.float32)}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PLIANT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "cache"


@pytest.fixture
def compiles(folder, monkeypatch):
    """The models that have reached the compiler."""
    seen, real = [], _compile.compile
    monkeypatch.setattr(_compile, "compile", lambda m, **o: seen.append(m) or real(m, **o))
    return seen


def save(weight, path="m.onnx", **options):
    text = "g (float[n, 64] x) => (y) { y = Mul(x, w) }"
    if options and os.path.exists("m.data"):
        os.remove("m.data")  # Or else onnx appends to it.
    onnx.save(parse(text, w=np.arange(64, dtype=np.float32) + weight), path, **options)
    return path


def first(model):
    return pliant.InferenceSession(model).run(None, X)[0][0, 0]


def models():
    return [entry.path for entry in cache.entries() if entry.kind == "model"]


def test_a_model_goes_by_its_content(compiles):
    assert [first(save(1)), first("m.onnx"), first(shutil.copy("m.onnx", "copy.onnx"))] == [1] * 3
    with open("m.onnx", "rb") as file:
        assert first(file.read()) == 1
    assert len(compiles) == 1
    assert first(save(2)) == 2


def test_so_do_its_data_files_even_if_their_times_are_put_back(compiles, monkeypatch):
    monkeypatch.setattr(_fingerprints, "_SMALLEST_REMEMBERED", 1)
    monkeypatch.setattr(_fingerprints, "_SETTLED_NS", 0)
    external = {"save_as_external_data": True, "location": "m.data", "size_threshold": 0}
    assert first(save(1, **external)) == 1
    hashed, real = [], _fingerprints.xxh3_128_hexdigest
    monkeypatch.setattr(_fingerprints, "xxh3_128_hexdigest", lambda d: hashed.append(1) or real(d))
    assert first("m.onnx") == 1 and not hashed
    before = os.stat("m.data")
    time.sleep(0.02)  # Past a tick of the file system's clock.
    with open("m.data", "r+b") as file:
        file.write(np.float32(5).tobytes())
    os.utime("m.data", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert first("m.onnx") == 5 and len(compiles) == 2


def test_options_the_cpu_and_the_compiler_count(compiles, monkeypatch):
    path = save(1)
    for _ in range(2):
        assert _cached.compiled(path, shapes={"n": 0}).inputs[0].shape == (0, 64)
        assert _cached.compiled(path, target="cpu", keep=()).inputs[0].shape == ("n", 64)
    assert len(compiles) == 2
    for module, name in (_fingerprints, "of_compiler"), (_cached, "host_cpu"):
        monkeypatch.setattr(module, name, lambda: "another")
        _cached.compiled(path)
    assert len(compiles) == 4


def test_what_is_not_plain_data_goes_past_the_cache(compiles):
    _cached.compiled(save(1))
    with JSONDatabase("records.jsonl"):
        _cached.compiled("m.onnx")
    _cached.compiled("m.onnx", dump_ir="ir")
    assert len(compiles) == 3 and len(models()) == 1


@pytest.mark.parametrize("damage", [lambda b: b[:-1] + b"\1", lambda b: b[:100], lambda b: b""])
def test_damage_only_costs_time(damage, folder):
    first(save(1))
    for path in folder.glob("[a-z]*"):
        path.write_bytes(damage(path.read_bytes()))
    assert first("m.onnx") == 1 and pliant.load(*models())


def test_so_does_a_folder_that_is_full_or_cannot_be_made(folder, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(_cached.container, "write", full)
        assert first(save(1)) == 1
    assert not models() and not list(folder.glob("*.tmp"))
    monkeypatch.setenv("PLIANT_CACHE_DIR", os.path.abspath("m.onnx/cache"))
    assert first("m.onnx") == 1


def test_what_others_could_have_written_is_never_run(compiles, folder):
    first(save(1))
    models()[0].chmod(0o666)
    first("m.onnx")
    assert len(compiles) == 2 and not models()[0].stat().st_mode & 0o022
    folder.chmod(0o777)
    first("m.onnx")
    assert len(compiles) == 3 and models()[0].parent == folder / f"user-{os.geteuid()}"
    foreign = os.stat_result((0o100644, 0, 0, 1, os.geteuid() + 1, 0, 0, 0, 0, 0))
    assert not host.is_private(folder, foreign)


def test_the_oldest_goes_first_and_other_files_stay(compiles, folder, monkeypatch):
    first(save(1, "a.onnx")), first(save(2, "b.onnx"))
    (folder / "notes.txt").write_text("mine")
    for entry in cache.entries():
        os.utime(entry.path, (1, 1))
    first("a.onnx")
    room = sum(entry.size for entry in cache.entries())
    monkeypatch.setenv("PLIANT_CACHE_BYTES", str(room))
    first(save(3, "c.onnx")), first("a.onnx")
    assert len(compiles) == 3 and len(models()) == 2
    assert sum(entry.size for entry in cache.entries()) <= room
    assert main(["cache", "--clear"]) == 0
    assert [path.name for path in folder.iterdir()] == ["notes.txt"]


def test_it_can_be_turned_off(compiles, folder, monkeypatch):
    monkeypatch.setenv("PLIANT_CACHE_BYTES", "0")
    first(save(1)), first("m.onnx")
    assert len(compiles) == 2 and not folder.exists()
    monkeypatch.setenv("PLIANT_CACHE_BYTES", "lots")
    with pytest.raises(pliant.Error, match="PLIANT_CACHE_BYTES is 'lots'"):
        first("m.onnx")


def test_commands_use_it_and_list_it(compiles, capsys):
    for _ in range(2):
        assert main(["run", save(1), "--dim", "n=1"]) == 0
    assert len(compiles) == 1 and main(["cache"]) == 0
    assert "holds 1 model and 2 kernels" in " ".join(capsys.readouterr().out.split())


def test_a_long_compile_says_so_once(folder, caplog, monkeypatch):
    monkeypatch.setattr(_cached, "_QUIET_SECONDS", 0)
    with caplog.at_level(logging.WARNING):
        first(save(1)), first("m.onnx")
    (message,) = caplog.messages
    assert "m.onnx" in message and str(folder) in message


def test_of_processes_that_start_together_one_compiles_and_the_others_import_no_compiler(folder):
    script = (
        "import sys, pliant; pliant.InferenceSession('m.onnx');"
        "print(bool({'onnx', 'pliant.compiler'} & set(sys.modules)))"
    )
    save(1)
    env = os.environ | {"PYTHONPATH": os.path.dirname(pliant.__path__[0])}
    command = [sys.executable, "-c", script]
    started = [subprocess.Popen(command, stdout=subprocess.PIPE, env=env) for _ in range(4)]
    assert sorted(p.communicate()[0].strip() for p in started) == [b"False"] * 3 + [b"True"]


def test_other_weights_need_no_new_machine_code(folder, monkeypatch):
    pliant.compile(save(1))
    monkeypatch.setattr(machine, "compile_object", None)
    assert first(save(7)) == 7


@pytest.mark.parametrize("start", [workers._START, "import sys; sys.stdin.buffer.read(2000)"])
def test_workers_give_the_same_bytes_even_if_they_die(start, folder, monkeypatch):
    monkeypatch.setenv("PLIANT_CACHE_BYTES", "0")
    model = parse("g (float[n, m] x) => (y, z) { y = Softmax(x) z = ReduceSum(x) }")
    monkeypatch.setattr(workers, "usable_cores", lambda: 1)
    alone = to_bytes(pliant.compile(model)._program)
    eager = {"usable_cores": lambda: 2, "_MOST_WORKERS": 2, "_BACKLOG_PER_WORKER": -1}
    for name, value in (eager | {"_START": start}).items():
        monkeypatch.setattr(workers, name, value)
    own, real, result = [], machine.compile_object, workers.Workers.result
    monkeypatch.setattr(machine, "compile_object", lambda *a: own.append(a) or real(*a))
    if "compile_object" in start:  # Leave them all of the work.
        patient = lambda self, job: job.has_ended.wait(60) and result(self, job)  # noqa: E731
        monkeypatch.setattr(workers.Workers, "result", patient)
    assert to_bytes(pliant.compile(model)._program) == alone
    assert bool(own) != ("compile_object" in start)
