"""What the recipes of several families share."""

from tests.property.graphs import fixed, is_fixed, need

CHANNELS = (1, 3, 4, 8, 32, 48, 64)


class Recipes(dict):
    """Each recipe, and how often it is drawn. `@recipe(weight)` adds one."""

    def __call__(self, weight):
        def register(function):
            self[function] = weight
            return function

        return register

    def scaled(self, factor):
        return {function: weight * factor for function, weight in self.items()}


def first_input(g):
    width, channels = fixed(g.one_of(*g.widths)), fixed(g.one_of(*CHANNELS))
    return g.input(
        g.one_of(
            (g.batch, width),
            (g.batch, g.length, width),
            (g.batch, g.length, fixed(48)),
            (g.batch, channels, g.side),
            (g.batch, channels, g.side, g.side),
            (g.batch, fixed(g.one_of(32, 64)), g.side, (5, 12, 3, 4)),
            (g.batch, channels, g.side, fixed(7)),
            (fixed(1), channels, fixed(8), fixed(8)),
        )
    )


def ranked(g, low, high=5):
    return g.draw(lambda shape: low <= len(shape) <= high)


def is_never_empty(dim):
    return min(dim) > 0


def broadcastable(g, shape):
    kept = shape[g.random.randint(0, len(shape)) if g.chance(0.5) else 0 :]
    dims = [fixed(1) if g.chance(0.25) else dim for dim in kept]
    if dims and g.chance(0.1):  # Whether this one broadcasts is only known at run time.
        dims[0] = (1, *dims[0][1:])
    return dims


def size_of(g, x, axis):
    """A dim as a tensor of one element, the way that exporters get it."""
    dim = g.shape(x)[axis]
    if is_fixed(dim):
        return g.integers(dim[0])
    return g.op("Gather", g.op("Shape", x), g.integers(axis))


def reshape(g, x, sizes):
    return g.op("Reshape", x, g.op("Concat", *sizes, axis=0), allowzero=1)


def pointwise(g, x):
    if g.chance(0.5):
        return g.op(g.one_of(*g.unary.split()), x)
    operands = [x, g.operand(broadcastable(g, g.shape(x)))]
    g.random.shuffle(operands)
    return g.op(g.one_of(*g.binary.split()), *operands)


def dense(g, x, width=None):
    depth = g.shape(x)[-1]
    right = g.operand((depth, width or fixed(g.one_of(*g.widths))), (1 + max(depth)) ** -0.5)
    return g.op("MatMul", x, right)


def image(g):
    return g.draw(
        lambda shape: len(shape) in (3, 4) and is_fixed(shape[1]) and min(map(min, shape[1:])) > 0
    )


def window_over(g, x):
    """Attributes of a window that fits the padded input in every run."""
    sides, size, stride = g.shape(x)[2:], g.one_of(1, 2, 3, 3, 3, 5), g.one_of(1, 1, 1, 2)
    kernel = [size if g.chance(0.85) else 1 for _ in sides]
    pads = [k // 2 if g.chance(0.85) else 0 for k in kernel * 2]
    for axis, side in enumerate(sides):
        need(min(side) + sum(pads[axis :: len(sides)]) >= kernel[axis])
    return {"kernel_shape": kernel, "pads": pads, "strides": [stride] * len(sides)}
