"""Damage that the checksums cannot see, and damaged models that get past the importer.

PLIANT_FUZZ_FILES tries more of both.
"""

import contextlib
import dataclasses
import os
import random

import numpy as np
import pytest

import pliant
from pliant._cli import main
from pliant._cli.made_inputs import complete
from pliant.serialization import container
from tests.cli.test_memory_plan import GROWING
from tests.compiler.frontends.onnx.test_fuzz import MODELS, with_a_field_changed
from tests.oracle import parse

ROUNDS = int(os.environ.get("PLIANT_FUZZ_FILES", 60))
NUMBERS = [0, 1, -1, 2, 3, 7, 40, 2**31, 2**62, -(2**63)]
TEXTS = ["", "{", "{9}", "{0.x}", "n", "kernel", "shape_func", "output", "sequence", "opencl"]


def changed(rng, value):
    """`value`, with one number, text or length somewhere inside it changed."""
    if dataclasses.is_dataclass(value):
        name = rng.choice(dataclasses.fields(value)).name
        return dataclasses.replace(value, **{name: changed(rng, getattr(value, name))})
    if isinstance(value, tuple) and value:
        at = rng.randrange(len(value))
        items = rng.choices([(), (value[at],) * 2, (changed(rng, value[at]),)], [1, 1, 10])[0]
        return (*value[:at], *items, *value[at + 1 :])
    if isinstance(value, int | str) and not isinstance(value, bool):
        return rng.choice(NUMBERS if isinstance(value, int) else TEXTS)
    return value


def test_inspect_shows_or_refuses_any_program(tmp_path, capsys):
    program, path = pliant.compile(parse(GROWING))._program, tmp_path / "model.plx"
    statuses = set()
    for seed in range(ROUNDS):
        rng = random.Random(seed)
        part = rng.choice(["inputs", "outputs", *["functions", "packed_functions"] * 4])
        damaged = dataclasses.replace(program, **{part: changed(rng, getattr(program, part))})
        path.write_bytes(container.to_bytes(damaged))
        options = rng.choice(["--json --dim n=3", "--bytecode --dim n=3", "--function 1"])
        statuses.add(main(["inspect", str(path), *options.split()]))
        capsys.readouterr()
    assert statuses == {0, 1}


@pytest.mark.parametrize("number", range(len(MODELS)))
def test_a_damaged_model_is_refused_or_runs_within_its_storage(number, monkeypatch):
    monkeypatch.setattr("pliant._cli.made_inputs.usable_bytes", lambda: 1 << 26)
    compiled = 0
    for seed in range(ROUNDS // 6):
        try:
            exe = pliant.compile(with_a_field_changed(random.Random(seed), MODELS[number]))
        except pliant.Error:
            continue
        compiled += 1
        vm = pliant.VirtualMachine(exe, memory_limit=1 << 26, _checked=True)
        lists = {p.name: [np.ones(2, p.dtype)] for p in exe.inputs if p.kind == "sequence"}
        sizes = {dim: 3 for port in exe.inputs for dim in port.shape or ()}
        with contextlib.suppress(pliant.InputError):
            try:
                vm.run(complete(exe.inputs, lists, sizes), timeout=1)
            except pliant.RunError as error:
                assert "a write landed" not in str(error) and "killed" not in str(error), seed
    assert compiled or ROUNDS < 600
