"""Grows a random graph, and with it what ONNX Runtime makes of every tensor in each of a few runs.

Nothing here infers a shape. A dim is the tuple of its sizes in the runs, read off the oracle's
results, and a step that the oracle refuses in any run is taken back.
"""

import contextlib
import itertools
import random

import numpy as np
import onnx
from onnx import helper

from tests import oracle
from tests.property.expected import Close

RUNS = 4


class Rejected(Exception):
    """A recipe does not suit the tensors that it drew."""


def need(condition):
    if not condition:
        raise Rejected


def fixed(size):
    return (size,) * RUNS


def is_fixed(dim):
    return len(set(dim)) == 1


class Graph:
    """Tensors are known by name. `pool` holds those that a recipe may draw, oldest first.

    This class grows float32 graphs. Its subclasses change the elements, the oracle, or both.
    """

    dtype = np.dtype(np.float32)  # Of the tensors that recipes draw and make up.
    unary = "Relu Sigmoid Tanh Neg Abs Erf Gelu Exp Softplus LeakyRelu HardSwish Elu Sin Identity"
    binary = "Add Add Add Sub Mul Mul Min Max"
    squash = "Tanh"  # Keeps what a loop carries from growing.
    widths = (1, 3, 8, 12, 16, 17, 32, 48, 65)
    shares_operands = True
    most_elements = 120_000
    largest_value = 30  # So that one absolute tolerance suits every tensor.

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self._names = (f"t{number}" for number in itertools.count())
        self._symbols = {}
        self.nodes, self.pool = [], []
        self.inputs, self.constants, self.values = {}, {}, {}
        # 7, 15, 17, 25, 33 and 65 are one more than some target's tile, vector or block.
        self.batch = (2, 0, 1, self.one_of(3, 7, 15))
        self.length = (self.one_of(17, 25, 33, 65), 3, 1, self.one_of(0, 2, 9))
        self.side = (self.one_of(6, 9), 4, self.one_of(1, 3, 5), self.one_of(8, 17))

    def fix_extents(self):
        """Small constant sizes, for which LLVM unrolls loops and picks special instructions."""
        self.batch = fixed(self.one_of(1, 1, 2, 3, 4, 8))
        self.length = fixed(self.one_of(1, 2, 4, 5, 8, 16, 32, 64))
        self.side = fixed(self.one_of(2, 3, 4, 8, 8, 16))
        self.widths = (1, 2, 2, 4, 7, 8, 16, 32, 64)

    @contextlib.contextmanager
    def using(self, **settings):
        before = {name: getattr(self, name) for name in settings}
        vars(self).update(settings)
        try:
            yield
        finally:
            vars(self).update(before)

    def one_of(self, *choices):
        return self.random.choice(choices)

    def chance(self, probability):
        return self.random.random() < probability

    def shape(self, x):
        return tuple(zip(*(value.shape for value in self.values[x])))

    def rank(self, x):
        return self.values[x][0].ndim

    def dtype_of(self, x):
        return self.values[x][0].dtype

    def axis(self, x, suits=lambda dim: True):
        axes = [axis for axis, dim in enumerate(self.shape(x)) if suits(dim)]
        need(axes)
        return self.random.choice(axes)

    def draw(self, suits=lambda shape: True):
        """Mostly the newest tensor that suits, which makes chains; else any, which shares it."""
        found = [x for x in self.pool if self.dtype_of(x) == self.dtype and suits(self.shape(x))]
        need(found)
        return found[-1] if self.chance(0.6) else self.random.choice(found)

    def define(self, values):
        name = next(self._names)
        self.values[name] = [np.asarray(value) for value in values]
        return name

    def input_of(self, values):
        name = self.define(values)
        dims = [
            dim[0] if is_fixed(dim) else self._symbols.setdefault(dim, f"d{len(self._symbols)}")
            for dim in self.shape(name)
        ]
        self.inputs[name] = (self.values[name][0].dtype, dims)
        return name

    def input(self, shape, scale=1.0):
        shapes = [tuple(dim[run] for dim in shape) for run in range(RUNS)]
        need(max(map(np.prod, shapes)) <= self.most_elements)
        return self.input_of([self._elements(sizes, scale) for sizes in shapes])

    def constant(self, array):
        name = self.define([array] * RUNS)
        self.constants[name] = self.values[name][0]
        return name

    def integers(self, *values):
        return self.constant(np.array(values, np.int64))

    def scalar(self, value):
        return self.constant(np.array(value, self.dtype))

    def weight(self, sizes, scale=1.0):
        array = self._normal(sizes, scale)
        if self.chance(0.2):  # These fit bfloat16, and so may be stored narrow.
            array = (array.view(np.uint32) & np.uint32(0xFFFF0000)).view(np.float32)
        return self.constant(array)

    def operand(self, shape, scale=1.0):
        """A weight, a tensor that is there already, or a new input."""
        if all(map(is_fixed, shape)) and self.chance(0.7):
            return self.weight([dim[0] for dim in shape], scale)
        if self.shares_operands and self.chance(0.7):
            with contextlib.suppress(Rejected):
                return self.draw(lambda other: other == tuple(shape))
        return self.input(shape, scale)

    def _elements(self, sizes, scale):
        """What an input holds in one run."""
        return self._normal(sizes, scale)

    def _normal(self, sizes, scale):
        return np.asarray(self.numbers.standard_normal(sizes) * scale, np.float32)

    def op(self, op_type, *operands, outputs=1, **attributes):
        names = [next(self._names) for _ in range(outputs)]
        node = helper.make_node(op_type, operands, names, names[0], **attributes)
        feeds = [{x: self.values[x][run] for x in _free_names([node])} for run in range(RUNS)]
        for name, values in zip(names, zip(*self._evaluate(node, feeds))):
            need(all(value.size <= self.most_elements for value in values))
            need(len({value.ndim for value in values}) == 1)
            need(self._can_judge(values))
            self.values[name] = list(values)
        self.nodes.append(node)
        return names[0] if outputs == 1 else names

    def cast(self, x, dtype):
        return self.op("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def _can_judge(self, values):
        """Whether a wrong result could be told from a right one."""
        floats = (value for value in values if value.dtype == np.float32)
        return all((np.abs(value) <= self.largest_value).all() for value in floats)

    def _expect(self, value):
        return Close(value)

    def _evaluate(self, node, feeds):
        """The node's results in each run."""
        inputs = {x: (value.dtype, [None] * value.ndim) for x, value in feeds[0].items()}
        try:
            session = oracle._oracle(oracle.build([node], inputs, node.output), "onnxruntime")
            return [session.run(None, feed) for feed in feeds]
        except Exception as error:  # ONNX Runtime's errors share no other base.
            raise Rejected(error) from None

    def attempt(self, recipe):
        """Gives the tensors that `recipe` made, which join the pool, or none."""
        before = len(self.nodes)
        try:
            made = recipe(self)
        except Rejected:
            del self.nodes[before:]
            return []
        made = [made] if isinstance(made, str) else list(made)
        self.pool += made
        return made

    def subgraph(self, params, build):
        """`build()` gives the results. It sees the outer pool, and leaves it as it was."""
        outer = self.nodes, self.pool
        self.nodes, self.pool = [], list(self.pool)
        try:
            results = [self.op("Identity", x) for x in build()]
            inputs, outputs = map(self._declare, params), map(self._declare, results)
            return helper.make_graph(self.nodes, next(self._names), [*inputs], [*outputs])
        finally:
            self.nodes, self.pool = outer

    def _declare(self, x):
        dtype = helper.np_dtype_to_tensor_dtype(self.dtype_of(x))
        return helper.make_tensor_value_info(x, dtype, [None] * self.rank(x))

    def finish(self):
        """The model, and for each run its inputs and outputs. What nothing reads is an output."""
        read = {x for node in self.nodes for x in _free_names([node])}
        made = [x for x in dict.fromkeys(self.pool) if x not in self.inputs]
        outputs = [x for x in made if x not in read or self.chance(0.1)]
        inputs = {x: spec for x, spec in self.inputs.items() if x in read}
        constants = {x: array for x, array in self.constants.items() if x in read}
        runs = [
            (
                {x: self.values[x][run] for x in inputs},
                {x: self._expect(self.values[x][run]) for x in outputs},
            )
            for run in range(RUNS)
        ]
        return oracle.build(self.nodes, inputs, outputs, constants), runs


def _free_names(nodes, bound=()):
    free, bound = {}, {"", *bound}
    for node in nodes:
        names = list(node.input)
        for body in (a.g for a in node.attribute if a.type == onnx.AttributeProto.GRAPH):
            names += _free_names(body.node, [param.name for param in body.input])
        free.update(dict.fromkeys(name for name in names if name not in bound))
        bound.update(node.output)
    return list(free)
