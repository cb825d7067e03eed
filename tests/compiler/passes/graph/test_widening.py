"""Folding may be told to leave weights as narrow as the file has them."""

import numpy as np
import pytest

from tests import oracle
from tests.compiler.helpers import constant_bytes, normal


@pytest.mark.parametrize(("disable", "bytes_each"), [([], 4), (["widen_weights"], 2)])
def test_a_table_stays_narrow_if_folding_declines(disable, bytes_each):
    table = normal(500, 64).astype(np.float16)
    model = oracle.parse(
        "g (int64[n] ids) => (y) { t = Cast<to=1>(table)  y = Gather(t, ids) }",
        table=table,
    )
    exe = oracle.check(model, {"ids": np.array([0, 499, 7])}, disable=disable)
    assert constant_bytes(exe) == bytes_each * table.size
