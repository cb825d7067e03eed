"""Give an op that Pliant does not know a shape rule and an implementation.

python examples/custom_op.py
"""

import tempfile
from pathlib import Path

import numpy as np
import onnx.parser

import pliant

MODEL = """
<ir_version: 10, opset_import: ["": 21, "signal": 1]>
despike (float[channels, time] x) => (float[channels, ?] y) {
    smooth = signal.MovingMedian<width = 3>(x)
    y = Relu(smooth)
}
"""


def median_shape(x, *, width):
    """Called once, while compiling. `channels` and `time` are symbols."""
    channels, time = x.shape
    return x.dtype, (channels, time - width + 1)


def moving_median(x, width, out):
    """Called in each run, with the inputs, the attributes that were asked for, and the outputs."""
    windows = np.lib.stride_tricks.sliding_window_view(x, int(width), axis=1)
    np.median(windows, axis=-1, out=out)


def main() -> None:
    median = pliant.External("MovingMedian", median_shape, attributes=["width"], pure=True)
    exe = pliant.compile(onnx.parser.parse_model(MODEL), externals=[median])
    for row in exe.packed_functions:
        print(row.index, row.kind, row.name)

    with tempfile.TemporaryDirectory() as folder:
        exe.save(path := Path(folder) / "despike.plx")  # The file holds only the function's name.
        vm = pliant.VirtualMachine(pliant.load(path), externals={"MovingMedian": moving_median})
        result = vm.run({"x": np.array([[1, 90, 2, 3, -70, 4]], np.float32)})["y"]
    print(result)
    assert result.tolist() == [[2, 3, 2, 3]]


if __name__ == "__main__":
    main()
