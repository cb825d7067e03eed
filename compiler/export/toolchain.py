"""Finds a C compiler for the library's machine, and runs it."""

from __future__ import annotations

import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pliant.kernels.base.errors import Error
from pliant.kernels.base.target import triple
from pliant.vm.host import host_cpu
from pliant.vm.program.program import Program

_C_FLAGS = ("-std=gnu11", "-O2", "-fPIC", "-fvisibility=hidden")
_LAST_LINES = 10


@dataclass(frozen=True)
class Toolchain:
    """Each of its steps works in `folder`."""

    cc: Sequence[str]
    ar: Sequence[str]
    folder: Path

    @staticmethod
    def find(program: Program, choice: str | None, folder: Path) -> Toolchain:
        """`choice` is "system", "zig", or None for the first of them that will do."""
        flags = [*_C_FLAGS, *_words("CFLAGS", "")]
        is_native = program.triple == triple(host_cpu())
        if choice == "system" and not (is_native or os.environ.get("CC")):
            hint = "set CC to a cross compiler, or use --linker zig"
            raise Error(f"this machine's compiler does not serve {program.full_target}", hint)
        if choice == "system" or (choice is None and is_native):
            commands = _words("CC", "cc"), _words("AR", "ar")
            # Whole paths, since the tools run in another folder.
            found = [[os.path.abspath(p), *rest] for n, *rest in commands if (p := shutil.which(n))]
            if len(found) == len(commands):
                return Toolchain([*found[0], *flags], found[1], folder)
            if choice:
                names = " and ".join(command[0] for command in commands)
                raise Error(f"{names} are not both installed", "set CC and AR")
        if importlib.util.find_spec("ziglang") is None:
            other = "install a C compiler, or " * (is_native and choice is None)
            raise Error(
                f"there is no linker for {program.full_target}",
                f"{other}pip install 'pliant[export]'",
            )
        zig, target = [sys.executable, "-m", "ziglang"], f"{program.cpu.architecture}-"
        # Zig would otherwise use all that this CPU has, and add checks that abort.
        plain = "-target", target + program.system.zig, "-mcpu=baseline", "-fno-sanitize=undefined"
        return Toolchain([*zig, "cc", *plain, "-g0", *flags], [*zig, "ar"], folder)

    def compile(self, unit: str) -> bytes:
        self._run(self.cc, "-c", f"{unit}.c", "-o", f"{unit}.o")
        return (self.folder / f"{unit}.o").read_bytes()

    def link(self, output: str, objects: Sequence[str], flags: Sequence[str]) -> None:
        self._run(self.cc, "-shared", "-o", output, self._listed(objects), *flags)

    def archive(self, output: str, objects: Sequence[str]) -> None:
        # Apple's ar reads no file of arguments, and Windows bounds a command's length.
        for first in range(0, len(objects), 1000):
            self._run(self.ar, "rcs", output, *objects[first : first + 1000])

    def _listed(self, objects: Sequence[str]) -> str:
        (self.folder / "objects.txt").write_text("\n".join(objects))
        return "@objects.txt"

    def _run(self, tool: Sequence[str], *arguments: str) -> None:
        done = subprocess.run(
            [*tool, *arguments],
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        if done.returncode:
            said = "\n".join(done.stdout.strip().splitlines()[-_LAST_LINES:])
            raise Error(f"{shlex.join(tool)} ended with status {done.returncode}:\n{said}")


def _words(variable: str, default: str) -> list[str]:
    try:
        return shlex.split(os.environ.get(variable, "").strip() or default)
    except ValueError as error:
        raise Error(f"cannot read {variable}: {error}") from None
