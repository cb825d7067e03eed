"""The limits of docs/limits.md give a quick refusal, with little memory."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

EXPECTED = {
    "nesting": "UnsupportedError: .*nested more than 64 deep",
    "nesting within the limit": r"gives \[-1\.\]",
    "rank": "UnsupportedError: .*rank.* 32",
    "call depth": "RunError: .*'deeper' are nested more than 100,000 deep",
    "fill": r"RunError: .*'last'.* needs 4\.0 TB",
    "fill beyond the cap": r"RunError: (the system refused 2\.0 GB.*'last'|.*'last'.* 2\.0 GB)",
    "tile": r"RunError: .*'last'.* needs 8\.0 TB",
    "range": r"RunError: .*'last'.* needs 4\.0 TB",
    "weights": "RunError: .*'last'.* TB",
    "doubling": "RunError: .* TB",
}


@pytest.fixture(scope="module")
def outcomes():
    command = [sys.executable, "-m", "tests.production.capped"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return dict(map(json.loads, done.stdout.splitlines()))


def test_each_is_refused_under_a_memory_cap(outcomes):
    assert outcomes.keys() == EXPECTED.keys()
    assert {
        name: text for name, text in outcomes.items() if not re.match(EXPECTED[name], text)
    } == {}
