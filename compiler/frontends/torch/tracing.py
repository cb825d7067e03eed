"""Runs a module, under PyTorch's tracer or beside its trace, and leaves it as it was."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.export import _patches
from torch.fx.experimental import _config
from torch.utils import _pytree as pytree

from pliant.compiler.frontends.torch.examples import Example


@contextlib.contextmanager
def dynamic_sizes() -> Iterator[None]:
    """The settings of PyTorch's ONNX exporter, under which a 1 or an LSTM's length can vary."""
    with (
        _config.patch(backed_size_oblivious=True),
        _patches.register_lstm_while_loop_decomposition(),
        _patches.register_gru_while_loop_decomposition(),
    ):
        yield


def trace(module: Any, example: Example, shapes: Sequence[Sequence[int]], dims: Any) -> Any:
    args, kwargs = example.at(shapes)
    dims = pytree.tree_map_only(str, lambda _: torch.export.Dim.DYNAMIC, dims)
    # Deferred, a condition on a named dim is no error. Otherwise, it can tie or fix a dim.
    defers = {"prefer_deferred_runtime_asserts_over_guards": not example.is_automatic}
    with _evaluating(module):
        return torch.export.export(module, args, kwargs, dynamic_shapes=dims, **defers)


def differs(module: Any, program: Any, example: Example, shapes: Sequence[Sequence[int]]) -> bool:
    """Whether the trace misses what the module gives, on the example cut to `shapes`."""

    def results(run: Any) -> list[Any]:
        args, kwargs = example.at(shapes)
        with _evaluating(module), torch.no_grad(), torch.random.fork_rng(devices=[]):
            return list(pytree.tree_leaves(run(*args, **kwargs)))

    try:
        theirs = results(module)
    except Exception:  # There is nothing to miss.
        return False
    try:
        traced = program.module(check_guards=False)
        traced.validate_inputs = False  # Its ranges are among what is on trial.
        ours = results(traced)
        for got, want in zip(ours, theirs, strict=True):
            close = {}
            if torch.is_tensor(want) and want.is_floating_point() and want.numel():
                # The module may take fused kernels, which round differently.
                share = max(1e-4, 4 * torch.finfo(want.dtype).eps)
                largest = float(want.nan_to_num(0, 0, 0).abs().max())
                close = {"rtol": 0.0, "atol": share * largest}
            torch.testing.assert_close(got, want, equal_nan=True, **close)
    except Exception:
        return True
    return False


@contextlib.contextmanager
def _evaluating(module: Any) -> Iterator[None]:
    """Attributes are put back as well as modes, since a trace leaves fake tensors in some."""
    before = [(part, dict(vars(part))) for part in module.modules()]
    was_training = module.training
    module.eval()
    try:
        with module.register_forward_hook(lambda _, __, results: _without_dataclasses(results)):
            yield
    finally:
        module.train(was_training)  # A subclass may do more here than set a flag.
        for part, attributes in before:
            vars(part).clear()
            vars(part).update(attributes)


def _without_dataclasses(results: Any) -> Any:
    """The tracer refuses one that was not registered with it, and a dict has the same names."""

    def opened(leaf: Any) -> Any:
        if not dataclasses.is_dataclass(leaf):
            return leaf
        fields = dataclasses.fields(leaf)
        return _without_dataclasses({field.name: getattr(leaf, field.name) for field in fields})

    return pytree.tree_map(opened, results)
