"""The nodes that are spelled as calls. A new node of plain fields needs only a row here."""

from __future__ import annotations

from pliant.compiler.ir import allocations, graph, lowered
from pliant.kernels.ir.text.forms import Form

_CALL = ("arguments", "argument_sizes")
_NO_NOTE = {"note": ""}

# Where forms share a word, the parser takes the first whose fields fit.
NODE_FORMS = (
    Form("concat", graph.Concat, ("parts",)),
    Form("require", graph.Require, ("condition", "message", "details")),
    Form("read_sizes", graph.ReadSizes, ("source",)),
    Form("routine", graph.Routine),
    Form("loop", graph.Loop, ("initial", "initial_sizes")),
    Form("call", graph.Call, _CALL, target="function"),
    Form("external", graph.External, ("arguments",), target="name"),
    Form("fused", lowered.Fused),
    Form("fence", lowered.Fence, ("values",)),
    Form("view", lowered.Alias, ("source",)),
    Form("placed_concat", lowered.PlacedConcat, ("parts",)),
    Form("launch", lowered.Launch, _CALL, target="callee"),
    Form("device_copy", lowered.DeviceCopy, ("source",)),
    Form("device_copy", allocations.CopyTensor, ("source", "destination")),
    Form("alloc_storage", allocations.AllocStorage, defaults=_NO_NOTE),
    Form("alloc_storage", allocations.Suballocate, ("base",), defaults={**_NO_NOTE, "offset": 0}),
    Form("alloc_output", allocations.AllocOutput, ("number",), defaults=_NO_NOTE),
    Form("alloc_tensor", allocations.AllocTensor, ("base",)),
    Form("invoke_op", allocations.InvokeOp, _CALL, target="callee"),
    Form("invoke_op", allocations.InvokeExternal, ("arguments",), "name", {"results": ()}),
    Form("kill", allocations.Kill, ("owner",)),
    Form("shape_func", allocations.ShapeCall, ("arguments",)),
    Form("limit", allocations.Limit, ("size", "note"), defaults=_NO_NOTE),
)
# The string table of a module that has no strings. Index 0 is always the empty string.
NO_STRINGS = ("",)
