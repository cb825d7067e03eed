"""Image classifiers and a detector."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from onnx import TensorProto

from benchmarks.engines import Array
from benchmarks.zoo.graph import Graph, from_graph, tensor
from benchmarks.zoo.sources import Built, Cases, from_torch, pretrained


def images(batch: int, height: int, width: int, seed: int = 0) -> Array:
    """Normalised synthetic NCHW images with the 1/f spectrum of photographs."""
    rng = np.random.default_rng([seed, batch, height, width])
    noise = rng.normal(size=(batch, 1, height, width))
    noise = noise + 0.4 * rng.normal(size=(batch, 3, height, width))
    frequency = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width))
    frequency[0, 0] = np.inf
    pixels = np.fft.irfft2(np.fft.rfft2(noise) / frequency, s=(height, width))
    return np.asarray(np.clip(pixels / pixels.std(), -2.2, 2.2), np.float32)


def image_cases(name: str, *shapes: tuple[int, int, int]) -> Cases:
    """One case per (batch, height, width), fed to the input called `name`."""
    return {f"{n}x{h}x{w}": {name: images(n, h, w)} for n, h, w in shapes}


def resnet50(path: Path) -> Built:
    """The ResNet-50 classifier, at any resolution."""
    reference = from_torch(
        path,
        pretrained("AutoModelForImageClassification", "microsoft/resnet-50"),
        exporter="torchscript",
        example={"pixel_values": images(2, 96, 128)},
        axes={"pixel_values": {0: "batch", 2: "height", 3: "width"}, "logits": {0: "batch"}},
        outputs=["logits"],
    )
    shapes = (1, 224, 224), (4, 224, 224), (1, 197, 331), (1, 480, 640)
    return Built(image_cases("pixel_values", *shapes), reference)


def vit(path: Path) -> Built:
    """The ViT-B/16 classifier."""
    reference = from_torch(
        path,
        pretrained("AutoModelForImageClassification", "google/vit-base-patch16-224"),
        exporter="dynamo",
        example={"pixel_values": images(2, 224, 224)},
        axes={"pixel_values": {0: "batch"}},
        outputs=["logits"],
    )
    return Built(image_cases("pixel_values", *((n, 224, 224) for n in (1, 3, 8))), reference)


def mobilenet(path: Path) -> Built:
    """MobileNetV3-Large from timm's weights, with each batch norm folded as exporters fold it."""
    from safetensors.numpy import load_file

    weights = load_file(hf_hub_download("timm/mobilenetv3_large_100.ra_in1k", "model.safetensors"))
    g = Graph("mobilenet")

    def conv(x: str, name: str, norm: str = "", stride: int = 1) -> str:
        weight, bias = weights[f"{name}.weight"], weights.get(f"{name}.bias", 0)
        if norm:
            scale = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
            weight = weight * scale[:, None, None, None]
            bias = weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * scale
        strides, pads = [stride] * 2, [weight.shape[2] // 2] * 4
        group = len(weight) if name.endswith("dw") else 1
        return g.op(
            "Conv", x, g.const(weight), g.const(bias), group=group, strides=strides, pads=pads
        )

    def block(x: str, name: str, activation: str, stride: int) -> str:
        norms = (f"{name}.bn{number}" for number in (1, 2, 3))
        expands = f"{name}.conv_pwl.weight" in weights
        y = g.op(activation, conv(x, f"{name}.conv_pw", next(norms))) if expands else x
        y = g.op(activation, conv(y, f"{name}.conv_dw", next(norms), stride))
        if f"{name}.se.conv_reduce.weight" in weights:
            squeezed = g.op("Relu", conv(g.op("GlobalAveragePool", y), f"{name}.se.conv_reduce"))
            gate = g.op("HardSigmoid", conv(squeezed, f"{name}.se.conv_expand"), alpha=1 / 6)
            y = g.op("Mul", y, gate)
        return conv(y, f"{name}.conv_pw{'l' * expands}", next(norms))

    x = g.op("HardSwish", conv("pixel_values", "conv_stem", "bn1", stride=2))
    for stage, (count, stride) in enumerate([(1, 1), (2, 2), (3, 2), (4, 2), (2, 1), (3, 2)]):
        for number in range(count):
            activation = "Relu" if stage < 3 else "HardSwish"
            y = block(x, f"blocks.{stage}.{number}", activation, 1 if number else stride)
            x = g.op("Add", x, y) if number or not stage else y
    x = g.op("GlobalAveragePool", g.op("HardSwish", conv(x, "blocks.6.0.conv", "blocks.6.0.bn1")))
    x = g.op("Flatten", g.op("HardSwish", conv(x, "conv_head")))
    classifier = (g.const(weights[f"classifier.{part}"]) for part in ("weight", "bias"))
    g.op("Gemm", x, *classifier, transB=1, out="logits")
    image = tensor("pixel_values", "batch", 3, "height", "width")
    from_graph(path, g.finish([image], [tensor("logits", "batch", 1000)]))
    return Built(image_cases("pixel_values", (1, 224, 224), (4, 224, 224), (1, 480, 640)))


def swin(path: Path) -> Built:
    """The Swin-T classifier."""
    reference = from_torch(
        path,
        pretrained("AutoModelForImageClassification", "microsoft/swin-tiny-patch4-window7-224"),
        exporter="dynamo",
        example={"pixel_values": images(2, 224, 224)},
        axes={"pixel_values": {0: "batch"}},
        outputs=["logits"],
    )
    return Built(image_cases("pixel_values", *((n, 224, 224) for n in (1, 3))), reference)


def ssd(path: Path) -> Built:
    """MobileNetV1-0.75 SSD with random weights. The number of detections depends on the data."""
    classes = 91
    rng = np.random.default_rng(0)
    g = Graph("ssd")
    channels = {"image": 3}

    def conv(
        x: str, width: int, kernel: int, stride: int = 1, group: int = 1, bias: float = 0
    ) -> str:
        shape = (width, channels[x] // group, kernel, kernel)
        weight = g.const(rng.normal(0, np.sqrt(2 / np.prod(shape[1:])), shape))
        biases = g.const(rng.normal(bias, 0.02, width))
        size, strides, pads = [kernel] * 2, [stride] * 2, [kernel // 2] * 4
        return g.op(
            "Conv", x, weight, biases, group=group, kernel_shape=size, strides=strides, pads=pads
        )

    def conv_relu6(x: str, width: int, kernel: int, stride: int = 1, group: int = 1) -> str:
        y = g.op("Clip", conv(x, width, kernel, stride, group), g.const(0), g.const(6))
        channels[y] = width
        return y

    x = conv_relu6("image", 24, 3, 2)
    features = []
    for block, width in enumerate([48, 96, 96, 192, 192, *[384] * 6, 768, 768], start=1):
        x = conv_relu6(x, channels[x], 3, 2 if block in (2, 4, 6, 12) else 1, channels[x])
        x = conv_relu6(x, width, 1)
        if block in (11, 13):
            features.append(x)
    for width in 384, 192, 192, 96:
        x = conv_relu6(conv_relu6(x, width // 2, 1), width, 3, 2)
        features.append(x)

    def head(x: str, per_cell: int, values: int, bias: float) -> str:
        y = g.op("Transpose", conv(x, per_cell * values, 1, bias=bias), perm=[0, 2, 3, 1])
        return g.op("Reshape", y, g.ints(1, -1, values))

    box_heads, class_heads, anchors = [], [], []
    for x, cells, scale in zip(
        features, (19, 10, 5, 3, 2, 1), np.linspace(0.2, 0.95, 6), strict=True
    ):
        ratios = np.sqrt([1, 2, 1 / 2] if cells == 19 else [1, 2, 1 / 2, 3, 1 / 3, 1.2])
        box_heads.append(head(x, len(ratios), 4, bias=0))
        class_heads.append(head(x, len(ratios), classes, bias=-4))
        grid = (np.arange(cells) + 0.5) / cells
        anchors += [(cy, cx, scale / k, scale * k) for cy in grid for cx in grid for k in ratios]
    anchor_centres, anchor_sizes = np.split(np.array(anchors), 2, axis=1)

    shift, log_size = g.multi("Split", [g.op("Concat", *box_heads, axis=1)], ["dyx", "dhw"], axis=2)
    centre = g.op("Add", g.op("Mul", shift, g.const(0.1 * anchor_sizes)), g.const(anchor_centres))
    half = g.op("Mul", g.op("Exp", g.op("Mul", log_size, g.const(0.2))), g.const(anchor_sizes / 2))
    boxes = g.op("Concat", g.op("Sub", centre, half), g.op("Add", centre, half), axis=2)
    scores = g.op("Sigmoid", g.op("Concat", *class_heads, axis=1))
    scores = g.op("Transpose", scores, perm=[0, 2, 1])
    kept = g.op("NonMaxSuppression", boxes, scores, g.ints(100), g.const([0.6]), g.const([0.3]))
    g.op("GatherND", boxes, g.op("Gather", kept, g.ints(0, 2), axis=1), out="boxes")
    g.op("GatherND", scores, kept, out="scores")
    g.op("Gather", kept, g.const(1, np.int64), axis=1, out="labels")
    outputs = [
        tensor("boxes", "detections", 4),
        tensor("scores", "detections"),
        tensor("labels", "detections", dtype=TensorProto.INT64),
    ]
    from_graph(path, g.finish([tensor("image", 1, 3, 300, 300)], outputs))
    contrasts = {"blank": 0.0, "sparse": 0.7, "typical": 1.0, "crowded": 1.4}
    return Built(
        {
            name: {"image": contrast * images(1, 300, 300, seed)}
            for seed, (name, contrast) in enumerate(contrasts.items())
        }
    )
