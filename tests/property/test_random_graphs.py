"""Random graphs agree with an oracle at every shape, on every target, whatever is switched off.

Each seed draws a graph of ordinary floats, and one from the other families in turn.
PLIANT_SEEDS=FIRST:STOP draws other graphs than the usual ones, as `make fuzz` does.
"""

import os

import onnx.printer
import pytest

import pliant
from pliant.compiler.options import OPTIMISATIONS
from pliant.vm.host import host_cpu
from tests.property.recipes import FAMILIES, random_graph

SEEDS = range(*map(int, os.environ.get("PLIANT_SEEDS", "0:36").split(":")))
TARGETS = ["cpu", *(f"cpu:{level}" for level in host_cpu().levels)]


def check_seed(seed, family="floats", **options):
    model, runs = random_graph(seed, family)
    try:
        exe = pliant.compile(model, **options)
        for threads in (1, 2):
            vm = pliant.VirtualMachine(exe, threads, _checked=True)
            for number, (inputs, outputs) in enumerate(runs):
                results = vm.run(inputs)
                for name, expected in outputs.items():
                    expected.check(results[name], f"{name} in run {number}, on {threads} threads")
    except Exception as error:
        del model.graph.initializer[:]
        error.add_note(onnx.printer.to_text(model.graph))
        raise


def cases(choices):
    """Every family goes through all the choices in turn, each starting from a different one."""
    others = [family for family in FAMILIES if family != "floats"]
    for seed in SEEDS:
        turn, place = divmod(seed, len(others))
        yield "floats", seed, choices[seed % len(choices)]
        yield others[place], seed, choices[(turn + place) % len(choices)]


@pytest.mark.parametrize(("family", "seed", "target"), list(cases(TARGETS)))
def test_with_every_optimisation(family, seed, target):
    check_seed(seed, family, target=target)


@pytest.mark.slow
@pytest.mark.parametrize(("family", "seed", "disable"), list(cases(OPTIMISATIONS)))
def test_without_one_optimisation(family, seed, disable):
    check_seed(seed, family, disable=[disable])


@pytest.mark.parametrize(
    ("family", "seed"),
    [
        pytest.param("integers", 4, id="byte_distance"),
        pytest.param("extremes", 0, id="winograd_beside_a_large_pixel"),
        pytest.param("extremes", 10, id="winograd_beside_nan"),
        pytest.param("sizes", 10, id="product_of_dims_wraps"),
    ],
)
def test_graphs_that_found_faults(family, seed):
    """The usual seeds miss these. A change to a family's recipes calls for new ones."""
    check_seed(seed, family)
