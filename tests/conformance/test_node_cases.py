"""ONNX's node tests must turn out just as not_passed.txt says, so a new pass is a failure too."""

import pytest

from tests.conformance import node_cases

SHARDS = 16  # Making the cases takes seconds, so it waits until a test runs.


@pytest.mark.parametrize("shard", range(SHARDS))
def test_node_cases(shard):
    listed, surprises = node_cases.listed(), []
    for case in node_cases.cases()[shard::SHARDS]:
        outcome, details = node_cases.attempt(case)
        expected, _ = listed.get(case.name, ("passes", ""))
        if outcome != expected:
            surprises.append(f"{case.name}: {outcome!r}, not {expected!r}. {details}")
    assert not surprises, "\n".join(surprises)


def test_the_list_is_short_and_explained():
    listed, names = node_cases.listed(), {case.name for case in node_cases.cases()}
    assert listed.keys() <= names
    assert len(names) - len(listed) >= 1950
    explanations = [reason for outcome, reason in listed.values() if outcome == "differs"]
    assert len(explanations) <= 20 and node_cases.UNEXPLAINED not in explanations
