"""What users wrote against the first release, or stored with it, must keep working."""

import json
import pickle
import platform
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import pliant
from pliant import tuning
from tests.golden import public_surface
from tests.golden.record_release import HERE, rows
from tests.golden.release_models import CASES, CPU, DENSE, SCALED, ramp, scaled_like
from tests.oracle import assert_same

X = ramp(5, 8)
FACTS = [json.loads(line) for line in (HERE / "release-facts.jsonl").read_text().splitlines()]
IS_X86 = platform.machine() == "x86_64"  # As the stored machine code is.


def released(section):
    return {name: value for own, name, value in FACTS if own == section}


def unpickled(name):
    with zipfile.ZipFile(HERE / "release-pickles.zip") as archive:
        return pickle.loads(archive.read(name))


def kernels(functions):
    return [row for row in functions if row[1] == "kernel"]


def check_dense(make_vm):
    if IS_X86:
        assert_same(make_vm().run({"x": X})["y"], np.maximum(X @ ramp(8, 20), 0))
    else:
        with pytest.raises(pliant.TargetError, match="compile the model again"):
            make_vm()


@pytest.mark.filterwarnings("error::pliant.tuning.TuningWarning")
@pytest.mark.parametrize("case", CASES)
def test_kernels_keep_their_names_and_use_their_records(case):
    """If this fails, keys or loop names have changed, and users' tuning files are out of date."""
    (model, options), expected, tasks = CASES[case], released("kernels")[case], []

    class Spy(tuning.JSONDatabase):
        def query(self, workload, target, task_name=""):
            tasks.append(task_name)
            return super().query(workload, target, task_name)

    exe = pliant.compile(model, **options, database=Spy(HERE / "release-records.jsonl"))
    assert tasks == expected["tasks"]
    assert kernels(rows(exe)) == kernels(expected["functions"])
    assert all(schedule.startswith("tuned: ") for *_, schedule in kernels(rows(exe)))
    # A loop's test has since joined another shape function, so there may be fewer of those.
    assert all(row in expected["functions"] for row in rows(exe))


def test_every_optimisation_can_still_be_disabled():
    exe = pliant.compile(DENSE, disable=list(released("disable")))
    assert [f.name for f in exe.packed_functions if f.kind == "kernel"] == ["matmul", "relu"]


def test_an_opencl_file_runs():
    exe = pliant.load(HERE / "release-opencl.plx")
    assert [f.device for f in exe.packed_functions if f.kind == "kernel"] == ["opencl"]
    check_dense(lambda: pliant.VirtualMachine(exe))


def test_a_pickled_executable_and_vm_run():
    check_dense(lambda: pliant.VirtualMachine(unpickled("executable")))
    check_dense(lambda: unpickled("machine"))


def test_pickled_descriptions_of_an_executable_open():
    exe = unpickled("executable")
    assert unpickled("ports") == exe.inputs
    assert unpickled("packed_functions") == exe.packed_functions
    assert {calls.function for calls in unpickled("profile").calls} == set(exe.packed_functions)


@pytest.mark.filterwarnings("ignore:schedule function print matched no kernel")
@pytest.mark.parametrize("name", ["memory_database", "union"])
def test_a_pickled_database_is_used(name):
    database, record = unpickled(name), unpickled("record")
    assert isinstance(record, tuning.Record) and database.query(record.workload, CPU) == record
    exe = pliant.compile(DENSE, target=CPU, database=database)
    assert exe.packed_functions[0].schedule.startswith("tuned: tile 0 rows=2")


def test_a_pickled_external_takes_its_node():
    external = unpickled("external")
    assert external == pliant.External("Scale", scaled_like, attributes=["by"], pure=True)
    exe = pliant.compile(SCALED, externals=[external])
    vm = pliant.VirtualMachine(exe, externals={"Scale": lambda x, by, y: x * by})
    assert_same(vm.run({"x": X})["y"], X * 3)


def test_a_pickled_builder_compiles():
    vm = pliant.VirtualMachine(pliant.compile(unpickled("builder")))
    assert_same(vm.run({"x": X})["y"], -X)


def test_other_pickles_open():
    error, report, file = unpickled("error"), unpickled("report"), unpickled("json_database")
    assert isinstance(error, pliant.InputError) and str(error) == "the message; the hint"
    assert isinstance(report, tuning.Report) and type(report.kernels[0]) is tuning.KernelReport
    assert isinstance(file, tuning.JSONDatabase) and file.query("key", CPU) is None
    assert unpickled("session_options") == pliant.SessionOptions(intra_op_num_threads=3)


def test_a_pickle_opens_in_a_process_that_has_not_imported_pliant():
    script = """if True:
        import pickle, sys, zipfile
        print(pickle.loads(zipfile.ZipFile(sys.argv[1]).read("record")).task_name)"""
    command = [sys.executable, "-c", script, HERE / "release-pickles.zip"]
    done = subprocess.run(command, cwd=Path(pliant.__file__).parents[1], capture_output=True)
    assert done.stdout == b"dense\n", done.stderr


def test_every_public_name_takes_the_calls_that_it_took():
    now = public_surface.names()
    assert not released("names").keys() - now.keys()
    for name, before in released("names").items():
        if not isinstance(before, list):
            assert now[name] == before, name
            continue
        positional = [parameter for parameter in before if "POSITIONAL" in parameter]
        assert now[name][: len(positional)] == positional and set(before) <= set(now[name]), name
        for added in set(now[name]) - set(before):
            _, kind, *default = added.split()
            assert default or kind.startswith("VAR"), f"{name} now requires {added}"


def test_a_schedule_shows_users_nothing_of_the_compilers_side():
    def members(names):
        return {name for name in names if name.rpartition(".")[0].endswith((".Schedule", ".Loop"))}

    assert members(public_surface.names()) == members(released("names")) != set()


def test_every_command_line_flag_takes_what_it_took():
    now = public_surface.flags()
    for flag, (count, was_required, choices) in released("flags").items():
        new_count, is_required, new_choices = now[flag]
        assert new_count == count and is_required <= was_required, flag
        assert set(choices) <= set(new_choices or choices), flag
    added = now.keys() - released("flags").keys()
    commands = {flag.split()[0] for flag in released("flags")}
    assert not [flag for flag in added if flag.split()[0] in commands and now[flag][1]]
