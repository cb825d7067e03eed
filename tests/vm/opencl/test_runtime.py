"""Files, threads, and everything that can go wrong with a device."""

import dataclasses
import json
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyopencl
import pytest

import pliant
from pliant._cli import main
from tests.oracle import parse

TABLE = np.arange(10, dtype=np.float32)
LOOKUP = parse("g (int64[n] i) => (float[n] y) { [look] y = Gather(table, i) }", table=TABLE)


@pytest.fixture(scope="module")
def exe():
    return pliant.compile(LOOKUP, target="opencl")


def altered(exe, **changes):
    code = dataclasses.replace(exe._program.opencl, **changes)
    return pliant.Executable(dataclasses.replace(exe._program, opencl=code))


def test_a_file_is_made_without_a_driver_and_run_with_one(tmp_path, monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.setattr(pyopencl, "get_platforms", list)
        pliant.compile(LOOKUP, target="opencl").save(tmp_path / "lookup.plx")
        loaded = pliant.load(tmp_path / "lookup.plx")
        with pytest.raises(pliant.Error, match=r"no OpenCL driver.*pocl"):
            pliant.VirtualMachine(loaded)
        assert main(["devices"]) == 0 and "no OpenCL device" in capsys.readouterr().out
    assert loaded.target == "opencl"
    assert pliant.VirtualMachine(loaded).run({"i": np.array([7, -1])})["y"].tolist() == [7, 9]


def test_the_listed_devices_are_targets(capsys):
    assert main(["devices", "--json"]) == 0
    first = json.loads(capsys.readouterr().out)["opencl"][0]
    assert pliant.compile(LOOKUP, target=first["target"]).target == "opencl:0"
    assert main(["devices"]) == 0 and first["name"] in " ".join(capsys.readouterr().out.split())


def test_no_such_device(exe, monkeypatch):
    with pytest.raises(pliant.Error, match=r"no OpenCL device 'abacus'.*choose from 0"):
        pliant.compile(LOOKUP, target="opencl:abacus")
    monkeypatch.setenv("PLIANT_OPENCL_DEVICE", "99")
    with pytest.raises(pliant.Error, match="no OpenCL device '99'"):
        pliant.VirtualMachine(exe)


def test_a_failed_build(exe):
    with pytest.raises(pliant.Error, match="cannot build"):
        pliant.VirtualMachine(altered(exe, source="this is not C"))


def test_a_device_that_is_too_small(exe):
    kernels = exe._program.opencl.kernels
    huge = {name: dataclasses.replace(k, group_size=1 << 20) for name, k in kernels.items()}
    with pytest.raises(pliant.Error, match=r"work-items in a group.*opencl:portable"):
        pliant.VirtualMachine(altered(exe, kernels=huge))


def test_a_full_device():
    model = parse("""g (float[n, 1] x, float[1, n] y) => (float[n, 1] z) {
        outer = MatMul(x, y)
        z = MatMul(outer, x)
    }""")
    vm = pliant.VirtualMachine(pliant.compile(model, target="opencl", keep=["outer"]))
    x = np.ones((1 << 20, 1), np.float32)
    with pytest.raises(pliant.Error, match=r"device's storage.*largest buffer.*smaller inputs"):
        vm.run({"x": x, "y": x.T})


def test_a_bad_index_names_its_node_and_spoils_no_later_run(exe):
    vm = pliant.VirtualMachine(exe)
    with pytest.raises(pliant.Error, match=r"'look'.*12"):
        vm.run({"i": np.array([1, 12, 3])})
    assert vm.run({"i": np.array([4])})["y"].tolist() == [4]


def test_threads_share_a_machine(exe):
    vm = pliant.VirtualMachine(exe)
    feeds = [{"i": np.arange(n) % 10} for n in range(0, 4000, 50)]
    with ThreadPoolExecutor(4) as pool:
        for feed, result in zip(feeds, pool.map(vm.run, feeds)):
            np.testing.assert_array_equal(result["y"], feed["i"])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_use_after_fork(exe):
    vm = pliant.VirtualMachine(exe)
    if not (child := os.fork()):
        refusals = 0
        try:
            for use in (lambda: vm.run({"i": np.array([1])}), lambda: pliant.VirtualMachine(exe)):
                try:
                    use()
                except pliant.Error as error:
                    refusals += "spawn" in str(error)
        finally:
            os._exit(refusals)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2
