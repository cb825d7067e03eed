"""`python -m tests.conformance.operator_table` rewrites docs/operators.md from the registry."""

import itertools
import os
import re
from pathlib import Path

import onnx

from pliant.compiler.frontends.onnx import schemas
from pliant.compiler.frontends.onnx.ops.registry import NEWEST_OPSETS, OPERATORS

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs" / "operators.md"
BINDINGS = "compiler/frontends/onnx/ops"
INTRODUCTION = f"""# Operators

Pliant reads the default ONNX domain up to opset {NEWEST_OPSETS[""]}. A later opset works if the
installed onnx knows it, but an op that it changes is refused. An attribute or a type that
a definition does not cover is refused by name. [External functions](graphs-and-externals.md) can
supply any op that is missing, and [not_passed.txt](../tests/conformance/not_passed.txt) lists the
node tests of ONNX that do not pass, with the reasons.

Nearest Resize finds its pixels in exact integers for `sizes`, for `align_corners`, and for scales
that are multiples of 1/256. ONNX Runtime works in float32, and sometimes takes the neighbour. Other
scales, such as 0.6, and `tf_crop_and_resize` go by float32, where 1e-6 from a tie counts as a tie.
Only `half_pixel_symmetric` takes such a scale at its exact binary value.

TopK with `sorted=0` gives the same elements as with 1, in an order that depends on K.

The `com.microsoft` ops include those that ONNX Runtime's quantiser writes. A `QLinear` op gives
what dequantising, the float op and quantising give, so a result near the middle of two levels may
be one level from ONNX Runtime's. Products are exact in int32. `DynamicQuantizeLSTM` quantises the
states of a batch together at each step. Where its sequences differ in length, ONNX Runtime groups
them otherwise, and so rounds differently.

A model that ONNX Runtime has saved after optimising it works, up to the level "extended".
`Inverse` eliminates in float64, and gives infinities or NaNs for a singular matrix. `CDist` sums
squared differences, so equal rows are exactly 0 apart. `CausalConvWithState` takes only one
spatial axis. Ops that ONNX has withdrawn, such as `ImageScaler`, work in any opset. `ai.onnx.ml`
has [a page of its own](classical-models.md).

`MoE` and `QMoE` group the tokens by expert, and run only the chosen experts. As in ONNX Runtime on
a CPU, `use_sparse_mixer` is ignored, and 8-bit experts in blocks round their activations to int8.
What that does not run is refused: fc3, a `swiglu_fusion` other than 1, `geglu`, `relu2`,
`swiglu_limit_after_activation`, mixed widths, float8 experts and activation scales, float4 that is
not prepacked, and in attention float8 caches and `qk_output` with a window cache. Also refused are
`QMoE` weights in the old, swapped shape, and an `attention_bias` with a row for each beam beside
`cache_indirection`.

In a pool, `auto_pad` overrides `pads`. A Conv that has both is refused, unless the pads are
0. Before opset 7, Dropout copies its input whatever `is_test` says, as in ONNX Runtime, and
BatchNormalization trains only if `is_test` is written as 0 or the node has more than one output.

"Since" is the oldest opset that is covered. "Binding" is the file that reads the op's attributes
and inputs, and that calls the [library](../compiler/library) for any longer maths. An op marked
"function" is expanded into the body that ONNX gives it.
`python -m tests.conformance.operator_table` generates this page.
"""
LEFT_OUT = """## Left out of ONNX Runtime {version}

These are its own ops that Pliant does not have. An op is in `com.microsoft` unless it is marked
`ai.onnx`. The domains that hold one machine's layouts, such as `com.microsoft.nchwc`, are left out
altogether.

Its CPU provider runs: {on_cpu}.

Its CPU provider does not run: {elsewhere}.
"""


def in_installed_runtime():
    """ONNX Runtime's version, its own ops that have a CPU kernel, and those that have none."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime as ort

    state = ort.capi.onnxruntime_pybind11_state
    standard = {(schema.domain, schema.name) for schema in onnx.defs.get_all_schemas()}
    known = {(schema.domain, schema.name) for schema in state.get_all_operator_schema()}
    own = {key for key in known - standard if key[0] in ("", "com.microsoft")}
    kernels = (k for k in state.get_all_opkernel_def() if k.provider == "CPUExecutionProvider")
    on_cpu = own & {(kernel.domain, kernel.op_name) for kernel in kernels}
    return ort.__version__, on_cpu, own - on_cpu


def in_listed_runtime():
    """The same, as far as the page lists it."""

    def key(name):
        return "" if name.startswith("ai.onnx.") else "com.microsoft", name.rpartition(".")[2]

    pattern = re.sub(r"\\{\w+\\}", "(.*)", re.escape(LEFT_OUT))
    version, *lists = re.search(pattern, PAGE.read_text()).groups()
    return version, *({*map(key, names.split(", "))} for names in lists)


def page(version, on_cpu, elsewhere):
    first = {}
    for schema in onnx.defs.get_all_schemas_with_history():
        key = schema.domain, schema.name
        first[key] = min(schema.since_version, first.get(key, schema.since_version))
    lines = [INTRODUCTION]
    for domain, keys in itertools.groupby(sorted({*first, *OPERATORS}), lambda key: key[0]):
        cells = {key[1]: _cells(key, first.get(key, 1)) for key in keys}
        lines.append(f"## {domain or 'ai.onnx'}\n")
        if rows := [f"| {name} | {row} |" for name, row in cells.items() if row]:
            lines += ["| Op | Since | Binding |", "|---|---|---|", *rows, ""]
        if missing := [name for name, row in cells.items() if not row]:
            lines.append(f"Not supported: {', '.join(missing)}.\n")
    lines.append(
        LEFT_OUT.format(version=version, on_cpu=_missing(on_cpu), elsewhere=_missing(elsewhere))
    )
    return "\n".join(lines)


def _missing(keys):
    names = (name if domain else f"ai.onnx.{name}" for domain, name in keys - OPERATORS.keys())
    return ", ".join(sorted(names))


def _cells(key, introduced):
    if key in OPERATORS:
        oldest = min(OPERATORS[key], key=lambda version: version.since)
        file = _file_of(key[1], oldest.define)
        return f"{max(oldest.since, introduced)} | [{file}](../{BINDINGS}/{file})"
    for opset in range(introduced, NEWEST_OPSETS[""] + 1):
        if (schema := schemas.find(*key, opset)) and schema.has_function:
            return f"{opset} | function"
    return ""


def _file_of(name, define):
    module = getattr(define, "func", define).__module__.rpartition(".")[2]
    if module != "pointwise":
        return f"{module}.py"
    # That helper makes the function, so look for the file that calls it.
    files = (ROOT / BINDINGS).glob("*.py")
    (file,) = (path.name for path in files if f'pointwise("{name}"' in path.read_text())
    return file


if __name__ == "__main__":
    PAGE.write_text(page(*in_installed_runtime()))
