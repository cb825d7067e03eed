"""The table of operator definitions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

Definition = TypeVar("Definition", bound=Callable[..., Any])


@dataclass(frozen=True)
class Operator:
    since: int
    define: Callable[..., Any]


OPERATORS: dict[tuple[str, str], list[Operator]] = {}
# The opsets that the definitions follow. An op that a later one changes is refused.
NEWEST_OPSETS = {"": 29, "ai.onnx.ml": 5, "com.microsoft": 1}


def op(name: str, since: int = 1, domain: str = "") -> Callable[[Definition], Definition]:
    """Register `define(g, *inputs, **attributes)`, from opset `since` until a later definition.

    It returns the node's output, or a sequence of them that may be longer than the node needs.
    - An omitted input is None. Those omitted at the end take the parameter's default.
    - Attributes are keyword-only parameters: ints, floats, strs, numpy arrays or lists of them.
      One that has no parameter is refused, unless a `**` parameter takes it. One with the name of
      a positional parameter arrives there as a constant, which serves ops whose attributes became
      inputs in a later opset.
    - A keyword-only `opset` receives the model's version of the domain, and `outputs` one bool for
      each of the node's outputs: whether it is named. An attribute that the op's schema lists under
      one of these names comes first.
    The importer has already checked arity and element types against the op's schema.
    """

    def register(define: Definition) -> Definition:
        versions = OPERATORS.setdefault((domain, name), [])
        assert all(version.since != since for version in versions), f"{name} is defined twice"
        versions.append(Operator(since, define))
        return define

    return register


def find(domain: str, name: str, opset: int) -> Operator | None:
    versions = [v for v in OPERATORS.get((domain, name), []) if v.since <= opset]
    return max(versions, key=lambda version: version.since, default=None)
