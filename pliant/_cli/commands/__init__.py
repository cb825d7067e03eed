"""One module for each command, with `add_arguments(parser)` and `main(args) -> exit status`.

The first line of its docstring is its help. Every start imports all of them, so none may import
onnx, the compiler or an optional package at its top.
"""
