"""The nodes that are spelled as calls. A new node of plain fields needs only a row here."""

from __future__ import annotations

from pliant.compiler.ir import allocations, graph, lowered, state
from pliant.kernels.ir.text.forms import CallForm

_CALL = ("arguments", "argument_sizes")
_NO_NOTE = {"note": ""}

# Where forms share a word, the parser takes the first whose fields fit.
NODE_FORMS = (
    CallForm("concat", graph.Concat, ("parts",)),
    CallForm("require", graph.Require, ("condition", "message", "details")),
    CallForm("read_sizes", graph.ReadSizes, ("source",)),
    CallForm("routine", graph.Routine),
    CallForm("loop", graph.Loop, ("initial", "initial_sizes")),
    CallForm("call", graph.Call, _CALL, target="function"),
    CallForm("external", graph.External, ("arguments",), target="name"),
    CallForm("open_state", state.OpenState, ("number",)),
    CallForm("close_state", state.CloseState, ("values",)),
    CallForm("fused", lowered.Fused),
    CallForm("fence", lowered.Fence, ("values",)),
    CallForm("view", lowered.Alias, ("source",)),
    CallForm("placed_concat", lowered.PlacedConcat, ("parts",)),
    CallForm("launch", lowered.Launch, _CALL, target="callee"),
    CallForm("device_copy", lowered.DeviceCopy, ("source",)),
    CallForm("device_copy", allocations.CopyTensor, ("source", "destination")),
    CallForm("alloc_storage", allocations.AllocStorage, defaults=_NO_NOTE),
    CallForm(
        "alloc_storage", allocations.Suballocate, ("base",), defaults={**_NO_NOTE, "offset": 0}
    ),
    CallForm("alloc_output", allocations.AllocOutput, ("number",), defaults=_NO_NOTE),
    CallForm("alloc_state", allocations.AllocState, ("number",), defaults=_NO_NOTE),
    CallForm("alloc_tensor", allocations.AllocTensor, ("base",)),
    CallForm("invoke_op", allocations.InvokeOp, _CALL, target="callee"),
    CallForm("invoke_op", allocations.InvokeExternal, ("arguments",), "name", {"results": ()}),
    CallForm("kill", allocations.Kill, ("owner",)),
    CallForm("shape_func", allocations.ShapeCall, ("arguments",)),
    CallForm("limit", allocations.Limit, ("size", "note"), defaults=_NO_NOTE),
)
# The string table of a module that has no strings. Index 0 is always the empty string.
NO_STRINGS = ("",)
