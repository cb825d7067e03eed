"""Runs ONNX's node tests. `python -m tests.conformance.node_cases` rewrites not_passed.txt.

A line there is `NAME refused: ERROR` or `NAME differs: EXPLANATION`. Explanations are written into
the file, and stay when it is rewritten.
"""

import functools
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

import pliant
from pliant import backend
from tests.oracle import assert_same

LIST = Path(__file__).with_name("not_passed.txt")
UNEXPLAINED = "?"
_BFLOAT16_RTOL = 2**-6  # Two units in the last place, as in ONNX's own runner.


@functools.cache
def cases():
    with warnings.catch_warnings():  # Some work out their expected values through an overflow.
        warnings.simplefilter("ignore")
        return sorted(collect_testcases(None), key=lambda case: case.name)


def expanded_cases():
    """These spell a function out in ops that have cases of their own."""
    return [case for case in cases() if "_expanded" in case.name]


def cases_of_ops():
    return [case for case in cases() if "_expanded" not in case.name]


def listed():
    """Each name's outcome and reason."""
    rows = (line.split(" ", 2) for line in LIST.read_text().splitlines())
    return {name: (outcome.removesuffix(":"), reason) for name, outcome, reason in rows}


def attempt(case):
    """Gives "passes", "refused" or "differs", and the details."""
    try:
        model = backend.prepare(case.model, seed=0)
        results = [model.run(arrays(list(inputs))) for inputs, _ in case.data_sets]
    except pliant.Error as error:
        return "refused", error.message
    return compared(case, results)


def surprises(chosen):
    """A line for each case that does not turn out as the list says."""
    known, lines = listed(), []
    for case in chosen:
        outcome, details = attempt(case)
        expected, _ = known.get(case.name, ("passes", ""))
        if outcome != expected:
            lines.append(f"{case.name}: {outcome!r}, not {expected!r}. {details}")
    return "\n".join(lines)


def compared(case, results):
    """`results` has a list of outputs for each set of inputs."""
    try:
        for result, (_, outputs) in zip(results, case.data_sets, strict=True):
            for actual, expected in zip(result, arrays(list(outputs)), strict=True):
                is_coarse = isinstance(expected, np.ndarray) and expected.dtype.name == "bfloat16"
                rtol = max(case.rtol, _BFLOAT16_RTOL) if is_coarse else case.rtol
                assert_same(actual, expected, rtol, case.atol)
    except AssertionError as error:
        return "differs", str(error)
    return "passes", ""


def feeds(case):
    names = [value.name for value in case.model.graph.input]
    return [dict(zip(names, arrays(list(inputs)))) for inputs, _ in case.data_sets]


def arrays(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    if isinstance(value, list):
        return list(map(arrays, value))
    return None if value is None else np.asarray(value)


def main():
    before, lines = listed(), []
    for case in cases():
        outcome, reason = attempt(case)
        if outcome == "differs":
            was, explanation = before.get(case.name, ("", ""))
            reason = explanation if was == outcome else UNEXPLAINED
        if outcome != "passes":
            # The nodes' names say nothing here, and those of expanded functions are very long.
            lines.append(f"{case.name} {outcome}: {reason.partition(' (node')[0]}\n")
    LIST.write_text("".join(lines))
    print(f"{len(cases()) - len(lines)} of {len(cases())} pass")


if __name__ == "__main__":
    main()
