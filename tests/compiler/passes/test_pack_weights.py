from weakref import WeakValueDictionary

import numpy as np

from pliant.compiler.frontends.onnx import import_model
from pliant.compiler.options import Options
from pliant.compiler.passes.pack_weights import pack_weights
from pliant.compiler.pipeline import lower_and_schedule
from pliant.compiler.targets import parse_target
from tests.oracle import parse


def test_a_cache_that_holds_weights_weakly_shares_them():
    random = np.random.default_rng(0)
    weights = {name: random.random((32, 32), np.float32) for name in "abc"}
    text = "g (float[n, 32] x) => (y) { p = MatMul(x, a) q = MatMul(p, b) y = MatMul(q, c) }"
    options, cache = Options(parse_target("cpu")), WeakValueDictionary()
    _, module = lower_and_schedule(import_model(parse(text, **weights)), options)

    def packed():
        nodes = pack_weights(module, options, cache).all_nodes()
        return [value.data for node in nodes for value in node.inputs if value.data is not None]

    first = packed()
    assert len(first) == 3 and all(a is b for a, b in zip(first, packed(), strict=True))
