"""The session."""

from __future__ import annotations

import dataclasses
import functools
import os
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pliant import _session
from pliant._executable import Executable
from pliant._session import _CPU, NodeArg, _check_providers, _Providers
from pliant.kernels.base.errors import Error, InputError
from pliant.onnxruntime import _errors, _settings
from pliant.onnxruntime._binding import IOBinding
from pliant.onnxruntime._devices import OrtEpDevice, OrtMemoryInfo
from pliant.onnxruntime._errors import also
from pliant.onnxruntime._loading import load
from pliant.onnxruntime._options import SessionOptions, check_not_terminated
from pliant.onnxruntime._shapes import Shapes
from pliant.onnxruntime._trace import Trace
from pliant.onnxruntime._values import OrtValue, content
from pliant.vm.native.layout import MAX_THREADS
from pliant.vm.program.dtypes import Array

_plain_run = _session.InferenceSession.run
_NO_VERSION = 2**63 - 1  # What ONNX Runtime reports for a file that has none.


@dataclasses.dataclass(frozen=True)
class ModelMetadata(_session.ModelMetadata):
    producer_name: str = ""
    graph_name: str = ""
    graph_description: str = ""
    domain: str = ""
    description: str = ""
    version: int = _NO_VERSION


class InferenceSession(_session.InferenceSession):
    """Takes a .onnx or .plx file, as a path or as bytes. An ONNX model is compiled first."""

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes | Executable,
        sess_options: Any = None,
        providers: _Providers = None,
        provider_options: object = None,
        **kwargs: object,
    ) -> None:
        self._options = options = _checked(sess_options)
        _check_providers(providers or options._providers)
        # Libraries read these, private though they are.
        is_path = isinstance(path_or_bytes, str | os.PathLike)
        self._model_path = os.fspath(path_or_bytes) if is_path else None  # type: ignore[arg-type]
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        self._sess_options, self._providers = options, [_CPU]

        self._trace = Trace(options.profile_file_prefix) if options.enable_profiling else None
        self._profiling_start_time_ns = self._trace.start_ns if self._trace else 0
        threads = options.intra_op_num_threads
        if not options.use_per_session_threads:
            threads = _settings.shared_threads
        try:
            model, exe, settings = load(path_or_bytes, options)
            count = min(threads, MAX_THREADS) if threads > 0 else None
            flushes = options._entries.get("session.set_denormal_as_zero") == "1"
            self._start(model, exe, count, _settings.seed, flushes, **settings)
        except Error as error:
            raise _errors.of_loading(error) from error.__cause__

        shapes = Shapes(exe._program)
        self._inputs_meta = list(map(shapes.input, super().get_inputs()))
        self._outputs_meta = list(map(shapes.output, super().get_outputs()))
        self._defaults = list(map(shapes.input, super().get_overridable_initializers()))
        self._known_inputs = frozenset(x.name for x in (*exe.inputs, *exe._program.folded_inputs))
        self._output_types = {arg.name: arg.type for arg in self._outputs_meta}
        if self._trace:
            self._trace.add_start()
            self._write_trace = weakref.finalize(self, self._trace.write)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: object = None,
    ) -> list[Any]:
        """The named outputs, or with None all of them."""
        try:
            if run_options is None and self._trace is None:
                return _plain_run(self, output_names, input_feed)
            names = self._output_names if output_names is None else self._chosen(output_names)
            results = self._execute(run_options, input_feed, None)
            return [results[name] for name in names]
        except Error as error:
            # The VM reads most OrtValues through DLPack, so a usual run need not look for them.
            values = input_feed.values() if isinstance(input_feed, Mapping) else ()
            if not (isinstance(error, InputError) and OrtValue in map(type, values)):
                raise self._translated(error, input_feed) from error.__cause__
        feed = {name: x._value if type(x) is OrtValue else x for name, x in input_feed.items()}
        return self.run(output_names, feed, run_options)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: object = None,
    ) -> list[OrtValue]:
        feed = {name: content(value) for name, value in input_dict_ort_values.items()}
        results = self.run(output_names, feed, run_options)
        names = self._output_names if output_names is None else self._chosen(output_names)
        return [OrtValue(result, self._output_types[name]) for name, result in zip(names, results)]

    def run_with_ortvaluevector(
        self,
        run_options: object,
        feed_names: Sequence[str],
        feeds: Sequence[OrtValue],
        fetch_names: Sequence[str],
        fetches: list[OrtValue],
        fetch_devices: object,
    ) -> None:
        """Writes into the values that `fetches` has, and adds the rest."""
        binding = IOBinding(self)
        for name, value in zip(feed_names, feeds):
            binding.bind_ortvalue_input(name, value)
        for name, value in zip(fetch_names, [*fetches, *[OrtValue(None)] * len(fetch_names)]):
            binding.bind_ortvalue_output(name, value)
        self.run_with_iobinding(binding, run_options)
        fetches[:] = [binding._outputs[name] for name in fetch_names]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: object = None,
    ) -> None:
        """Another thread calls `callback(results, user_data, error)`. `error` is "" on success."""
        feed = dict(input_feed)
        if missing := self._missing(feed):
            raise also(InputError(f"missing input {missing[0]!r}"), ValueError)

        def work() -> None:
            try:
                results, failure = self.run(output_names, feed, run_options), ""
            except Exception as error:  # Whatever it is, the caller is waiting to be told.
                results, failure = [], str(error) or repr(error)
            callback(results, user_data, failure)

        threading.Thread(target=work, name="pliant run_async").start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: object = None) -> None:
        try:
            iobinding._run(functools.partial(self._execute, run_options))
        except Error as error:
            raise also(_errors.of_running(error), RuntimeError) from error.__cause__

    def _execute(
        self, run_options: object, feed: Mapping[str, Any], out: Mapping[str, Array] | None
    ) -> dict[str, Any]:
        poll = None
        if run_options is not None:
            check_not_terminated(run_options)
            poll = functools.partial(check_not_terminated, run_options)
        vm = self._vm
        if (self._scalars or self._overrides) and isinstance(feed, Mapping):
            vm, feed = self._prepared(feed)
        if (trace := self._trace) is None:
            return vm.run(feed, out=out, _poll=poll)
        start = trace.now()
        profile, results = vm._profiled(feed, None, out, poll)
        trace.add_run(start, profile)
        return results

    def _missing(self, feed: Mapping[str, Any]) -> list[str]:
        return [port.name for port in self._exe.inputs if not (port.optional or port.name in feed)]

    def _translated(self, error: Error, feed: object) -> Error:
        if isinstance(error, InputError) and isinstance(feed, Mapping) and self._missing(feed):
            return also(error, ValueError)
        return _errors.of_running(error)

    def end_profiling(self) -> str:
        """Writes the trace and gives its path, or "" if the session is not profiling."""
        trace, self._trace = self._trace, None
        return (self._write_trace() or "") if trace else ""

    def get_profiling_start_time_ns(self) -> int:
        return self._profiling_start_time_ns

    def get_inputs(self) -> list[NodeArg]:
        return self._inputs_meta

    def get_outputs(self) -> list[NodeArg]:
        return self._outputs_meta

    def get_overridable_initializers(self) -> list[NodeArg]:
        return self._defaults

    def get_modelmeta(self) -> ModelMetadata:
        program = self._exe._program
        header = {key: value for key, value in vars(program.header).items() if value is not None}
        return ModelMetadata(dict(program.metadata), **header)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {_CPU: {}}

    def get_input_memory_infos(self) -> list[OrtMemoryInfo]:
        return [OrtMemoryInfo() for _ in self._inputs_meta]

    def get_output_memory_infos(self) -> list[OrtMemoryInfo]:
        return [OrtMemoryInfo() for _ in self._outputs_meta]

    def get_input_epdevices(self) -> list[OrtEpDevice]:
        return [OrtEpDevice() for _ in self._inputs_meta]

    def create_ortvalue_from_shape_and_type(
        self,
        shape: Sequence[int],
        element_type: Any,
        device_type: str,
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> OrtValue:
        return OrtValue.ortvalue_from_shape_and_type(shape, element_type, device_type)

    def get_tuning_results(self) -> list[Any]:
        """The CPU provider has none."""
        return []

    def set_tuning_results(self, results: Sequence[Any], *, error_on_invalid: bool = False) -> None:
        if results and error_on_invalid:
            raise _errors.refusal("loading ONNX Runtime's tuning results", "see pliant.tuning")

    def enable_fallback(self) -> None:
        """There is no other provider to fall back on."""

    def disable_fallback(self) -> None:
        """There is no other provider to fall back on."""

    def set_ep_dynamic_options(self, options: Mapping[str, str]) -> None:
        """The CPU provider has none."""

    def release_captured_graph(self, graph_annotation_id: int = 0) -> None:
        """The CPU provider captures none."""


def _checked(options: object) -> SessionOptions:
    if isinstance(options, SessionOptions):
        return options
    checked = SessionOptions()
    if isinstance(options, _session.SessionOptions):
        vars(checked).update(vars(options))
    elif options is not None:  # The real ONNX Runtime's do not show what was added to them.
        kind = f"{type(options).__module__}.{type(options).__name__}"
        text = f"`sess_options` must be a pliant.onnxruntime.SessionOptions, not a {kind}"
        raise also(Error(text, "providers go in `providers=`"), TypeError)
    return checked
