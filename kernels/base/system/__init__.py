"""All that depends on the operating system. No other code asks which one it is on.

This file names the systems. `host` and `resources` serve this process, `native` the code that is
generated for any of them, and `system.c` an exported library.
"""

import sys
from dataclasses import replace

from pliant.kernels.base.record import Record


class System(Record):
    """`triple` and `zig` follow the architecture, in LLVM's and Zig's names for a target."""

    name: str
    triple: str
    zig: str
    # The file names of a shared library, and the options that link one.
    shared: str
    link: tuple[str, ...]
    architectures: tuple[str, ...] = ("x86_64", "aarch64")
    # Where llvmlite has only LLVM's older JIT linker, objects must suit that. It aborts on some of
    # COFF's relocations, and may map an object's sections over 2 GB apart.
    has_older_jit: bool = False

    @property
    def exported(self) -> "System":
        """With the objects that its own linker takes."""
        return replace(self, triple=self.triple.removesuffix("-elf"), has_older_jit=False)


LINUX = System(
    "linux",
    "unknown-linux-gnu",
    "linux-gnu.2.17",
    "lib{}.so",
    # Its calls of its own functions must not go to another library that has those names.
    ("-Wl,-soname,lib{}.so", "-Wl,-z,defs", "-Wl,-Bsymbolic", "-lm", "-lpthread"),
)
MACOS = System(
    "macos", "apple-darwin", "macos", "lib{}.dylib", ("-Wl,-install_name,@rpath/lib{}.dylib",)
)
WINDOWS = System(
    "windows",
    "pc-windows-msvc-elf",
    "windows-gnu",
    "{}.dll",
    ("-Wl,--out-implib,{}.lib",),
    architectures=("x86_64",),
    has_older_jit=True,
)
SYSTEMS = {system.name: system for system in (LINUX, MACOS, WINDOWS)}
HOST_SYSTEM = {"darwin": MACOS, "win32": WINDOWS}.get(sys.platform, LINUX)
