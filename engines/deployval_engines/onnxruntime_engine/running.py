"""Run a session: straight from host memory, or through buffers bound on a GPU."""

from __future__ import annotations

from typing import Any

from numpy.typing import NDArray

from deployval_engines.device_timing import DeviceTimes, time_stages
from deployval_engines.errors import EngineError
from deployval_engines.failures import as_engine_error, engine_error
from deployval_engines.feeds import FeedChecker, checked_feed
from deployval_engines.protocol import Arrays, EngineInfo
from deployval_engines.settings import gpu_index
from deployval_engines.streams import Streams

FATAL_ONLY = 4  # errors arrive as exceptions; the log would only repeat them


class HostEngine:
    def __init__(self, ort: Any, session: Any, info: EngineInfo) -> None:
        self.info = info
        self._options = _run_options(ort)
        self._streams = Streams([session] * info.streams)
        self._names = [spec.name for spec in info.outputs]
        self._checked = FeedChecker(info.inputs)

    def infer(self, feed: Arrays) -> dict[str, NDArray[Any]]:
        # No context managers: beside a tiny model, their microseconds show in a benchmark.
        arrays, idle = self._checked(feed), self._streams.idle()
        session = idle.get()
        try:
            outputs = session.run(self._names, arrays, self._options)
        except Exception as error:  # the runtime's exceptions have no other base in common
            raise engine_error(_run_failed(self.info), error) from error
        finally:
            idle.put(session)
        _check_provider(session, self.info)
        return dict(zip(self._names, outputs, strict=True))

    def close(self) -> None:
        self._streams.close()


class GpuEngine:
    def __init__(self, ort: Any, session: Any, info: EngineInfo, *, cuda_graph: bool) -> None:
        self.info = info
        self._streams = Streams(
            _Binding(ort, session, info, frozen=cuda_graph) for _ in range(info.streams)
        )

    def infer(self, feed: Arrays) -> dict[str, NDArray[Any]]:
        arrays = checked_feed(feed, self.info.inputs)
        with self._streams.borrow() as binding, as_engine_error(_run_failed(self.info)):
            binding.upload(arrays)
            binding.compute()
            return _named(binding.download(), self.info)

    def timed_infer(self, feed: Arrays) -> DeviceTimes:
        arrays = checked_feed(feed, self.info.inputs)
        with self._streams.borrow() as binding, as_engine_error(_run_failed(self.info)):
            return time_stages(
                lambda: binding.upload(arrays),
                lambda _: binding.compute(),
                lambda _: binding.download(),
            )

    def close(self) -> None:
        self._streams.close()


class _Binding:
    """One stream's device buffers. A CUDA graph replays addresses, so its buffers are frozen."""

    def __init__(self, ort: Any, session: Any, info: EngineInfo, *, frozen: bool) -> None:
        self._ort, self._session, self._info, self._frozen = ort, session, info, frozen
        self._gpu = gpu_index(info.device)
        self._options = _run_options(ort)
        self._binding = session.io_binding()
        self._inputs: dict[str, Any] = {}
        self._first_call = True
        self._bind_outputs()

    def upload(self, arrays: Arrays) -> None:
        for name, array in arrays.items():
            buffer = self._inputs.get(name)
            if buffer is not None and tuple(buffer.shape()) == array.shape:
                buffer.update_inplace(array)
            elif buffer is not None and self._frozen:
                raise EngineError(
                    f"The CUDA graph was captured with {name} of shape {buffer.shape()} and cannot "
                    f"take {list(array.shape)}. Use one size and batch, or leave cuda_graph out."
                )
            else:
                buffer = self._ort.OrtValue.ortvalue_from_numpy(array, "cuda", self._gpu)
                self._inputs[name] = buffer
            if not self._frozen or self._first_call:
                # Binding copies an input whose first node is on the CPU, so it is done every call.
                self._binding.bind_ortvalue_input(name, buffer)
        self._binding.synchronize_inputs()

    def compute(self) -> None:
        if not self._frozen:
            self._bind_outputs()  # or the last call's arrays are reused, whatever their shape
        self._session.run_with_iobinding(self._binding, self._options)
        self._binding.synchronize_outputs()
        self._first_call = False
        _check_provider(self._session, self._info)

    def download(self) -> list[NDArray[Any]]:
        return self._binding.copy_outputs_to_cpu()

    def _bind_outputs(self) -> None:
        for spec in self._info.outputs:
            self._binding.bind_output(spec.name, "cuda", self._gpu)


def _run_options(ort: Any) -> Any:
    options = ort.RunOptions()
    options.log_severity_level = FATAL_ONLY
    return options


def _run_failed(info: EngineInfo) -> str:
    return f"ONNX Runtime failed to run {info.files[0]}"


def _check_provider(session: Any, info: EngineInfo) -> None:
    active = session.get_providers()[0]
    if active != info.provider:
        raise EngineError(
            f"ONNX Runtime switched from {info.provider} to {active} during the run, so its "
            "results would be mislabelled. Run `deployval doctor`."
        )


def _named(outputs: list[NDArray[Any]], info: EngineInfo) -> dict[str, NDArray[Any]]:
    return {spec.name: array for spec, array in zip(info.outputs, outputs, strict=True)}
