"""What `import onnxruntime` finds in the children of a process that has called `install`."""

import importlib
import importlib.util
import os
import sys

if importlib.util.find_spec("pliant"):
    importlib.import_module("pliant.onnxruntime").install()
else:  # The child is another Python, which has no Pliant and so keeps what it has.
    sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
    del sys.modules["onnxruntime"]
    importlib.import_module("onnxruntime")
