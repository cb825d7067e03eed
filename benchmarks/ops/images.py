"""Convolutions, pools, and ops that resample an image."""

from __future__ import annotations

from typing import Any

import numpy as np

from benchmarks.ops.case import GRID, Sketch, add, each


def _image(g: Sketch, channels: int = 64, side: int = 56) -> str:
    return g.x("n", channels, f"h{side}", f"w{side}")


def _conv(name: str, channels: int, filters: int, kernel: int, side: int, **options: Any) -> None:
    def conv(g: Sketch, x: str) -> str:
        weights = g.w(filters, channels // options.get("group", 1), kernel, kernel)
        result: str = g.Conv(x, weights, pads=[kernel // 2] * 4, **options)
        return result

    add(f"Conv: {name}", 1, lambda g: conv(g, _image(g, channels, side)))
    if channels == filters:
        add(
            f"Conv: {name}, between convs",
            1,
            lambda g: g.between_convs(lambda x: conv(g, x), channels, side),
        )


_conv("1x1", 64, 64, 1, 56)
_conv("3x3", 64, 64, 3, 28)
_conv("3x3 of stride 2", 32, 64, 3, 56, strides=[2, 2])
_conv("dilated", 32, 32, 3, 32, dilations=[2, 2])
_conv("7x7 of RGB", 3, 32, 7, 112, strides=[2, 2])
_conv("grey to planes", 1, 32, 3, 128)
_conv("to one plane", 32, 1, 3, 128)
_conv("to RGB", 32, 3, 3, 64)
_conv("a blur", 1, 1, 5, 256)
_conv("a blur of RGB", 3, 3, 5, 128, group=3)
_conv("in groups", 128, 128, 3, 28, group=32)
_conv("depthwise 3x3", 96, 96, 3, 56, group=96)
_conv("depthwise 5x5", 96, 96, 5, 28, group=96)
_conv("depthwise 7x7", 96, 96, 7, 28, group=96)
_conv("depthwise of stride 2", 96, 96, 3, 56, group=96, strides=[2, 2])
_conv("depthwise times 2", 64, 128, 3, 56, group=64)
_conv("depthwise times 4", 64, 256, 3, 28, group=64)
add("Conv: 1-D", 100, lambda g: g.Conv(g.x(1, 128, "n"), g.w(128, 128, 5), pads=[2, 2]))
add(
    "Conv: 1-D depthwise",
    100,
    lambda g: g.Conv(g.x(1, 256, "n"), g.w(256, 1, 31), pads=[15, 15], group=256),
)
add("Conv: a filter bank", 16000, lambda g: g.Conv(g.x(1, 1, "n"), g.w(258, 1, 256), strides=[128]))
add(
    "Conv: 3-D",
    1,
    lambda g: g.Conv(g.x("n", 16, 8, "h28", "w28"), g.w(16, 16, 3, 3, 3), pads=[1] * 6),
)
add("Conv: weights as an input", 1, lambda g: g.Conv(_image(g, 32, 28), g.x(32, 32, 3, 3)))
add("ms_FusedConv", 1, lambda g: g.ms_FusedConv(_image(g), g.w(64, 64, 1, 1), activation="Relu"))
add(
    "ConvTranspose",
    1,
    lambda g: g.ConvTranspose(_image(g, 64, 28), g.w(64, 32, 4, 4), strides=[2, 2], pads=[1] * 4),
)
add(
    "ConvTranspose: 1-D",
    100,
    lambda g: g.ConvTranspose(g.x(1, 128, "n"), g.w(128, 64, 16), strides=[8]),
)
add(
    "ConvTranspose: depthwise",
    1,
    lambda g: g.ConvTranspose(_image(g, 64, 28), g.w(64, 1, 4, 4), strides=[2, 2], group=64),
)
add(
    "ms_ConvTransposeWithDynamicPads",
    1,
    lambda g: g.ms_ConvTransposeWithDynamicPads(
        _image(g, 64, 28), g.w(64, 32, 4, 4), [1] * 4, strides=[2, 2]
    ),
)
add(
    "DeformConv",
    1,
    lambda g: g.DeformConv(_image(g, 32, 28), g.w(32, 32, 3, 3), _image(g, 18, 28), pads=[1] * 4),
)
each(
    "CausalConvWithState ms_CausalConvWithState",
    100,
    lambda op, g: op(g.x(1, 768, "n"), g.w(768, 1, 4), outputs=2),
    opset=27,
)
add(
    "ConvInteger",
    1,
    lambda g: g.ConvInteger(g.levels("n", 64, 28, 28)[0], g.w(64, 64, 3, 3, dtype=np.uint8)),
)
each(
    "QLinearConv ms_QLinearConv",
    1,
    lambda op, g: op(
        *g.levels("n", 64, 28, 28), g.w(64, 64, 3, 3, dtype=np.int8), 1e-3, np.int8(0), *GRID
    ),
    tolerance=0.01,
)
add(
    "Col2Im",
    1,
    lambda g: g.Col2Im(g.x("n", 32 * 9, 28 * 28), [28, 28], [3, 3], pads=[1] * 4),
)
add(
    "Col2Im: patches",
    1,
    lambda g: g.Col2Im(g.x("n", 768, 196), [224, 224], [16, 16], strides=[16, 16]),
)
add(
    "Col2Im: overlap-add",
    1,
    lambda g: g.Col2Im(g.x("n", 1024, 100), [1, 26368], [1, 1024], strides=[1, 256]),
)


def _pools(name: str, shape: tuple[int | str, ...], kernel: list[int], stride: int) -> None:
    window = {"kernel_shape": kernel, "strides": [stride] * len(kernel)}
    pads = [(taps - 1) // 2 for taps in kernel] * 2
    each(f"AveragePool MaxPool: {name}", 1, lambda op, g: op(g.x("n", *shape), pads=pads, **window))


_pools("2x2", (64, "h56", "w56"), [2, 2], 2)
_pools("3x3", (64, "h56", "w56"), [3, 3], 1)
_pools("3x3 of stride 2", (64, "h56", "w56"), [3, 3], 2)
_pools("13x13", (64, "h20", "w20"), [13, 13], 1)
_pools("one channel", (1, "h256", "w256"), [9, 9], 1)
_pools("1-D", (64, "t4000"), [4], 4)
_pools("3-D", (16, "d16", "h28", "w28"), [3, 3, 3], 2)
each(
    "AveragePool MaxPool: between convs",
    1,
    lambda op, g: g.between_convs(lambda x: op(x, kernel_shape=[5, 5], pads=[2] * 4)),
)
add(
    "MaxPool: indices",
    1,
    lambda g: g.MaxPool(_image(g), kernel_shape=[2, 2], strides=[2, 2], outputs=2),
)
add("LpPool", 1, lambda g: g.LpPool(_image(g), kernel_shape=[2, 2], strides=[2, 2]))
each("GlobalAveragePool GlobalLpPool GlobalMaxPool", 1, lambda op, g: op(_image(g)), opset=21)
add("GlobalAveragePool: 7x7", 1, lambda g: g.GlobalAveragePool(_image(g, 2048, 7)))
add(
    "MaxUnpool",
    1,
    lambda g: g.MaxUnpool(
        *g.MaxPool(_image(g), kernel_shape=[2, 2], strides=[2, 2], outputs=2),
        kernel_shape=[2, 2],
        strides=[2, 2],
    ),
)
add(
    "ms_NhwcMaxPool",
    1,
    lambda g: g.ms_NhwcMaxPool(g.levels("n", 112, 112, 64)[0], kernel_shape=[3, 3], strides=[2, 2]),
)
add(
    "ms_QLinearAveragePool",
    1,
    lambda g: g.ms_QLinearAveragePool(
        *g.levels("n", 64, 56, 56), *GRID, kernel_shape=[2, 2], strides=[2, 2]
    ),
    tolerance=0.01,
)
add(
    "ms_QLinearGlobalAveragePool",
    1,
    lambda g: g.ms_QLinearGlobalAveragePool(*g.levels("n", 14, 14, 1024), *GRID, channels_last=1),
    tolerance=0.01,
)


def _resizes(mode: str, **options: Any) -> None:
    def resize(g: Sketch, x: str, *scales: float) -> str:
        result: str = g.Resize(x, None, list(scales), mode=mode, **options)
        return result

    name = " ".join(["Resize:", mode, *options])
    add(f"{name}, larger", 1, lambda g: resize(g, _image(g, 32, 40), 1, 1, 2.0, 2.0))
    add(f"{name}, by 1.5", 1, lambda g: resize(g, _image(g, 3, 128), 1, 1, 1.5, 1.5))
    add(f"{name}, smaller", 1, lambda g: resize(g, _image(g, 3, 512), 1, 1, 0.125, 0.125))
    if mode != "cubic":
        add(
            f"{name}, between convs",
            1,
            lambda g: g.between_convs(lambda x: resize(g, x, 1, 1, 2.0, 2.0), 64, 20),
        )
        add(
            f"{name}, RGB bytes",
            1,
            lambda g: resize(
                g, g.x("n", "h480", "w640", 3, dtype=np.uint8, low=0, high=255), 1, 0.5, 0.5, 1
            ),
            tolerance=0.01,
        )


_resizes("nearest")
_resizes("linear")
_resizes("cubic")
_resizes("linear", antialias=1)
add("Upsample", 1, lambda g: g.Upsample(_image(g, 32, 40), [1, 1, 2.0, 2.0]), opset=9)
each(
    "GridSample ms_GridSample",
    1,
    lambda op, g: op(_image(g, 32), g.x("n", "h56", "w56", 2, low=-1, high=1)),
)
add(
    "GridSample: nearest",
    1,
    lambda g: g.GridSample(
        _image(g, 3, 256), g.x("n", "h256", "w256", 2, low=-1, high=1), mode="nearest"
    ),
)
add(
    "AffineGrid",
    1,
    lambda g: g.AffineGrid(x := g.x("n", 2, 3), g.Concat(g.Shape(x, end=1), [3, 224, 224], axis=0)),
)


def _boxes(g: Sketch, *shape: int | str, side: float) -> str:
    corners = g.x(*shape, 2, low=0, high=side * 0.7)
    far = g.Add(corners, g.x(*shape, 2, low=side * 0.1, high=side * 0.25))
    result: str = g.Concat(corners, far, axis=-1)
    return result


add(
    "RoiAlign",
    10,
    lambda g: g.RoiAlign(
        g.x(1, 256, 50, 50),
        _boxes(g, "n", side=50),
        g.indices(1, "n"),
        output_height=7,
        output_width=7,
        sampling_ratio=2,
    ),
    opset=21,
)
add(
    "MaxRoiPool",
    10,
    lambda g: g.MaxRoiPool(
        g.x(1, 256, 50, 50), g.Pad(_boxes(g, "n", side=50), [0, 1, 0, 0]), pooled_shape=[7, 7]
    ),
    opset=21,
)
add(
    "ms_CropAndResize",
    10,
    lambda g: g.ms_CropAndResize(
        g.x(1, 256, 50, 50),
        _boxes(g, "n", side=1),
        g.indices(1, "n", dtype=np.int32),
        np.array([7, 7], np.int32),
    ),
)
add(
    "NonMaxSuppression",
    1000,
    lambda g: g.NonMaxSuppression(
        _boxes(g, 1, "n", side=1), g.x(1, 10, "n", low=0, high=1), [200], [0.5], [0.3]
    ),
)
