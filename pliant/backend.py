"""ONNX's standard backend interface. Pass this module wherever an `onnx.backend` is taken."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

import pliant

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class _Prepared(base.BackendRep):
    def __init__(self, exe: pliant.Executable, seed: int | None) -> None:
        self._exe = exe
        self._vm = pliant.VirtualMachine(exe, seed=seed)

    def run(self, inputs: Any, **options: Any) -> tuple[Any, ...]:
        """`inputs` is a dict, a list in the model's order, or one array. The results come in that
        order too, and can also be indexed by name.
        """
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(values) != (count := len(self._exe.inputs)):
                raise pliant.InputError(f"the model takes {count} inputs, not {len(values)}")
            inputs = {port.name: value for port, value in zip(self._exe.inputs, values)}
        results = self._vm.run(inputs, **options)
        names = [port.name for port in self._exe.outputs]
        return base.namedtupledict("Outputs", names)(*(results[name] for name in names))


def supports_device(device: str) -> bool:
    return isinstance(device, str) and device.partition(":")[0] == "CPU"


def prepare(
    model: onnx.ModelProto, device: str = "CPU", seed: int | None = None, **options: Any
) -> base.BackendRep:
    """`seed` makes random ops repeatable. `options` are those of `pliant.compile`."""
    if not supports_device(device):
        raise pliant.TargetError(f"the device {device!r} is not supported", "use 'CPU'")
    for name in "rtol", "atol":  # ONNX's test runner passes these along.
        options.pop(name, None)
    return _Prepared(pliant.compile(model, **options), seed)


def is_compatible(model: onnx.ModelProto, device: str = "CPU", **options: Any) -> bool:
    try:
        prepare(model, device, **options)
    except pliant.Error:
        return False
    return True


def run_model(model: onnx.ModelProto, inputs: Any, device: str = "CPU", **options: Any) -> Any:
    return prepare(model, device, **options).run(inputs)


def run_node(
    node: onnx.NodeProto,
    inputs: Sequence[Any] | Mapping[str, Any],
    device: str = "CPU",
    outputs_info: object = None,
    opset_version: int | None = None,
    **options: Any,
) -> Any:
    """`inputs` has an array for each input that the node names. `outputs_info` is not needed."""
    names = [name for name in node.input if name]
    if isinstance(inputs, Mapping):
        if inputs.keys() != set(names):
            raise pliant.InputError(f"the node takes {names}, not {list(inputs)}")
        inputs = [inputs[name] for name in names]
    if len(names) != len(inputs):
        raise pliant.InputError(f"the node takes {len(names)} inputs, not {len(inputs)}")
    arrays = dict(zip(names, map(np.asarray, inputs)))
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in arrays.items()
    ]
    results = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    version = opset_version or (1 if node.domain else onnx.defs.onnx_opset_version())
    model = helper.make_model(
        helper.make_graph([node], "node", declared, results),
        opset_imports=[helper.make_opsetid(node.domain, version)],
    )
    return run_model(model, arrays, device, **options)
