"""Which output of a model feeds which of its inputs in the next run."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from pliant.compiler.ir.graph import Module
from pliant.kernels.base.errors import Error
from pliant.vm.program.program import Port

_RECURRENT = re.compile(r"(?:initial_)?([hc])_?0?(?:_?in)?")
_HINT = "pair them yourself, as in state={'input name': 'output name'}"


def state_pairs(module: Module, given: Mapping[str, str] | str) -> dict[str, str]:
    """From input names to output names. `given` is such a mapping, or "auto"."""
    inputs, outputs = ({port.name: port for port in p} for p in (module.inputs, module.outputs))
    pairs = _by_usual_names(inputs, outputs) if isinstance(given, str) else dict(given)
    for past, present in pairs.items():
        for name, ports, role in (past, inputs, "input"), (present, outputs, "output"):
            if name not in ports:
                raise Error(f"`state` names {name!r}, which is no {role}", _listed(role, ports))
            if not ports[name].is_plain:
                text = f"{name!r} is {ports[name].type_text}"
                raise Error(f"only tensors of numbers can be state, but {text}")
        if not _fits(inputs[past], outputs[present]):
            raise Error(
                f"output {present!r} is {outputs[present].type_text}, so it cannot be the next"
                f" value of input {past!r}, which is {inputs[past].type_text}"
            )
    return pairs


def _fits(past: Port, present: Port) -> bool:
    old, new = past.tensors[0].shape, present.tensors[0].shape
    clash = any(a != b for a, b in zip(old, new) if isinstance(a, int) and isinstance(b, int))
    return past.dtype == present.dtype and len(old) == len(new) and not clash


def _by_usual_names(inputs: Mapping[str, Port], outputs: Mapping[str, Port]) -> dict[str, str]:
    by_lower = {name.lower(): name for name in outputs}
    found = (
        (name, next((by_lower[n] for n in _successors(name.lower()) if n in by_lower), None))
        for name in inputs
    )
    if pairs := {past: present for past, present in found if present is not None}:
        return pairs
    raise Error(
        "state='auto' found no input and output that are named like past_key and present_key,"
        f" state and stateN, or h0 and hn: {_listed('input', inputs)}, and"
        f" {_listed('output', outputs)}",
        _HINT,
    )


def _successors(name: str) -> Iterator[str]:
    """What exporters call the output that follows the input `name`."""
    if "past" in name:
        yield name.replace("past_key_values", "present")
        yield name.replace("past", "present")
    if recurrent := _RECURRENT.fullmatch(name):
        yield from (form.format(recurrent[1]) for form in ("{}n", "{}_n", "y_{}", "{}out"))
    if recurrent or ("hidden_states" not in name and re.search("state|cache", name)):
        stem = re.sub(r"^(in|input|prev)_|_(in|input|prev)$", "", name)
        yield f"{stem}n"
        for word in "new", "next", "out", "output", "updated", "present":
            yield from (f"{word}_{stem}", f"{stem}_{word}")


def _listed(role: str, ports: Mapping[str, Port]) -> str:
    names = [repr(name) for name in ports]
    shown = names if len(names) <= 8 else [*names[:7], f"{len(names) - 7} more"]
    return f"its {role}s are {', '.join(shown) or 'none'}"
