"""The bindings of ONNX's ops, a family to a file. Importing this package registers them all.

A binding reads a node's attributes and inputs, and calls `compiler.library` for the maths.
"""

import importlib
import pkgutil

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")
