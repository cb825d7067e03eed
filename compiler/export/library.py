"""Writes the files of an exported model."""

from __future__ import annotations

import re
import shutil
import string
import tempfile
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from pathlib import Path

from xxhash import xxh3_64_intdigest

from pliant.compiler.export.c_text import spelled
from pliant.compiler.export.objects import core_source, library_objects
from pliant.compiler.export.refusals import check_exportable
from pliant.compiler.export.tables import layout_header, model_source
from pliant.compiler.export.toolchain import Toolchain
from pliant.kernels.base import system
from pliant.kernels.base.errors import Error
from pliant.kernels.base.files import replacing
from pliant.serialization.weights import WeightsFile
from pliant.vm import cache, native
from pliant.vm.program.program import Program

_HOST = Path(native.__file__).parents[1] / "c"
_SOURCES = (_HOST, Path(system.__file__).parent)


def check_library(levels: Sequence[Program], name: str, externals: Collection[str]) -> None:
    if not re.fullmatch(r"\w+", name, re.ASCII):
        raise Error(f"{name!r} cannot name a library", "use letters, digits and _")
    if name in ("c", "m", "dl", "pthread", "rt", "gcc", "System"):
        raise Error(f"{name!r} cannot name a library, since a part of the C library has that name")
    for level in levels:
        check_exportable(level, externals)


def write_library(
    levels: Sequence[Program],
    folder: Path,
    name: str,
    linker: str | None,
    sizes: Mapping[str, int],
    progress: Callable[[str, int, int], None],
) -> list[Path]:
    """The levels are for one kind of machine, and have passed `check_library`.

    `sizes` are for the example. Nothing is written to `folder` until all of it has been built.
    """
    weights = WeightsFile(constant.data for level in levels for constant in level.constants)
    prefixes = [f"pliant_{name}_{number}_" for number in range(len(levels))]
    machine = levels[0].system
    shared, static = machine.shared.format(name), f"lib{name}.a"
    with tempfile.TemporaryDirectory(prefix="pliant-export-") as temporary:
        work = Path(temporary)
        tools = Toolchain.find(levels[0], linker, work)
        runtime = _write_sources(work, levels[0])
        (work / "model.c").write_text(model_source(name, levels, prefixes, weights))
        (work / "example.c").write_text(_example(name, sizes))
        objects = []
        for number, image in enumerate(library_objects(levels, prefixes, progress)):
            objects.append(f"{number}.o")
            (work / objects[-1]).write_bytes(image)
        progress("linking", 0, 1)
        # The host's code is the same for every model.
        key = repr([runtime, tools.cc]).encode()
        (work / "library.o").write_bytes(
            cache.cached("object", key, partial(tools.compile, "library"))
        )
        tools.compile("model")
        objects += "library.o", "model.o"
        tools.link(shared, objects, [flag.format(name) for flag in machine.link])
        tools.archive(static, objects)
        folder.mkdir(parents=True, exist_ok=True)
        with replacing(folder / f"{name}.weights") as file:
            weights.write(file)
        made = [
            shared,
            static,
            *(path.name for path in work.glob("*.lib")),
            "pliant.h",
            "example.c",
        ]
        for product in made:
            with replacing(folder / product) as file, open(work / product, "rb") as source:
                shutil.copyfileobj(source, file)
            shutil.copymode(work / product, folder / product)
    return [folder / product for product in (*made, f"{name}.weights")]


def _write_sources(work: Path, program: Program) -> int:
    """Gives a digest of the runtime: the C host, and the core."""
    files = {p.name: p.read_bytes() for place in _SOURCES for p in sorted(place.glob("*.[ch]"))}
    header = layout_header(program.cpu.architecture)
    runtime = xxh3_64_intdigest(
        b"".join([*files.values(), (header + core_source(program)).encode()])
    )
    files["layout.h"] = f"{header}#define RUNTIME {runtime}u\n".encode()
    for name, content in files.items():
        (work / name).write_bytes(content)
    return runtime


def _example(name: str, sizes: Mapping[str, int]) -> str:
    lines = (f"    if (!strcmp(dim, {spelled(d)})) return {n};\n" for d, n in sizes.items())
    template = string.Template((_HOST / "example.c").read_text())
    return template.substitute(name=name, sizes="".join(lines))
