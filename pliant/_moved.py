"""Keeps the released names of modules importable, since users' pickles refer to classes by them.

When you move a class that a user can get hold of, add the module that it was released in here.
"""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

from pliant.kernels.base.process import NO_FORK

# Each released name and its successor. Python imports a module's package first, so those are here.
_MOVED = {
    "pliant._errors": "pliant.kernels.base.errors",
    "pliant._external": "pliant.compiler.external",
    "pliant._tuner": "pliant.compiler.tuning",
    "pliant._tuner.report": "pliant.compiler.tuning.report",
    "pliant._tuner.tune": "pliant._tune",
    "pliant.compiler.frontend": "pliant.compiler.frontends.onnx",
    "pliant.compiler.frontend.source": "pliant.compiler.frontends.onnx.source",
    "pliant.kernels.tuning": "pliant.kernels.schedule.databases",
    "pliant.kernels.tuning.database": "pliant.kernels.schedule.databases.database",
    "pliant.kernels.tuning.functions": "pliant.kernels.schedule.databases.functions",
    "pliant.kernels.tuning.json_database": "pliant.kernels.schedule.databases.json_database",
    "pliant.vm.arguments": "pliant.vm.io.arguments",
    "pliant.vm.profile": "pliant.vm.debug.profile",
}


class _MovedModules:
    """A finder and loader for the import system. An old module gets its successor's classes."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name not in _MOVED:
            return None
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """An ordinary empty module will do."""

    def exec_module(self, module: ModuleType) -> None:
        with NO_FORK:
            successor = importlib.import_module(_MOVED[module.__name__])
        vars(module).update({name: x for name, x in vars(successor).items() if callable(x)})


def install() -> None:
    """As the first finder, so that it wins over any file that an older installation has left."""
    sys.meta_path.insert(0, _MovedModules())
