"""Makes `import onnxruntime` give this package, and finds the real one for its tools."""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
import warnings
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

from pliant.kernels.base.process import NO_FORK

_NAME, _OURS = "onnxruntime", "pliant.onnxruntime"
_NATIVE = "onnxruntime_pybind11_state"
_HERE = os.path.dirname(os.path.abspath(__file__))
# It has a module for children to import, and the record that `importlib.metadata` reads.
_PATH = os.path.join(_HERE, "_path")
_native: ModuleType | None = None  # A process can load the real extension only once.


def install() -> None:
    """From here on, `import onnxruntime` gives this package, in child processes too."""
    global _native
    ours = sys.modules[_OURS]
    if (present := sys.modules.get(_NAME)) is ours:
        return
    if hasattr(present, "InferenceSession"):
        warnings.warn(
            "onnxruntime is imported already, and the modules that imported it will go on using"
            " it; call install() before importing them",
            stacklevel=2,
        )
        _native = sys.modules.get(f"{_NAME}.capi.{_NATIVE}")
    for name in [name for name in sys.modules if name.startswith(f"{_NAME}.")]:
        del sys.modules[name]
    sys.modules[_NAME] = ours
    sys.meta_path.insert(0, _Submodules())
    if _PATH not in sys.path:
        sys.path.insert(0, _PATH)
    if _PATH not in (inherited := os.environ.get("PYTHONPATH", "")).split(os.pathsep):
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, (_PATH, inherited)))


def real_folder() -> str | None:
    """Where ONNX Runtime itself is installed, if it is."""
    spec = PathFinder.find_spec(_NAME, [entry for entry in sys.path if entry != _PATH])
    return os.path.dirname(spec.origin) if spec and spec.origin else None


def real_extension() -> ModuleType | None:
    """ONNX Runtime's native module, in which its quantizers round their weights."""
    global _native
    _native = _native or sys.modules.get(f"{_NAME}.capi.{_NATIVE}")
    if _native and _native.__name__.startswith(_OURS):
        _native = None
    if not _native and (folder := real_folder()):
        spec = PathFinder.find_spec(f"_{_NAME}.{_NATIVE}", [os.path.join(folder, "capi")])
        if spec and spec.loader:
            _native = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(_native)
    return _native


class _Submodules:
    """A finder and loader. A submodule is ours if we have one, and otherwise the real one's."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        top, *parts = name.split(".")
        if top != _NAME or not parts:
            return None
        stem = os.path.join(_HERE, *parts)
        if os.path.exists(f"{stem}.py") or os.path.exists(os.path.join(stem, "__init__.py")):
            return ModuleSpec(name, self)  # type: ignore[arg-type]
        folder = real_folder()
        return PathFinder.find_spec(name, [os.path.join(folder, *parts[:-1])]) if folder else None

    def create_module(self, spec: ModuleSpec) -> None:
        """An empty module will do, since `exec_module` replaces it."""

    def exec_module(self, module: ModuleType) -> None:
        with NO_FORK:
            sys.modules[module.__name__] = importlib.import_module(f"pliant.{module.__name__}")
