"""Prints a module and parses it, and checks that nothing was lost."""

import dataclasses

import numpy as np

from pliant.compiler.ir.graph import Value
from pliant.compiler.ir.parser import parse_module
from pliant.compiler.ir.printer import elided_constants, format_module
from pliant.kernels.ir.terms import Term


def round_trip(module):
    text = format_module(module)
    parsed = parse_module(text, elided_constants(module))
    assert format_module(parsed) == text
    _Comparison().run(module, parsed)
    return parsed


class _Comparison:
    """Field by field, since equal texts would not show a field that the printer leaves out."""

    def __init__(self):
        self.seen, self.partners, self.originals = {}, {}, {}

    def run(self, original, parsed):
        pending = [("module", original, parsed)]
        while pending:
            where, a, b = pending.pop()
            if isinstance(a, Value):
                assert self.partners.setdefault(a, b) is b, f"{a} has become two values"
                assert self.originals.setdefault(b, a) is a, f"two values have become {b}"
            if a is not b and (id(a), id(b)) not in self.seen:
                self.seen[id(a), id(b)] = a, b  # Keeps them alive, so that their ids stay theirs.
                pending += self.parts(where, a, b)

    def parts(self, where, a, b):
        if isinstance(a, tuple | dict):
            assert type(a) is type(b) and len(a) == len(b), f"{where}: {a} and {b}"
            pairs = zip(a.items(), b.items()) if isinstance(a, dict) else zip(a, b)
            return [(where, *pair) for pair in pairs]
        if isinstance(a, Value):
            return [(f"value {a}", _facts(a), _facts(b))]
        if isinstance(a, Term):
            assert type(a) is type(b) and a.op is b.op, f"{where}: {a} and {b}"
            return [(where, a.args, b.args)]
        if dataclasses.is_dataclass(a):
            assert type(a) is type(b), f"{where}: {a} and {b}"
            names = (field.name for field in dataclasses.fields(a))
            return [(f"{type(a).__name__}.{n}", getattr(a, n), getattr(b, n)) for n in names]
        assert a == b, f"{where}: {a!r} and {b!r}"
        return []


def _facts(value):
    facts = value.name, value.dtype, value.shape, value.elements, value.layout, value.labels
    if (data := value.data) is None:
        return facts
    broadcast = tuple(n > 1 and not step for n, step in zip(data.shape, data.strides) if data.size)
    content = data.dtype, data.shape, np.ascontiguousarray(data).tobytes()
    return *facts, *content, broadcast
