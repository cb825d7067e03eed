"""A share of the suites that the host passes. `make test-opencl` runs far more of them."""

import functools
import os

import pytest

from pliant import backend
from tests.conformance import node_cases
from tests.property.recipes import FAMILIES
from tests.property.test_random_graphs import check_seed

FULL = bool(os.environ.get("PLIANT_OPENCL_FULL"))
SHARDS = 128


@pytest.mark.parametrize("shard", range(SHARDS if FULL else 1))
def test_node_cases(shard, monkeypatch):
    monkeypatch.setattr(backend, "prepare", functools.partial(backend.prepare, target="opencl"))
    listed, surprises = node_cases.listed(), []
    for case in node_cases.cases()[shard::SHARDS]:
        outcome, details = node_cases.attempt(case)
        if outcome != "passes" and case.name not in listed:
            surprises.append(f"{case.name}: {outcome}. {details}")
    assert not surprises, "\n".join(surprises)


@pytest.mark.parametrize("seed", range(200) if FULL else range(4, 8))
def test_random_graphs(seed):
    check_seed(seed, target=("opencl", "opencl:portable")[seed % 2])


@pytest.mark.parametrize("seed", range(20 if FULL else 1))
@pytest.mark.parametrize("family", [family for family in FAMILIES if family != "floats"])
def test_random_graphs_of_other_families(family, seed):
    check_seed(seed, family, target=("opencl:portable", "opencl")[seed % 2])
