"""The text behind a program's machine code, which a file keeps only to show it."""

from __future__ import annotations

import json
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass

from pliant.kernels.base.errors import FileError
from pliant.kernels.base.process import NO_FORK
from pliant.kernels.base.system import System
from pliant.kernels.base.target import Cpu

_MOST_BYTES = 1 << 30
_NAME = r"[\w.]+"


@dataclass(frozen=True)
class Listings:
    """`loops` goes by symbol. `modules` is the LLVM IR of each object, before optimisation."""

    loops: dict[str, str]
    modules: list[str]

    def packed(self) -> bytes:
        return zlib.compress(json.dumps([self.loops, self.modules]).encode(), level=3)

    @staticmethod
    def unpack(data: bytes) -> Listings:
        if not data:
            return Listings({}, [])
        try:
            loops, modules = json.loads(zlib.decompressobj().decompress(data, _MOST_BYTES))
            return Listings({k: str(v) for k, v in dict(loops).items()}, [*map(str, modules)])
        except (zlib.error, ValueError, TypeError, RecursionError):
            raise FileError("the file's listings are damaged", "compile it again") from None

    def llvm(self, symbol: str) -> str:
        """The IR of a function, and of those that it calls or hands to the threads."""
        return "\n\n".join(text for _, text, _ in self._reached(symbol))

    def assembly(self, symbol: str, cpu: Cpu, system: System) -> str:
        """The same functions, as this LLVM compiles them."""
        with NO_FORK:
            from pliant.kernels.codegen.llvm.machine import compile_assembly

        reached = list(self._reached(symbol))
        try:
            compiled = {
                m: compile_assembly(m, cpu, system) for m in {module for *_, module in reached}
            }
        except RuntimeError as error:
            raise FileError(f"this LLVM cannot read the file's IR: {error}") from None
        found = (
            re.search(rf"^_?{re.escape(name)}:.*?(?=^\.?Lfunc_end|\Z)", compiled[m], re.M | re.S)
            for name, _, m in reached
        )
        return "\n".join(match[0].expandtabs() for match in found if match)

    def _reached(self, symbol: str) -> Iterator[tuple[str, str, str]]:
        """Each function's name, its text, and its module's."""
        functions = {
            match[1]: (match[0], module)
            for module in self.modules
            for match in re.finditer(rf'^define [^@\n]*@"?({_NAME}).*?^}}', module, re.M | re.S)
        }
        names = [symbol]
        for name in names:
            if name in functions:
                text, module = functions.pop(name)
                names += re.findall(rf'@"?({_NAME})', text)
                yield name, text, module
