"""Runs a script or a module with Pliant in place of ONNX Runtime."""

import os
import runpy
import sys

from pliant.onnxruntime._install import install

_USAGE = "usage: python -m pliant.onnxruntime (SCRIPT | -m MODULE) [ARGS]"


def _main(arguments: list[str]) -> None:
    if arguments[:1] in (["-h"], ["--help"]):
        print(_USAGE)
    elif arguments[:1] == ["-m"] and arguments[1:]:
        install()
        sys.argv = arguments[1:]
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    elif not arguments or arguments[0].startswith("-"):
        sys.exit(_USAGE)
    elif not os.path.exists(script := arguments[0]):
        sys.exit(f"there is no file {script!r}\n{_USAGE}")
    else:
        if not sys.flags.safe_path:  # As Python would: the script's folder, and not the current.
            sys.path[0] = os.path.dirname(os.path.realpath(script))
        install()
        sys.argv = arguments
        runpy.run_path(script, run_name="__main__")


if __name__ == "__main__":
    _main(sys.argv[1:])
