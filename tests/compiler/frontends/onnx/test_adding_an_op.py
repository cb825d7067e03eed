"""The example of docs/adding-an-op.md works as it is written."""

import re
import sys
import types
from pathlib import Path

import numpy as np
import pytest

from pliant.compiler.frontends.onnx.ops.registry import OPERATORS

PAGE = Path(__file__).parents[4] / "docs" / "adding-an-op.md"


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_the_example_passes_its_own_test(monkeypatch, dtype):
    maths, binding, test, *_ = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)
    library = types.ModuleType("pliant.compiler.library.differences")
    monkeypatch.setitem(sys.modules, library.__name__, library)
    monkeypatch.setitem(OPERATORS, ("custom", "Difference"), [])  # So that it is removed again.
    exec(maths, vars(library))
    exec(binding, {})
    exec(test, names := {})
    names["test_difference"](dtype)
