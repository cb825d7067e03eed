"""Names for a program's inputs, outputs and dims, in the words of its source."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple
from typing import Any

from torch.export.graph_signature import ConstantArgument
from torch.utils import _pytree as pytree


def port_names(program: Any) -> tuple[list[str], list[str]]:
    """Inputs go by the parameters of `forward`, and outputs by their keys, fields or places."""
    call, signature = program.module_call_graph[0].signature, program.graph_signature
    args, kwargs = _skeleton(call.in_spec)
    parameters = call.forward_arg_names or [f"input_{place}" for place in range(len(args))]
    inputs = ["_".join(path) for path in _paths(dict(zip(parameters, args)) | kwargs)]
    results = _skeleton(call.out_spec)
    is_named = not pytree.tree_is_leaf(results) and type(results) not in (tuple, list)
    outputs = ["_".join(path) for path in _paths(results if is_named else {"output": results})]
    taken: set[str] = set()

    def kept(names: Iterable[str], specs: Iterable[Any], suffix: str) -> Iterable[str]:
        users = (spec for spec in specs if spec.kind.name.startswith("USER_"))
        for name, spec in zip(names, (s for s in users if "MUTATION" not in s.kind.name)):
            if not isinstance(spec.arg, ConstantArgument):
                while name in taken:
                    name += suffix
                taken.add(name)
                yield name

    return (
        list(kept(inputs, signature.input_specs, "_")),
        list(kept(outputs, signature.output_specs, "_out")),
    )


def dim_names(
    inputs: Sequence[str], dims: Sequence[Sequence[Any]], axes: Sequence[Mapping[int, Any]]
) -> dict[Any, str]:
    """For each formula in `dims`, its name in `axes`, or else that of its first place."""
    given: dict[Any, str] = {}
    made: dict[Any, str] = {}
    for name, shape, entries in zip(inputs, dims, axes):
        for axis, dim in enumerate(shape):
            if not dim.is_number:
                made.setdefault(dim, f"{name}_dim{axis}")
                if own := name_of(entries.get(axis)):
                    given.setdefault(dim, own)
    return made | given


def name_of(entry: object) -> str:
    """The name in an entry of `dynamic_shapes`, if it has one."""
    return entry if isinstance(entry, str) else getattr(entry, "__name__", "")


def _skeleton(tree: Any) -> Any:
    return pytree.tree_unflatten(range(tree.num_leaves), tree)


def _paths(tree: Any) -> list[list[str]]:
    """Each step of a path has one field: an index, a key or an attribute's name."""
    leaves, _ = pytree.tree_flatten_with_path(tree)
    return [[str(*astuple(step)) for step in path] for path, _ in leaves]
