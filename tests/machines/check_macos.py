"""macOS cannot run here. Zig knows what its C library has, so linking shows that we use no more."""

import onnx
import pytest

from pliant._cli import main
from tests.golden import model as golden
from tests.machines import suites
from tests.vm.c.test_programs import run

MACH_O = bytes.fromhex("cffaedfe")


@pytest.mark.parametrize("architecture", ["aarch64", "x86-64"])
def test_a_library_and_its_example_link(tmp_path, architecture):
    onnx.save(golden.model(), source := tmp_path / "m.onnx")
    target = f"cpu:{architecture}-all-macos"
    assert main(["export", str(source), "-o", str(tmp_path), "--target", target]) == 0
    zig = *suites.ZIG, "cc", "-target", f"{architecture.replace('-', '_')}-macos"
    for library in "libmodel.dylib", "libmodel.a":
        run(*zig, "example.c", "-I.", library, "-o", "example", cwd=tmp_path)
        assert (tmp_path / "example").read_bytes().startswith(MACH_O)
