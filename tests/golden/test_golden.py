"""Files from an earlier build must keep loading and running."""

import platform
from pathlib import Path

import numpy as np
import pytest

import pliant
from tests.golden import levels
from tests.golden.model import ramp
from tests.golden.regenerate import HERE, LEVELS
from tests.oracle import assert_same


@pytest.mark.parametrize("level", LEVELS)
def test_a_golden_file_runs_or_names_the_target_to_compile_for(level):
    exe = pliant.load(Path(HERE, f"{level}.plx"))
    assert exe.target == f"cpu:{level}" and "invoke_op" in exe.disassemble()
    if not level.startswith(platform.machine().replace("_", "-")):
        with pytest.raises(pliant.TargetError, match='compile the model again with target="cpu:'):
            pliant.VirtualMachine(exe)
        return
    results = pliant.VirtualMachine(exe, _checked=True).run(dict(np.load(HERE / "inputs.npz")))
    expected = np.load(HERE / "expected.npz")
    assert list(results) == list(expected)
    for name, result in results.items():
        assert_same(result, expected[name], atol=1e-4, what=name)


def test_the_file_with_levels_and_a_state():
    exe, x = pliant.load(levels.PATH), ramp(5, 32)
    assert list(exe.targets) == levels.TARGETS
    vm = pliant.VirtualMachine(exe, _checked=True)
    state = vm.new_state()
    for steps in 1, 2:
        expected = steps * (x @ levels.WEIGHTS).sum(0, keepdims=True)
        assert_same(vm.run({"x": x}, state=state)["y"], expected, atol=1e-4)
