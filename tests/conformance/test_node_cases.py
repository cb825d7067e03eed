"""ONNX's node tests must turn out just as not_passed.txt says, so a new pass is a failure too."""

import pytest

from tests.conformance import node_cases

SHARDS = 12  # Making the cases takes seconds, so it waits until a test runs.


@pytest.mark.parametrize("shard", range(SHARDS))
def test_node_cases(shard):
    cases = node_cases.cases_of_ops()
    assert not (found := node_cases.surprises(cases[shard::SHARDS])), found


@pytest.mark.slow
@pytest.mark.parametrize("shard", range(SHARDS))
def test_expanded_cases(shard):
    cases = node_cases.expanded_cases()
    assert cases and not (found := node_cases.surprises(cases[shard::SHARDS])), found


def test_the_list_is_short_and_explained():
    listed, names = node_cases.listed(), {case.name for case in node_cases.cases()}
    assert listed.keys() <= names
    assert len(names) - len(listed) >= 1950
    explanations = [reason for outcome, reason in listed.values() if outcome == "differs"]
    assert len(explanations) <= 20 and node_cases.UNEXPLAINED not in explanations
