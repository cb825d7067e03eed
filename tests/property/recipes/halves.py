"""What float16 adds to the other floats: values that it cannot hold, and casts that round."""

import math

import numpy as np

from tests.property.recipes import control, floats, layout
from tests.property.recipes.common import Recipes, broadcastable, is_never_empty

recipe = Recipes()
# These scale with what they draw, and so does their error.
_HOMOGENEOUS = layout.recipe | control.recipe | {floats.matmul: 4, floats.conv: 4, floats.pool: 3}


def _rows(g):
    return g.draw(lambda shape: shape and is_never_empty(shape[-1]))


def _times(g, x, *factors):
    for factor in factors:
        x = g.op("Mul", x, g.scalar(factor))
    return x


@recipe(20)
def out_of_range(g):
    """Scales a tensor until it would overflow, takes it through a step or two, and scales back."""
    x = g.draw()
    with g.using(
        pool=[],
        largest_value=math.inf,
        unary="Relu Neg Abs Identity",
        binary="Add Sub Min Max",
        squash="Identity",
        shares_operands=False,
    ):
        g.pool.append(_times(g, x, 512, 512))
        for _ in range(g.one_of(1, 2, 4)):
            g.attempt(*g.random.choices([*_HOMOGENEOUS], _HOMOGENEOUS.values()))
        smaller = _times(g, g.pool[-1], 1 / 512)
    return _times(g, smaller, 1 / 512)


@recipe(5)
def rms_norm(g):
    """As exporters write it. The squares overflow."""
    x = _rows(g)
    with g.using(largest_value=math.inf):
        x = _times(g, x, 300)
        squares = g.op("Pow", x, g.scalar(2)) if g.chance(0.5) else g.op("Mul", x, x)
        mean = g.op("ReduceMean", squares, g.integers(-1))
        root = g.op("Sqrt", g.op("Add", mean, g.scalar(0.1 * 300**2)))
    return g.op("Div", x, root)


@recipe(5)
def masks_add_up(g):
    """Two masks of the lowest float16 overflow. Where a whole row has both, that would give NaN."""
    x = _rows(g)
    lowest = np.finfo(np.float16).min

    def mask():
        shapes = zip(*(broadcastable(g, g.shape(x)) or g.shape(x)))
        return g.input_of([np.where(g.numbers.random(s) < 0.6, lowest, 0.0) for s in shapes])

    with g.using(largest_value=math.inf):
        both = g.op("Add", mask(), mask())
        # Scores that were added to so large a number would keep only a few bits.
        relative = g.op("Sub", both, g.op("ReduceMax", both, g.integers(-1)))
        masked = g.op("Add", x, relative)
    return g.op("Softmax", masked)


@recipe(8)
def rounding(g):
    """Casts a product of inputs, whose bits are certain, so that it can only round one way."""
    x = g.draw()
    dims, source = broadcastable(g, g.shape(x)), g.one_of(np.float32, np.float16)
    with g.using(dtype=np.dtype(source)):
        product = g.op("Mul", g.input(dims), g.input(dims))
    wide = g.cast(product, np.float32) if g.chance(0.5) else product
    rounded = g.cast(wide, np.float16)
    if source is np.float16:  # What was rounded away, made large enough to see.
        rounded = _times(g, g.op("Sub", rounded, product), 1024)
    return g.op("Add", x, rounded)


@recipe(3)
def through_float32(g):
    """A cast to float32 sees the value that would have overflowed."""
    x = g.draw()
    with g.using(largest_value=math.inf):
        large = g.cast(_times(g, x, 512, 512), np.float32)
    return g.op("Where", g.op("IsInf", large), g.scalar(7), x)
