"""Folding may be told to leave weights as narrow as the file has them."""

import numpy as np
import pytest

from tests import oracle
from tests.compiler.helpers import constant_bytes


@pytest.mark.parametrize(("disable", "bytes_each"), [([], 4), (["widen_weights"], 1)])
def test_a_quantised_table_stays_narrow_if_folding_declines(disable, bytes_each):
    table = np.random.default_rng(0).integers(-128, 128, (500, 64), np.int8)
    model = oracle.parse(
        "g (int64[n] ids) => (y) { t = DequantizeLinear(table, scale)  y = Gather(t, ids) }",
        table=table,
        scale=np.float32(0.25),
    )
    exe = oracle.check(model, {"ids": np.array([0, 499, 7])}, disable=disable)
    assert constant_bytes(exe) == bytes_each * table.size
