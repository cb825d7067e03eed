"""The sweep of ops covers the registry, and its verdicts can fail."""

import numpy as np

import pliant.compiler.frontends.onnx.ops  # noqa: F401
from benchmarks.ops.__main__ import Row, agree
from benchmarks.ops.cases import CASES
from pliant.compiler.frontends.onnx.ops.registry import OPERATORS


def ops_of(graph):
    for node in graph.node:
        yield node.domain, node.op_type
        for attribute in node.attribute:
            yield from ops_of(attribute.g)


def test_every_op_has_a_case():
    swept = {op for case in CASES.values() for op in ops_of(case.made()[0].graph)}
    assert OPERATORS.keys() - swept == set()


def test_growth_is_judged_by_the_rivals():
    assert Row("", [1, 100], [1, 10]).is_steep and Row("", [1, 100]).is_steep
    assert not Row("", [1, 100], [1, 90]).is_steep and not Row("", [1, 12], [1, 1]).is_steep


def test_a_wrong_result_is_noticed():
    x = np.float32([1, 2])
    assert agree([x], [x], 1e-3) and not agree([x], [x * 1.01], 1e-3)
    assert not agree([np.array(["a"], object)], [np.array(["b"], object)], 1)
