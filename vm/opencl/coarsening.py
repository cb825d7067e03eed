"""Thread coarsening: rewrites a kernel for a smaller work-group, whose items each do more.

A driver may find that a kernel needs too many registers for its group, and only says so once it has
built it. By then the source is all that there is, so this relies on how `kernels.codegen.opencl`
lays it out: a statement or a brace to a line, no name defined twice, and barriers only in uniform
control flow.

Each new work-item stands for `factor` of the old ones, which it holds in slots. Each stretch
between two barriers becomes a loop over the slots, and a variable that outlives its stretch becomes
an array with an element for each slot.
"""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

_KERNEL = re.compile(
    r"^__attribute__\(\(reqd_work_group_size\((\d+), 1, 1\)\)\)\n"
    r"(__kernel void (\w+)\(.*\{)\n((?:  .*\n)*)\}$",
    re.MULTILINE,
)
_DEFINITION = re.compile(r"(?:__private )?(\w[\w *]*[ *])(\w+)(\[\d+\])?(?: = (.*))?;")
_NAME = re.compile(r"\b[a-z]\w*")


@dataclass
class _Stretch:
    """Statements without a barrier, each as its lines."""

    statements: list[list[str]]

    def names(self) -> set[str]:
        return {n for lines in self.statements for line in lines for n in _NAME.findall(line)}


def coarsened(source: str, widths: Mapping[str, int]) -> str:
    """`widths` gives the new group size of some of the kernels. It must divide the old one."""

    def rewritten(kernel: re.Match[str]) -> str:
        size, head, symbol, body = kernel.groups()
        if symbol not in widths:
            return kernel[0]
        width = widths[symbol]
        item = f"(get_local_id(0) + slot * {width})"
        body = body.replace("get_local_id(0)", item)
        body = body.replace("get_global_id(0)", f"(get_group_id(0) * {size} + {item})")
        lines = _looped([line.strip() for line in body.splitlines()], int(size) // width)
        attribute = f"__attribute__((reqd_work_group_size({width}, 1, 1)))"
        return "\n".join([attribute, head, *lines, "}"])

    return _KERNEL.sub(rewritten, source)


def _looped(body: list[str], factor: int) -> Iterator[str]:
    parts = list(_split(body))
    users = Counter(
        name
        for part in parts
        for name in (part.names() if isinstance(part, _Stretch) else _NAME.findall(part))
    )
    arrays: set[str] = set()

    def at(slot: str, line: str) -> str:
        return _NAME.sub(lambda name: name[0] + f"[{slot}]" * (name[0] in arrays), line)

    for part in parts:
        if isinstance(part, str):
            yield at("0", part)  # What leads to a barrier is the same for every item.
            continue
        lines = []
        for statement in part.statements:
            definition = _DEFINITION.fullmatch(statement[0])
            if definition and users[definition[2]] > 1:
                kind, name, length, value = definition.groups()
                arrays.add(name)
                yield f"{kind}{name}[{factor}]{length or ''};"
                lines += [f"{name} = {value};"] if value else []
            else:
                lines += statement
        yield f"for (int slot = 0; slot < {factor}; slot++) {{"
        yield from (at("slot", line) for line in lines)
        yield "}"


def _split(body: list[str]) -> Iterator[str | _Stretch]:
    """The stretches, and between them the lines that the whole group shares."""

    def is_shared(statement: list[str]) -> bool:
        is_local_array = statement[0].startswith("__local ")
        return is_local_array or any(line.startswith("barrier(") for line in statement)

    for shared, statements in itertools.groupby(_statements(body), is_shared):
        if not shared:
            yield _Stretch(list(statements))
            continue
        for first, *rest in statements:
            yield first
            if rest:
                yield from _split(rest[:-1])
                yield rest[-1]


def _statements(lines: Iterable[str]) -> Iterator[list[str]]:
    statement, depth = [], 0
    for line in lines:
        if line != "#pragma unroll":  # It would be parted from a loop that holds a barrier.
            statement.append(line)
        depth += line.endswith("{") - (line == "}")
        if statement and not depth:
            yield statement
            statement = []
