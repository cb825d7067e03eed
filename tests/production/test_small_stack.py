"""A model runs on a thread with as little stack as musl gives."""

import subprocess
import sys

SCRIPT = """
import threading
import numpy as np, pliant, pliant.ir

b = pliant.ir.Builder()
y = b.input("x", np.float32, ["n", 2048])
for _ in range(12):
    y = b.op("LayerNormalization", b.op("Softmax", y), np.full(2048, 2, np.float32))
b.output("y", y)
vm = pliant.VirtualMachine(pliant.compile(b), 1)
threading.stack_size(128 << 10)
threading.Thread(target=lambda: print(vm.run({"x": np.ones((2, 2048), "f4")})["y"].shape)).start()
"""


def test_a_long_chain_of_rows_fits_a_small_stack():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert (done.returncode, done.stdout.strip()) == (0, "(2, 2048)"), done.stderr
