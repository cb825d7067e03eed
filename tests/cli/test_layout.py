"""Output fits the terminal, and names stay whole."""

import re
from dataclasses import replace

import numpy as np
import pytest

import pliant
from pliant._cli import layout, text
from pliant.vm.program.program import Constant
from tests.vm.assembler import tripler

NAME = "/encoder/layer.0/attention/self/query/projection/MatMul_output_0"


def test_a_type_is_not_broken_if_it_can_have_a_line():
    assert layout.wrap("some name: f32[a, b + c]", 20, 20) == ["some name:", "f32[a, b + c]"]
    assert layout.wrap("f32[batch, seq, 64]", 16, 16) == ["f32[batch, seq,", "64]"]


def test_only_a_name_longer_than_the_terminal_is_broken_and_at_its_punctuation():
    assert layout.wrap("/first/second.third", 8, 20) == ["/first/second.third"]
    assert layout.wrap("/first/second.third", 14, 14) == ["/first/second.", "third"]


def test_cells_after_a_long_name_keep_their_columns():
    lines = layout.row_lines(["a_long_name", "7", "x y"], [6, 3, 3], [False, True, False], 2, 16)
    assert list(lines) == ["a_long_name", "          7  x y"]


@pytest.mark.parametrize("width", [80, 120])
@pytest.mark.parametrize("option", ["", "--details", "--constants", "--function 0"])
def test_inspect_fits_the_terminal(cli, monkeypatch, width, option):
    program = tripler()._program
    first, *rest = program.packed_functions
    first = replace(first, name="add_mul_" * 8 + "relu", nodes=(NAME,) * 30)
    constants = (Constant(NAME, np.zeros((1, 1, 1, 1, 1, 1))),)
    changed = replace(program, packed_functions=(first, *rest), constants=constants)
    pliant.Executable(changed).save("model.plx")
    monkeypatch.setenv("COLUMNS", str(width))
    monkeypatch.setenv("FORCE_COLOR", "1")
    out = re.sub(r"\x1b\[\d*m", "", cli(f"inspect model.plx {option}").out)
    assert max(map(len, out.splitlines())) <= width
    assert (NAME if option else "/projection/MatMul_output_0 +29") in out


def test_a_long_message_is_wrapped_even_in_a_pipe(cli, capsys):
    text.complain(", ".join([NAME] * 20))
    err = capsys.readouterr().err
    assert err.count(NAME) == 20
    assert 200 < max(map(len, err.splitlines())) <= 240
