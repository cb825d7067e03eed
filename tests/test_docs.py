"""The manual's listings, examples and paths are true. `--update-golden` writes the listings."""

import re
from pathlib import Path

import numpy as np
import pytest

import pliant
from pliant.compiler.ir.parser import parse_module
from pliant.compiler.ir.printer import format_module
from pliant.compiler.options import OPTIMISATIONS
from pliant.compiler.pipeline import PASSES
from tests import oracle

ROOT = Path(__file__).parents[1]
ARCHITECTURE = ROOT / "docs" / "architecture.md"
LISTING = re.compile(r"(<!-- listing: (\w+) (main|all) -->\n```\n).*?(?=```)", re.DOTALL)


def marked(page, mark):
    return re.search(f"<!-- {mark} -->\n```\\w*\n(.*?)```", page.read_text(), re.DOTALL)[1]


def test_the_listings_are_what_the_compiler_writes(tmp_path, request):
    rng = np.random.default_rng(0)
    weights = {"w": rng.random((64, 128), np.float32), "b": rng.random(128, np.float32)}
    model = oracle.parse(marked(ARCHITECTURE, "model"), **weights)
    pliant.compile(model, target="cpu:x86-64-v3", dump_ir=tmp_path)

    def listing(found):
        (dump,) = tmp_path.glob(f"??-{found[2]}.txt")
        code = re.search("^(fn|function) main.*", dump.read_text(), re.DOTALL | re.MULTILINE)[0]
        return found[1] + (code if found[3] == "all" else code.split("\n\n")[0]).rstrip() + "\n"

    page, count = LISTING.subn(listing, ARCHITECTURE.read_text())
    assert count == ARCHITECTURE.read_text().count("<!-- listing") > 0
    if request.config.getoption("--update-golden"):
        ARCHITECTURE.write_text(page)
    assert page == ARCHITECTURE.read_text(), "run `make update-golden`"


def test_the_architecture_names_every_pass_and_switch():
    names = {*OPTIMISATIONS, *(step.name for step in PASSES if step.name != "import")}
    page = ARCHITECTURE.read_text()
    assert not {name for name in names if f"`{name}`" not in page and "_dead_code" not in name}


def test_the_example_pass_does_what_its_page_says():
    page, scope = ROOT / "docs" / "adding-a-pass.md", {}
    exec(marked(page, "pass"), scope)
    result = scope["add_negations"](parse_module(marked(page, "case")), None)
    assert "-> x[i] + y[i]" in format_module(result)


@pytest.mark.parametrize("page", sorted((ROOT / "docs").glob("*.md")), ids=lambda page: page.name)
def test_the_paths_that_a_page_names_exist(page):
    text = page.read_text()
    named = re.findall(r"`((?:compiler|kernels|vm|serialization|pliant|tests)/[\w/.]*)`", text)
    linked = re.findall(r"\]\((?!https?:)([\w/.-]+)", text)
    paths = [*(ROOT / name for name in named), *(page.parent / name for name in linked)]
    # The example of a new op names the files that it would add.
    assert [path for path in paths if not path.exists() and "differences" not in path.name] == []
