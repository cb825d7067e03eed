"""Random graphs agree with ONNX Runtime at every shape, on every target, whatever is switched off.

PLIANT_SEEDS=FIRST:STOP draws other graphs than the usual ones, as `make fuzz` does.
"""

import os

import onnx.printer
import pytest

import pliant
from pliant.compiler.options import OPTIMISATIONS
from pliant.kernels.target import CPU_LEVELS, host_cpu
from tests.oracle import assert_same
from tests.property.recipes import random_graph

SEEDS = range(*map(int, os.environ.get("PLIANT_SEEDS", "0:36").split(":")))
TARGETS = [
    "cpu",
    *(
        f"cpu:{level}"
        for level in ("x86-64-v3", "x86-64-v2")
        if set(CPU_LEVELS[level].features) <= set(host_cpu().features)
    ),
]


def check_seed(seed, **options):
    model, runs = random_graph(seed)
    try:
        exe = pliant.compile(model, **options)
        for threads in (1, 2):
            vm = pliant.VirtualMachine(exe, threads, _checked=True)
            for number, (inputs, expected) in enumerate(runs):
                results = vm.run(inputs)
                for name, array in expected.items():
                    what = f"{name} in run {number}, on {threads} threads"
                    assert_same(results[name], array, 1e-4, 2e-4, what)
    except Exception as error:
        del model.graph.initializer[:]
        error.add_note(onnx.printer.to_text(model.graph))
        raise


@pytest.mark.parametrize(
    ("seed", "target"), [(seed, TARGETS[seed % len(TARGETS)]) for seed in SEEDS]
)
def test_with_every_optimisation(seed, target):
    check_seed(seed, target=target)


@pytest.mark.parametrize(
    ("seed", "disable"), [(seed, OPTIMISATIONS[seed % len(OPTIMISATIONS)]) for seed in SEEDS]
)
def test_without_one_optimisation(seed, disable):
    check_seed(seed, disable=[disable])
