"""Each rule of the verifier, broken by one edit to a module that keeps them all."""

import re

import pytest

from pliant.compiler.ir.parser import parse_module
from pliant.compiler.ir.verifier import InvalidModuleError, verify
from tests.compiler.ir.round_trip import round_trip

GRAPH = """
fn main(x: float32[n]):
  a: float32[n] = [i] -> exp(x[i])
  b: float32[n] = call same(a, n)
  c: float32[n], end = loop(b, 0) as (h: float32[n], t) while t < 3:
    yield h, t + 1
  d: float32[m], m = if n >= 2:
    yield c, n
  else:
    yield x, n
  return d

fn same(v: float32[k], k):
  return v
"""
LOWERED = """
level lowered

fn main(x: float32[n, 4]):
  row: float32[4] in x = view(x)
  there: float32[n, 4] on device = device_copy(x)
  part: float32[n, 4] in y = launch negate(x, n)
  y: float32[n, 4] = placed_concat(part)
  return y

kernel negate(in0: float32[s0, 4], s0) -> (out0: float32[s0, 4]):
  for i, j in grid(s0, 4):
    out0[i, j] = neg(in0[i, j])
"""
MANIFEST = """
level destination_passing

fn main(x: float32[n]):
  shape_func(n):
    yield 4*n
  storage: uint8[4*n] = alloc_storage()
  a: float32[n] = alloc_tensor(storage)
  invoke_op negate(x, n, results=[a])
  out: uint8[4*n] = alloc_output(0, dims=[n])
  y: float32[n] = alloc_tensor(out)
  invoke_op negate(a, n, results=[y])
  kill(storage)
  far: uint8[4*n] on device = alloc_storage()
  there: float32[n] on device = alloc_tensor(far)
  device_copy(x, there)
  kill(far)
  if n:
    pass
  else:
    pass
  return y

procedure negate(in0: float32[s0], s0) -> (out0: float32[s0]):
  for i in range(s0):
    out0[i] = neg(in0[i])
"""
FIRST, STORE, LOOP = "  a: float32[n] =", "out0[i, j] = neg(in0[i, j])", "  for i, j in"


def broken(text, *edits):
    """Each edit is a pair of texts. The first occurrence of the one becomes the other."""
    for old, new in edits:
        assert old in text
        text = text.replace(old, new, 1)
    return text


def before(old, line):
    return old, f"  {line}\n{old}"


RULES = {
    "a value before its definition": (
        broken(GRAPH, ("exp(x[i])", "exp(b[i])")),
        "b is used before it is defined, by the Compute of a",
    ),
    "a size before its definition": (
        broken(GRAPH, ("same(a, n)", "same(a, m)")),
        "m is used before it is defined",
    ),
    "a result that nothing defines": (
        broken(GRAPH, ("  return d", "  var z: float32[n]\n  return z")),
        "z is used before it is defined, by a block's results",
    ),
    "a root that nothing defines": (
        broken(LOWERED, before("  there", "var z: float32[9]"), ("on device", "in z on device")),
        "z is used before it is defined, by a layout",
    ),
    "a node of another level": ("level fused" + GRAPH, "the Compute of a has no place at FUSED"),
    "a body of another type": (
        broken(GRAPH, ("exp(x[i])", "int32(x[i])")),
        "its body has another type than its output",
    ),
    "a foreign axis": (
        broken(GRAPH, before(FIRST, "var j < n"), ("x[i]", "x[j]")),
        "its body uses an axis that is not its own",
    ),
    "an unknown function": (broken(GRAPH, ("call same", "call other")), "no function 'other'"),
    "a call's types": (
        broken(GRAPH, ("v: float32[k]", "v: int32[k]")),
        "the Call of b: types differ across its border",
    ),
    "a loop's types": (
        broken(GRAPH, ("yield h, t + 1", "yield h, h, t + 1")),
        "the Loop of c: types differ across its border",
    ),
    "a loop's devices": (
        broken(GRAPH, ("h: float32[n]", "h: float32[n] on device")),
        "devices differ across its border",
    ),
    "a branch's sizes": (
        broken(GRAPH, ("yield x, n", "yield x")),
        "the Branch of d: sizes differ across its border",
    ),
    "a view elsewhere": (
        broken(LOWERED, (" in x =", " =")),
        "its output does not lie in the storage of its source",
    ),
    "a part elsewhere": (broken(LOWERED, (" in y =", " =")), "a part does not lie in its result"),
    "a copy to the same device": (
        broken(LOWERED, (" on device", "")),
        "it must give the same tensor on the other device",
    ),
    "a copy into another type": (
        broken(MANIFEST, ("there: float32", "there: int32")),
        "it must give the same tensor on the other device",
    ),
    "a kernel that is not scheduled": (
        broken(LOWERED, ("lowered", "scheduled")),
        "its kernel is not one of SCHEDULED",
    ),
    "a launch with no arguments": (
        broken(LOWERED, ("negate(x, n)", "negate()")),
        "it has 0 arguments, but its kernel takes 1",
    ),
    "a launch with no sizes": (
        broken(LOWERED, ("negate(x, n)", "negate(x)")),
        "it has 0 sizes, but its kernel takes 1",
    ),
    "too many results": (
        broken(MANIFEST, ("results=[y]", "results=[y, a]")),
        "it has 2 results, but its kernel takes 1",
    ),
    "other strides than the kernel's": (
        broken(LOWERED, (" in y", " strides[8, 1] in y")),
        "part: float32[n, 4] does not fit out0",
    ),
    "an argument on the other device": (
        broken(LOWERED, ("negate(x, n)", "negate(there, n)")),
        "there lies on another device than the kernel runs on",
    ),
    "no scratch": (
        broken(MANIFEST, before("  for i", "var t: float32[4] in scratch"), ("in0[i]", "t[0]")),
        "it must have scratch just if its kernel takes some",
    ),
    "stages and a body": (
        broken(LOWERED, before(LOOP, "out0[0, 0] = 0.0")),
        "its kernel has both stages and a body",
    ),
    "a buffer that is no parameter": (
        broken(LOWERED, before(LOOP, "var z: float32[9, 4]"), ("in0[i, j]", "z[i, j]")),
        "its kernel uses z, which is not among its parameters",
    ),
    "a write to an input": (
        broken(LOWERED, (STORE, "in0[i, j] = 0.0")),
        "its kernel writes to the input in0",
    ),
    "a procedure's write to an input": (
        broken(MANIFEST, ("out0[i] =", "in0[i] =")),
        "its kernel writes to the input in0",
    ),
    "a store of another type": (
        broken(LOWERED, (STORE, "out0[i, j] = int32(1)")),
        "its kernel stores int32 in out0, which is float32",
    ),
    "an unbound size in a kernel": (
        broken(LOWERED, before(LOOP, "var s1"), ("in0[i, j]", "in0[s1, j]")),
        "its kernel uses s1 where nothing defines it",
    ),
    "an unbound axis in a procedure": (
        broken(MANIFEST, before("  for i", "var k < 2"), ("in0[i]", "in0[k]")),
        "its kernel uses k where nothing defines it",
    ),
    "a use after a kill": (
        broken(MANIFEST, ("  kill(storage)\n", ""), before("  out:", "kill(storage)")),
        "a is used after its storage is killed or handed on",
    ),
    "a use after a branch has taken it": (
        broken(
            MANIFEST,
            ("if n:\n    pass", "if n taking out:\n    kill(out)"),
            ("else:\n    pass", "else taking out:\n    kill(out)"),
            before("  return y", "invoke_op negate(y, n, results=[y])"),
        ),
        "y is used after its storage is killed or handed on",
    ),
    "a leak": (broken(MANIFEST, ("  kill(storage)\n", "")), "storage is never killed"),
    "a kill of an input": (
        broken(MANIFEST, before("  return y", "kill(x)")),
        "x is killed or handed on by a block that does not own it",
    ),
    "an input as a result": (
        broken(MANIFEST, ("return y", "return y, x")),
        "x is killed or handed on by a block that does not own it",
    ),
    "a write from an inner block": (
        broken(MANIFEST, ("    pass", "    invoke_op negate(x, n, results=[y])")),
        "y is written by a block that does not own it",
    ),
    "a size that nothing computed": (
        broken(MANIFEST, ("yield 4*n", "pass")),
        "no shape function has computed 4*n",
    ),
    "a result size that nothing computed": (
        broken(MANIFEST, ("return y", "return y, n + 1")),
        "no shape function has computed n + 1",
    ),
}


@pytest.mark.parametrize("text", [GRAPH, LOWERED, MANIFEST], ids=["graph", "lowered", "manifest"])
def test_the_modules_are_valid_before_the_edits(text):
    verify(parse_module(text))


@pytest.mark.parametrize(("text", "message"), RULES.values(), ids=RULES)
def test_a_broken_rule(text, message):
    # A module is dumped before it is verified, so a broken one must print too.
    module = round_trip(parse_module(text))
    with pytest.raises(InvalidModuleError, match=re.escape(message)):
        verify(module)


def test_two_definitions():
    """The parser itself refuses one spelling twice, but `n~2` is the symbol `n` too."""
    with pytest.raises(InvalidModuleError, match="n is defined twice, by the Loop of c"):
        verify(parse_module(broken(GRAPH, ("], end =", "], n~2 ="))))
