"""Each pass, as text in and text out. `--update-golden` writes the expected halves afresh.

A case is a file `.ir` in the folder named after the pass's source file:

    # pass: fold_constants
    # options: disable=['widen_weights']
    the module that goes in
    # ---- becomes ----
    the module that comes out

A case must change its module, unless its name starts with "declines". Then it must not, and has no
second half.
"""

import ast
import math
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from pliant.compiler.ir.parser import parse_module
from pliant.compiler.ir.printer import format_module
from pliant.compiler.ir.verifier import verify
from pliant.compiler.options import Options
from pliant.compiler.pipeline import PASSES, run_passes
from pliant.compiler.targets import parse_target
from pliant.kernels.base.limits import deep_recursion
from pliant.kernels.base.target import CPU_LEVELS
from tests.compiler.ir.round_trip import round_trip

HERE = Path(__file__).parent
CASES = sorted(HERE.rglob("*.ir"))
BY_NAME = {step.name: step for step in PASSES}
DIVIDER = "\n# ---- becomes ----\n\n"


def header(text, key):
    found = re.search(f"^# {key}: (.*)$", text, re.MULTILINE)
    return found[1] if found else ""


def options_of(text):
    call = ast.parse(f"Options({header(text, 'options')})", mode="eval").body
    given = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
    sets = {name: frozenset(given[name]) for name in ("disable", "keep", "last") if name in given}
    # Beside a device too, the host is a fixed one and not this machine.
    target = replace(parse_target(given.pop("target", "cpu")), cpu=CPU_LEVELS["x86-64-v3"])
    return Options(target, **given | sets)


def weights_of(text):
    """For each constant that has no content: integers from -100 to 100, or a 97th of those."""
    weights = {}
    for name, dtype, dims in re.findall(
        r"^const (\S+): (\w+)(\[[\d, ]*\])[^=\n]*$", text, re.MULTILINE
    ):
        shape = ast.literal_eval(dims)
        steps = np.arange(math.prod(shape)).reshape(shape) ** 2 % 10007 % 201 - 100
        weights[name] = (steps / 97 if "float" in dtype else steps).astype(dtype)
    return weights


@pytest.mark.parametrize("path", CASES, ids=lambda path: str(path.relative_to(HERE)))
def test_golden(path, request):
    given, _, expected = path.read_text().partition(DIVIDER)
    step, options = BY_NAME[header(given, "pass")], options_of(given)
    assert step.applies(options), "with these options the pass would not run"
    verify(module := parse_module(given, weights_of(given)))
    before = format_module(module)
    with deep_recursion():
        result = run_passes(module, [step], options)
    assert format_module(module) == before, "the pass has changed the module that it was given"
    after = format_module(round_trip(result))
    if path.name.startswith("declines"):
        assert (after, expected) == (before, "")
        return
    assert after != before, "the pass did nothing"
    if request.config.getoption("--update-golden"):
        path.write_text(given + DIVIDER + after)
    else:
        assert after == expected, "if this is as it should be, run `make update-golden`"


@pytest.mark.parametrize("step", PASSES, ids=lambda step: step.name)
def test_every_pass_has_a_case_beside_its_source(step):
    module = getattr(step.run, "func", step.run).__module__
    source = module.removeprefix("pliant.compiler.").removeprefix("passes.")
    cases = [path for path in CASES if header(path.read_text(), "pass") == step.name]
    assert {path.parent for path in cases} == {HERE.joinpath(*source.split("."))}
    if step.name != "import":  # It only has the imported module verified and dumped.
        assert not all(path.name.startswith("declines") for path in cases)
