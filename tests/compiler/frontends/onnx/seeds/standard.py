"""Ops of the default domain."""

_X = "float[2, 3, 8] x"
_IMAGE = "float[2, 3, 4, 4] x"

SEEDS = [
    (_X, "y = Optional(x)"),
    (_X, "y = Optional<type=float[2]>()"),
    (_X, "y = RandomUniform<shape=[2, 3], dtype=1, low=0.0, seed=1.0>()"),
    (_X, "y = RandomNormal<shape=[2, 3], dtype=1, mean=0.0>()"),
    (_X, "y = RandomUniformLike<dtype=1>(x)"),
    (_X, "y = RandomNormalLike<dtype=1>(x)"),
    ("float[2, 3] x", "y = Multinomial<sample_size=2, dtype=6>(x)"),
    (f"{_IMAGE}, float[2, 5] r", "y = MaxRoiPool<pooled_shape=[2, 2]>(x, r)"),
    (_X, "y = SequenceEmpty<dtype=1>()"),
    (f"{_X}, float[4] z", "y = SequenceConstruct(x, z)"),
    ("seq(float[2, n]) s", "y = SequenceLength(s)"),
    ("seq(float[2, n]) s, int64 i", "y = SequenceAt(s, i)"),
    ("seq(float[2, n]) s, int64 i", "y = SequenceErase(s, i)"),
    ("seq(float[2, n]) s", "y = ConcatFromSequence<axis=1, new_axis=0>(s)"),
    (f"{_X}, float[8] a", "y, r = SimplifiedLayerNormalization<axis=-1, stash_type=1>(x, a)"),
    (_X, "y = Affine<alpha=2.0, beta=1.0>(x)"),
    (_X, "y = Scale<scale=2.0>(x)"),
    (_X, "y = ScaledTanh<alpha=2.0, beta=1.0>(x)"),
    (_X, "y = ParametricSoftplus<alpha=2.0, beta=1.0>(x)"),
    (_IMAGE, "y = ImageScaler<scale=2.0, bias=[1.0, 2.0, 3.0]>(x)"),
    (_IMAGE, "y = Crop<border=[1, 0, 1, 2], scale=[2, 2]>(x)"),
    (f"{_X}, int64[2] s, int64[2] e, int64[2] a", "y = DynamicSlice(x, s, e, a)"),
    ("int64[2] s", "y = ConstantFill<input_as_shape=1, extra_shape=[2], dtype=1, value=1.0>(s)"),
    (_X, "y = MemcpyFromHost(x)"),
    (_X, "y = MemcpyToHost(x)"),
]
