"""A model's inputs, outputs and state, as the tables of `vm/c/model.h`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pliant.compiler.export.c_text import Code, Definitions, Item
from pliant.vm.program.dtypes import DType, dtype_name
from pliant.vm.program.program import Port, Program, StateGroup, TensorInfo, inputs_text, shape_text

_SECONDS = {"sequence": "shapes", "map": "keys", "maps": "keys"}


class _Tensor(NamedTuple):
    """One that C sees. A flag, or the dims of a tensor of varying rank, is not one."""

    name: str
    form: str
    port: Port
    info: TensorInfo


def border_fields(program: Program, data: Definitions) -> dict[str, Item]:
    ties: dict[str, int] = {}
    held = [Port(name, (group.tensor,)) for group in program.states for name in group.inputs]
    carriers = [*_carriers(program.outputs)]
    return {
        "inputs": _border(program.inputs, ties, data),
        "outputs": _border(program.outputs, {}, data),
        "state": _border(held, {}, data),
        "signature": inputs_text(program.inputs),
        "tie_count": len(ties),
        "carrier_count": len(carriers),
        "carriers": data.array("carrier", carriers),
        "group_count": len(program.states),
        "groups": data.array("state_group", _groups(program.states, ties, data)),
    }


def constant_for(dtype: DType) -> Code:
    return Code(f"PLIANT_{dtype_name(dtype).upper()}")


def _tensors(port: Port) -> list[_Tensor]:
    content = port.tensors[port.optional]
    first = _Tensor(port.name, "UNRANKED" if port.kind == "unranked" else "DENSE", port, content)
    if (part := _SECONDS.get(port.kind)) is None:
        return [first]
    return [first, _Tensor(f"{port.name}.{part}", part.upper(), port, port.tensors[-1])]


def _border(ports: Sequence[Port], ties: dict[str, int], data: Definitions) -> Item:
    listed: list[Item] = []
    carriages: list[Item] = []
    for name, form, port, info in (tensor for each in ports for tensor in _tensors(each)):
        shape = () if form == "UNRANKED" else port.shown(info)
        if form == "UNRANKED":
            columns = port.tensors[-1].shape[1]
            rules = [columns - 1 if isinstance(columns, int) else -1]
        else:
            rules = [
                n if isinstance(n, int) else ~ties.setdefault(n, len(ties)) for n in info.shape
            ]
        listed.append(
            {
                "name": name,
                "dtype": constant_for(info.dtype),
                "rank": -1 if form == "UNRANKED" else len(shape),
                "dims": data.array("int64_t", (n if isinstance(n, int) else -1 for n in shape)),
                "dim_names": data.texts(None if isinstance(n, int) else n for n in shape),
                "is_optional": port.optional,
            }
        )
        carriages.append(
            {
                "form": Code(form),
                "has_flag": port.optional and name == port.name,
                "quoted": repr(name),
                "takes": shape_text(shape),
                "rules": data.array("int64_t", rules),
            }
        )
    return {
        "count": len(listed),
        "ports": data.array("pliant_port", listed),
        "carriages": data.array("carriage", carriages),
    }


def _carriers(outputs: Sequence[Port]) -> Iterator[Item]:
    first = 0
    for port in outputs:
        count = len(_tensors(port))
        parts = [("FLAG", 0)] * port.optional + [("CONTENT", n) for n in range(count)]
        for role, number in parts + [("RANKS", 0)] * (port.kind == "unranked"):
            yield {"role": Code(role), "port": first + number}
        first += count


def _groups(
    groups: Sequence[StateGroup], ties: dict[str, int], data: Definitions
) -> Iterator[Item]:
    first_port = 0
    for group in groups:
        unsized = (
            f"nothing says what {size!r} is in state {group.inputs[0]!r};"
            " write the state before the first run, or compile with `shapes=`"
            for size in group.first
            if isinstance(size, str) and size not in ties
        )
        rules = (n if isinstance(n, int) else ~ties.get(n, 0) for n in group.first)
        yield {
            "dtype": constant_for(group.tensor.dtype),
            "first_port": first_port,
            "count": len(group.inputs),
            "rank": len(group.first),
            "axis": -1 if group.axis is None else group.axis,
            "is_history": group.is_history,
            "first": data.array("int64_t", rules),
            "unsized": next(unsized, None),
        }
        first_port += len(group.inputs)
