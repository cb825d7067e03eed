"""Our names against those of the ONNX Runtime that is installed."""

import enum
import importlib.metadata
import inspect
import re

import onnxruntime as real
import pytest

import pliant.onnxruntime as ort
from pliant.onnxruntime._install import _PATH

# docs/onnxruntime.md lists these too.
ABSENT = re.compile(
    r"""AdapterFormat | LoraAdapter
    | .*[Ss]parse_?[TtF].*  # Sparse tensors.
    | ModelCompiler | OrtCompileApiFlags | OrtExternalInitializerInfo | ModelPackage.*
    | OrtEpContext.* | .*_ep_context_.*  # Other providers' compiled graphs.
    | OrtEpAssigned.* | get_provider_graph_assignment_info
    | OrtSyncStream | create_sync_stream | create_v2  # Devices' streams and memory.
    | import_capi_exception  # Left over from its own import.
    """,
    re.VERBOSE,
)
CLASSES = [name for name in ort.__all__ if inspect.isclass(getattr(ort, name))]


def missing(ours, theirs):
    names = (name for name in dir(theirs) if name[0] != "_" and not ABSENT.fullmatch(name))
    wanted = {name for name in names if not inspect.ismodule(getattr(theirs, name))}
    return wanted - {*dir(ours), *getattr(ours, "__dataclass_fields__", ())}


def test_the_names_at_the_top():
    assert missing(ort, real) == set()
    assert set(ort.__all__) - set(dir(real)) == {"install"}


@pytest.mark.parametrize("name", sorted(set(CLASSES) - {"OrtArenaCfg"}))
def test_the_members_of_a_class(name):
    ours, theirs = getattr(ort, name), getattr(real, name)
    if issubclass(ours, enum.Enum):
        assert ours.__members__ == {key: int(x) for key, x in theirs.__members__.items()}
        return
    assert missing(ours, theirs) == set()
    for member, function in inspect.getmembers(theirs, inspect.isroutine):
        is_python = inspect.isfunction(function) or inspect.ismethod(function)
        if is_python and member[0] != "_" and not ABSENT.fullmatch(member):
            assert parameters(getattr(ours, member)) == parameters(function), member


def parameters(function):
    return [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]


@pytest.mark.parametrize("name", ["SessionOptions", "RunOptions"])
def test_the_defaults_of_options(name):
    ours, theirs = getattr(ort, name)(), getattr(real, name)()
    for key, value in inspect.getmembers(theirs, lambda x: not callable(x)):
        if key[0] != "_":
            assert getattr(ours, key) == (int(value) if hasattr(value, "value") else value), key


@pytest.mark.parametrize("name", ["capi._pybind_state", "capi.onnxruntime_pybind11_state"])
def test_the_exceptions(name):
    def exceptions(package):
        members = vars(importlib.import_module(f"{package}.{name}")).items()
        return {key for key, x in members if inspect.isclass(x) and issubclass(x, Exception)}

    assert exceptions("pliant.onnxruntime") == exceptions("onnxruntime") != set()


def test_the_small_modules():
    for name in "backend", "datasets":
        assert missing(getattr(ort, name), importlib.import_module(f"onnxruntime.{name}")) == set()


def test_the_version_is_the_same_in_the_metadata():
    (found,) = importlib.metadata.distributions(path=[_PATH])
    assert (found.name, found.version) == ("onnxruntime", ort.__version__)
