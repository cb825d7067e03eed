"""Wrote the files named release-*, with release 0e5f6cb installed in place of this checkout.

They stand for what users have stored, so they are never written again. This is kept to show how
they were made, and as a start for recording a later release under other names.
"""

import json
import pickle
import zipfile
from pathlib import Path

import pliant
from pliant import ir, tuning
from pliant.compiler.options import OPTIMISATIONS
from tests.golden import public_surface
from tests.golden.release_models import CASES, CPU, DENSE, DEVICE, ramp, scaled_like

HERE = Path(__file__).parent


def rows(exe):
    return [[f.name, f.kind, f.workload, f.schedule] for f in exe.packed_functions]


def with_shallow_tiles(sch):
    if sch.tiles:
        sch.tile(depth=8)
    sch.default()
    return True


def record_kernels(database, model, options):
    """Commits a schedule for each kernel, whose steps name its loops."""
    schedules = []

    def schedule(sch):
        schedules.append(sch)
        return with_shallow_tiles(sch)

    exe = pliant.compile(model, **options, database=tuning.ScheduleFnDatabase(schedule))
    keys = dict.fromkeys(f.workload for f in exe.packed_functions if f.kind == "kernel")
    for key, sch in zip(keys, schedules, strict=True):
        database.commit(tuning.Record(key, sch.target, sch.trace, 1e-5, sch.task_name, 2))
    return {
        "tasks": [sch.task_name for sch in schedules],
        "functions": rows(pliant.compile(model, **options, database=database)),
    }


def objects_to_pickle():
    exe, memory = pliant.compile(DENSE, target=CPU), tuning.MemoryDatabase()
    key = exe.packed_functions[0].workload
    record = tuning.Record(key, CPU, [["tile", 0, {"rows": 2}], ["default"]], 1e-5, "dense", 2)
    memory.commit(record)
    by_hand = tuning.ScheduleFnDatabase()
    by_hand.register("no_such_task")(print)
    builder = ir.Builder()
    builder.output("y", builder.op("Neg", builder.input("x", "float32", ["n", 8])))
    vm = pliant.VirtualMachine(exe, 1)
    kernel = tuning.KernelReport("dense", key, 2, 2.0, 1.0, "default")
    return {
        "executable": exe,
        "machine": vm,
        "ports": exe.inputs,
        "packed_functions": exe.packed_functions,
        "profile": vm.profile({"x": ramp(2, 8)}),
        "record": record,
        "memory_database": memory,
        "json_database": tuning.JSONDatabase("/no-such-folder/records.jsonl"),
        "union": tuning.OrderedUnionDatabase(by_hand, tuning.UnionDatabase(memory)),
        "report": tuning.Report((2.0,), (1.0,), (kernel,), (), False),
        "external": pliant.External("Scale", scaled_like, attributes=["by"], pure=True),
        "builder": builder,
        "error": pliant.InputError("the message", "the hint"),
        "session_options": pliant.SessionOptions(intra_op_num_threads=3),
    }


if __name__ == "__main__":
    pliant.compile(DENSE, target=DEVICE).save(HERE / "release-opencl.plx")
    with zipfile.ZipFile(HERE / "release-pickles.zip", "x", zipfile.ZIP_DEFLATED) as archive:
        for name, item in objects_to_pickle().items():
            archive.writestr(name, pickle.dumps(item))
    records = tuning.JSONDatabase(HERE / "release-records.jsonl")
    facts = {
        "kernels": {name: record_kernels(records, *case) for name, case in CASES.items()},
        "disable": dict.fromkeys(OPTIMISATIONS),
        "names": public_surface.names(),
        "flags": public_surface.flags(),
    }
    lines = (
        json.dumps([section, name, value]) + "\n"
        for section, entries in facts.items()
        for name, value in entries.items()
    )
    (HERE / "release-facts.jsonl").write_text("".join(lines))
