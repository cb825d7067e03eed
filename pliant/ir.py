"""Builds a graph without ONNX files, with functions and recursion. `pliant.compile` takes it.

from pliant import ir

b = ir.Builder()
x = b.input("x", "float32", ["batch", 3])
b.output("y", b.op("Softmax", b.op("Mul", x, 2.0), axis=1))
exe = pliant.compile(b)
"""

from __future__ import annotations

import itertools
import numbers
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from pliant.compiler.frontends.onnx import schemas, source
from pliant.kernels.base.dtypes import BY_NAME, F32, STRING, Array, DType, dtype_name
from pliant.kernels.base.errors import ModelError
from pliant.vm.externals import accepts

__all__ = ["Builder", "Tensor"]

_Dims: TypeAlias = Sequence[int | str | None]
_Type: TypeAlias = tuple[DTypeLike, _Dims]
_FUNCTIONS = "pliant.ir"  # The domain of calls.


@dataclass(eq=False)
class _Frame:
    """The nodes of the main graph, a function or a branch. It may read the frames `around` it."""

    around: tuple[_Frame, ...]
    nodes: list[source.Node] = field(default_factory=list)


@dataclass(frozen=True)
class Tensor:
    """Stands for a value. `name` is what hooks and `keep` know it by."""

    name: str
    _frame: _Frame = field(repr=False)


class Builder:
    """Records a graph. Types and shapes are checked when it is compiled.

    Wherever a `Tensor` is taken, so is an array or a number. Python's floats become float32, and
    its ints int64. A shape lists ints, names (dims of one name are equal) and None (any size).
    """

    def __init__(self, opset: int = 23) -> None:
        """`opset` is the version of ONNX whose ops `op` means."""
        if not isinstance(opset, int | np.integer):
            raise ModelError(f"`opset` must be a whole number, not {opset!r}")
        self._opset = int(opset)
        self._shared = _Frame(())  # Of the constants.
        self._frame = self._main = _Frame((self._shared,))
        self._inputs: dict[str, source.Declared] = {}
        self._outputs: list[str] = []
        self._constants: dict[str, Array] = {}
        self._functions: dict[tuple[str, str], source.LocalFunction] = {}
        self._function_names = {"main"}
        self._numbers = itertools.count()

    def input(self, name: str, dtype: DTypeLike, shape: _Dims) -> Tensor:
        self._check_port(name)
        self._inputs[name] = _declared(dtype, shape)
        return Tensor(name, self._main)

    def output(self, name: str, value: Tensor | ArrayLike) -> None:
        self._check_port(name)
        if value is None:
            raise ModelError(f"output {name!r} is None", "give a tensor")
        self._main.nodes.append(
            source.Node(name, "Identity", "", self._names([value]), (name,), {})
        )
        self._outputs.append(name)

    def constant(self, value: ArrayLike, dtype: DTypeLike | None = None) -> Tensor:
        """A copy of `value`, which any function may use."""
        try:
            data = np.array(value, None if dtype is None else _dtype(dtype))
        except (TypeError, ValueError, OverflowError) as error:
            raise ModelError(f"cannot make a constant: {error}") from None
        if data.dtype.kind == "O" and not all(isinstance(item, str) for item in data.flat):
            raise ModelError(f"expected a tensor, an array or a number, not {value!r}")
        is_python_float = dtype is None and data.dtype.kind == "f" and not hasattr(value, "dtype")
        name = self._name("constant")
        self._constants[name] = data.astype(
            F32 if is_python_float else _dtype(data.dtype), copy=False
        )
        return Tensor(name, self._shared)

    def op(
        self,
        op_type: str,
        /,
        *inputs: Tensor | ArrayLike | None,
        outputs: int = 1,
        **attributes: Any,
    ) -> Any:
        """Apply an ONNX op, such as "Conv" or "com.microsoft.Gelu". None omits an input.

        Gives a `Tensor`, or a tuple of them if `outputs` is not 1.
        """
        if not isinstance(op_type, str):
            raise ModelError(f"an op's type is a string such as 'Relu', not {op_type!r}")
        if not isinstance(outputs, int | np.integer):
            raise ModelError(f"`outputs` is how many results {op_type} gives, not {outputs!r}")
        domain, _, name = op_type.rpartition(".")
        schema = schemas.find(domain, name, 1 if domain else self._opset)
        types = schema.attribute_types if schema else {}
        given = {key: _attribute(value, types.get(key, "")) for key, value in attributes.items()}
        return self._node(name, domain, inputs, outputs, given, is_tuple=outputs != 1)

    def if_(
        self, condition: Tensor | ArrayLike, then: Callable[[], Any], otherwise: Callable[[], Any]
    ) -> Any:
        """Run one of two branches. Each is a callable that gives a tensor, or a tuple of them."""
        (first, is_tuple), (second, _) = (
            self._body(_Frame((*self._frame.around, self._frame)), build, ())
            for build in (then, otherwise)
        )
        if len(first.outputs) != len(second.outputs):
            counts = len(first.outputs), len(second.outputs)
            raise ModelError("one branch gives {} values and the other {}".format(*counts))
        branches = {"then_branch": first, "else_branch": second}
        return self._node("If", "", [condition], len(first.outputs), branches, is_tuple)

    def function(
        self, parameters: Sequence[_Type], results: Sequence[_Type]
    ) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
        """Decorates a Python function of tensors. Each type is a `(dtype, shape)` pair.

        It is compiled once, and may call itself and others. Of the values outside, it may use only
        constants. A call gives a tuple if there is not exactly one result.
        """
        taken, given = _signature(parameters), _signature(results)

        def decorate(build: Callable[..., Any]) -> Callable[..., Any]:
            name = getattr(build, "__name__", "function")
            name = self._name(name) if name in self._function_names else name
            self._function_names.add(name)
            started = False

            def call(*arguments: Tensor | ArrayLike) -> Any:
                nonlocal started
                if not started:  # Only now can the body refer to this function by its Python name.
                    started = True
                    body, _ = self._body(_Frame((self._shared,)), build, taken)
                    self._functions[_FUNCTIONS, name] = source.LocalFunction(
                        body, {}, {}, tuple(given)
                    )
                return self._node(name, _FUNCTIONS, arguments, len(given), {}, len(given) != 1)

            return call

        return decorate

    def _body(
        self, frame: _Frame, build: Callable[..., Any], types: Sequence[source.Declared]
    ) -> tuple[source.Body, bool]:
        """Also tells whether `build` gave a tuple."""
        if not (callable(build) and accepts(build, len(types))):
            count = f"{len(types)} argument{'s' * (len(types) != 1)}"
            raise ModelError(f"expected a Python function of {count}, not {build!r}")
        declared = {self._name("parameter"): each for each in types}
        outer, self._frame = self._frame, frame
        try:
            result = build(*(Tensor(name, frame) for name in declared))
            outputs = self._names(result if isinstance(result, tuple) else [result])
        finally:
            self._frame = outer
        if "" in outputs:
            raise ModelError("a branch or a function gave None", "return a tensor or a tuple")
        body = source.Body(tuple(declared), outputs, tuple(frame.nodes), declared=declared)
        return body, isinstance(result, tuple)

    def _node(
        self,
        op_type: str,
        domain: str,
        inputs: Sequence[Any],
        count: int,
        attributes: dict[str, Any],
        is_tuple: bool,
    ) -> Any:
        name = self._name(op_type)
        outputs = tuple(f"{name}.{index}" for index in range(count))
        node = source.Node(name, op_type, domain, self._names(inputs), outputs, attributes)
        self._frame.nodes.append(node)
        results = tuple(Tensor(output, self._frame) for output in outputs)
        return results if is_tuple else results[0]

    def _names(self, values: Sequence[Any]) -> tuple[str, ...]:
        return tuple("" if value is None else self._visible(value).name for value in values)

    def _visible(self, value: Any) -> Tensor:
        if not isinstance(value, Tensor):
            return self.constant(value)
        if value._frame not in (self._frame, *self._frame.around):
            raise ModelError(
                f"{value.name!r} belongs to another function, branch or builder",
                "pass it as an argument, or give it as a result",
            )
        return value

    def _name(self, stem: str) -> str:
        return f"{stem}#{next(self._numbers)}"

    def _check_port(self, name: str) -> None:
        if self._frame is not self._main:
            raise ModelError(f"{name!r} cannot be an input or output inside a function or branch")
        if not isinstance(name, str) or not name or "#" in name:
            raise ModelError(f"an input or output cannot be named {name!r}")
        if name in self._inputs or name in self._outputs:
            raise ModelError(f"there is already an input or output named {name!r}")

    def _finish(self) -> source.Model:
        names = tuple(self._inputs), tuple(self._outputs)
        main = source.Body(*names, tuple(self._main.nodes), self._constants, self._inputs)
        return source.Model(main, self._functions, {"": self._opset})


def _dtype(dtype: Any) -> DType:
    try:
        if dtype is None:  # To numpy it means float64.
            raise TypeError
        known = BY_NAME[dtype] if isinstance(dtype, str) and dtype in BY_NAME else np.dtype(dtype)
        return STRING if known.kind == "U" else BY_NAME[dtype_name(known)]
    except (KeyError, SyntaxError, TypeError, ValueError):
        raise ModelError(f"{dtype!r} is not an element type that a model can have") from None


def _signature(types: Sequence[_Type]) -> list[source.Declared]:
    if not isinstance(types, Sequence) or not all(
        isinstance(pair, tuple | list) and len(pair) == 2 for pair in types
    ):
        raise ModelError(f"expected a list of (dtype, shape) pairs, not {types!r}")
    return [_declared(*pair) for pair in types]


def _declared(dtype: DTypeLike, shape: _Dims) -> source.Declared:
    if isinstance(shape, str) or not isinstance(shape, Iterable):
        raise ModelError(f"{shape!r} is not a shape", "use a list of sizes, names and None")
    dims = tuple(int(dim) if isinstance(dim, numbers.Integral) else dim for dim in shape)
    if not all(dim >= 0 if isinstance(dim, int) else isinstance(dim, str | None) for dim in dims):
        raise ModelError(f"{shape!r} is not a shape", "use sizes, names and None")
    return source.Declared(_dtype(dtype), dims)


def _attribute(value: Any, kind: str) -> Any:
    """As the file reader would give it."""
    if isinstance(value, np.ndarray) and kind in ("INT", "INTS", "FLOAT", "FLOATS"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_attribute(item, kind.removesuffix("S")) for item in value]
    if isinstance(value, numbers.Real):
        return (
            int(value) if isinstance(value, numbers.Integral) and kind != "FLOAT" else float(value)
        )
    return value
