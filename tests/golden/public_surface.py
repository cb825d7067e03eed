"""Lists the names, signatures and command-line flags that users' programs can depend on."""

import dataclasses
import enum
import importlib
import inspect

import pliant
from pliant._cli import _parser
from tests.golden.release_models import DENSE, ramp

_MODULES = ("pliant", "pliant.backend", "pliant.ir", "pliant.tuning")
# Pliant makes these for the user, from objects that are private.
_NOT_CONSTRUCTED = ("Executable", "Loop", "Schedule", "Tensor")


def names():
    """Each public name, with its parameters if it has any, or its value if it is an enum's."""
    found = {}
    for module in map(importlib.import_module, _MODULES):
        for name in module.__all__:
            item, path = getattr(module, name), f"{module.__name__}.{name}"
            is_made = name not in _NOT_CONSTRUCTED and not isinstance(item, enum.EnumType)
            found[path] = _parameters(item) if is_made else None
            if inspect.isclass(item):
                found |= _members(path, item)
    for kind in _types_of_results():
        found |= _members(kind.__name__, kind)
    return found


def flags():
    """For each command, what each of its arguments takes."""
    (commands,) = (action.choices for action in _parser()._actions if action.choices)
    return {
        f"{command} {spelling}": [action.nargs, action.required, sorted(action.choices or ())]
        for command, parser in {"pliant": _parser(), **commands}.items()
        for action in parser._actions
        for spelling in action.option_strings or [action.dest]
    }


def _types_of_results():
    """Users read these, but get them from a call rather than by name."""
    exe, feed, calls = pliant.compile(DENSE), {"x": ramp(2, 8)}, []
    vm, session = pliant.VirtualMachine(exe, 1), pliant.InferenceSession(exe)
    vm.run(feed, hook=calls.append)
    profile, function = vm.profile(feed), exe.packed_functions[0]
    results = exe.inputs[0], function, function.arguments[0], calls[0]
    results += profile, profile.calls[0], profile.events[0]
    return map(type, (*results, session.get_inputs()[0], session.get_modelmeta()))


def _members(path, kind):
    if issubclass(kind, enum.Enum):
        return {f"{path}.{member.name}": member.value for member in kind}
    own = {name for base in kind.__mro__ if base.__module__ != "builtins" for name in vars(base)}
    if dataclasses.is_dataclass(kind):
        own |= {field.name for field in dataclasses.fields(kind)}
    return {
        f"{path}.{name}": _parameters(getattr(kind, name, None))
        for name in sorted(own)
        if not name.startswith("_")
    }


def _parameters(item):
    """Each as its name, its kind and, if it has one, its default."""
    if not (inspect.isfunction(item) or inspect.isclass(item)):
        return None
    try:
        parameters = inspect.signature(item).parameters.values()
    except ValueError:  # A class that inherits a built-in constructor.
        return None
    return [
        " ".join([p.name, p.kind.name, *[repr(p.default)] * (p.default is not p.empty)])
        for p in parameters
        if not p.name.startswith("_")
    ]
