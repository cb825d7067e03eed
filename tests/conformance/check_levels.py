"""ONNX's node tests again, at each lower level of this CPU. `make test-levels` runs this."""

import pytest

from pliant.vm.host import host_cpu
from tests.conformance import node_cases

SHARDS = 4


@pytest.mark.parametrize("shard", range(SHARDS))
@pytest.mark.parametrize("level", host_cpu().levels[1:])
def test_node_cases(level, shard, as_level):
    as_level(level)
    assert host_cpu().level == level
    assert not (found := node_cases.surprises(node_cases.cases_of_ops()[shard::SHARDS])), found
