"""What a GPU's driver may do and PoCL never does, acted out by changing pyopencl's answers."""

import dataclasses
import json

import pyopencl as cl
import pytest

import pliant
from pliant._cli import main
from pliant.tuning import ScheduleFnDatabase
from pliant.vm.opencl import drivers
from pliant.vm.opencl.coarsening import coarsened
from tests.kernels.codegen.opencl.families import FAMILIES, floats, run_jobs
from tests.kernels.codegen.opencl.test_kernels import job, needs_oclgrind, under_oclgrind
from tests.oracle import check, parse

RELU = parse("g (float[n] x) => (float[n] y) { y = Relu(x) }")


def limit_groups(monkeypatch, *limits):
    """Each kernel is given these limits in turn, and refused a launch beyond its latest."""
    asked, launch = {}, cl.enqueue_nd_range_kernel

    def answer(kernel, question, device):
        assert question == cl.kernel_work_group_info.WORK_GROUP_SIZE
        earlier = asked.setdefault(kernel.function_name, [])
        earlier.append(limits[min(len(earlier), len(limits) - 1)])
        return earlier[-1]

    def checked_launch(queue, kernel, items, group):
        assert group[0] <= limits[-1]
        return launch(queue, kernel, items, group)

    monkeypatch.setattr(cl.Kernel, "get_work_group_info", answer)
    monkeypatch.setattr(cl, "enqueue_nd_range_kernel", checked_launch)


@pytest.mark.parametrize(
    ("name", "limits"),
    [
        ("elementwise", [10]),
        ("weights", [128, 64]),
        ("softmax", [1]),
        ("layer norm", [24]),
        ("loops of its own", [4]),
    ],
)
def test_a_kernel_runs_in_a_smaller_group_than_it_was_made_for(name, limits, monkeypatch):
    work = job(name, "opencl:portable")
    limit_groups(monkeypatch, *limits)
    run_jobs([work])


def test_so_does_one_whose_group_takes_several_blocks_in_turn(monkeypatch):
    def schedule(sch):
        sch.tile(rows=2, vectors=1, depth=5, block_rows=6, block_panels=3)
        rows, columns = sch.loops()[:2]
        sch.bind(rows, "group")
        sch.unroll(columns)

    limit_groups(monkeypatch, 4)
    model, feeds = FAMILIES["weights"]
    check(model, *feeds, target="opencl:portable", database=ScheduleFnDatabase(schedule))


@needs_oclgrind
def test_every_family_is_clean_under_oclgrind_in_smaller_groups():
    def in_quarters(name):
        _, exe, feeds, expected = job(name, "opencl:portable")
        code = exe._program.opencl
        widths = {symbol: max(k.group_size // 4, 1) for symbol, k in code.kernels.items()}
        kernels = {s: dataclasses.replace(k, group_size=widths[s]) for s, k in code.kernels.items()}
        code = dataclasses.replace(code, source=coarsened(code.source, widths), kernels=kernels)
        exe = pliant.Executable(dataclasses.replace(exe._program, opencl=code))
        return name, exe, feeds[:1], expected[:1]

    done = under_oclgrind(list(map(in_quarters, FAMILIES)))
    assert done.stderr.decode() == ""
    assert done.stdout.decode().splitlines() == list(FAMILIES)


def shrink_device(monkeypatch, **limits):
    describe = drivers.describe
    monkeypatch.setattr(drivers, "describe", lambda d: dataclasses.replace(describe(d), **limits))


def test_too_many_constant_arguments_are_refused_at_load(monkeypatch):
    tables = {f"c{i}": floats(64) for i in range(5)}
    model = parse(f"g (float[n, 64] x) => (y) {{ y = Sum(x, {', '.join(tables)}) }}", **tables)
    exe = pliant.compile(model, target="opencl:portable")
    shrink_device(monkeypatch, constant_arguments=4)
    with pytest.raises(pliant.TargetError, match=r"need 5 arguments in constant memory.* has 4"):
        pliant.VirtualMachine(exe)


def test_float64_that_an_older_file_does_not_declare_is_refused_at_load(monkeypatch):
    model = parse("g (double[n] x) => (y) { y = Neg(x) }")
    program = pliant.compile(model, target="opencl")._program
    code = dataclasses.replace(program.opencl, uses_float64=False)
    shrink_device(monkeypatch, has_float64=False)
    with pytest.raises(pliant.TargetError, match="use float64"):
        pliant.VirtualMachine(pliant.Executable(dataclasses.replace(program, opencl=code)))


@pytest.mark.parametrize(
    ("call", "routine", "status", "message"),
    [
        ("enqueue_nd_range_kernel", "clEnqueueNDRangeKernel", "OUT_OF_RESOURCES", "watchdog"),
        ("enqueue_copy", "clEnqueueReadBuffer", "OUT_OF_RESOURCES", "watchdog"),
        ("enqueue_copy", "clEnqueueReadBuffer", "OUT_OF_HOST_MEMORY", "host has too little memory"),
        ("enqueue_copy", "clEnqueueWriteBuffer", "MEM_OBJECT_ALLOCATION_FAILURE", "little memory"),
        ("Buffer", "create_buffer", "OUT_OF_RESOURCES", "too little memory"),
    ],
)
def test_only_a_lack_of_memory_is_called_that(call, routine, status, message, monkeypatch):
    def fail(*_, **__):
        raise cl.RuntimeError(f"{routine} failed: {status}")

    vm = pliant.VirtualMachine(pliant.compile(RELU, target="opencl"))
    monkeypatch.setattr(cl, call, fail)
    with pytest.raises(pliant.RunError, match=message) as caught:
        vm.run({"x": floats(3)})
    assert ("memory" in str(caught.value)) == ("memory" in message)


def test_a_launch_is_flushed_before_the_host_goes_on(monkeypatch):
    steps, launch = [], cl.enqueue_nd_range_kernel
    vm = pliant.VirtualMachine(pliant.compile(RELU, target="opencl"))
    monkeypatch.setattr(cl.CommandQueue, "flush", lambda _: steps.append("flush"))
    monkeypatch.setattr(
        cl, "enqueue_nd_range_kernel", lambda *given: steps.append("launch") or launch(*given)
    )
    vm.run({"x": floats(3)})
    assert steps[steps.index("launch") :][:2] == ["launch", "flush"]


@pytest.mark.parametrize("pin", [{}, {"Softmax": "cpu"}])
def test_the_memory_plan_is_what_a_profile_measures(pin, tmp_path, capsys):
    model = parse("g (float[n, m] x) => (y) { a = Relu(x)  b = Softmax(a)  y = Add(a, b) }")
    exe, path = pliant.compile(model, target="opencl", pin=pin), tmp_path / "model.plx"
    exe.save(path)
    assert main(f"inspect {path} --dim n=9 --dim m=70 --threads 1 --json".split()) == 0
    (plan,) = json.loads(capsys.readouterr().out)["memory"]
    peak = pliant.VirtualMachine(exe, 1).profile({"x": floats(9, 70)}).peak_bytes
    assert plan["peak_bytes"] == peak > 0
