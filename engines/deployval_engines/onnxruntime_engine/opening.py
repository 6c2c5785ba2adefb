"""Create a session that runs where it was asked to, and describe it."""

from __future__ import annotations

import io
import os
import re
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any

from deployval_engines.cpu import int8_may_saturate
from deployval_engines.errors import EngineError, MissingPackageError
from deployval_engines.failures import as_engine_error, one_line
from deployval_engines.feeds import check_signature
from deployval_engines.onnx_graph import read_onnx
from deployval_engines.onnxruntime_engine.providers import (
    CPU,
    SESSION_OPTION_PREFIX,
    Placement,
    place,
)
from deployval_engines.onnxruntime_engine.running import FATAL_ONLY, GpuEngine, HostEngine
from deployval_engines.packages import require
from deployval_engines.protocol import Engine, EngineInfo, EngineSettings, TensorSpec
from deployval_engines.settings import gpu_index

_EXACT_INT8 = "session.x64quantprecision"
_SPINNING = "session.intra_op.allow_spinning"


def import_onnxruntime() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read at import
    ort = require("onnxruntime", purpose="Running an ONNX model", install="onnxruntime")
    if not hasattr(ort, "InferenceSession"):
        raise MissingPackageError(
            "onnxruntime is half removed, as happens when one of two builds is uninstalled. "
            "Run `deployval doctor` for the repair."
        )
    return ort


def open_onnxruntime(path: Path, settings: EngineSettings) -> Engine:
    graph = read_onnx(path)
    check_signature(path.name, graph.inputs + graph.outputs)
    ort = import_onnxruntime()
    placement = place(ort, graph, settings)
    config = _session_config(placement, settings)
    session = _session(ort, path, placement, config, settings)
    cpu_node_share = _cpu_node_share(session, placement, path)
    notes = [*placement.notes, *_int8_notes(placement, config)]
    if placement.provider != CPU and cpu_node_share is None:
        notes.append(
            f"ONNX Runtime {ort.__version__} does not say which nodes {placement.provider} took. "
            "Some or all may have run on the CPU."
        )
    info = EngineInfo(
        name="onnxruntime",
        version=ort.__version__,
        device=placement.device,
        precision=placement.precision,
        inputs=_pinned(graph.inputs, settings) if settings.cuda_graph else graph.inputs,
        outputs=graph.outputs,
        metadata=graph.metadata,
        files=graph.files,
        device_name=placement.device_name,
        provider=placement.provider,
        threads=settings.threads,
        streams=_streams(placement, settings),
        max_batch=settings.batch if "trt_profile_max_shapes" in placement.providers[0][1] else None,
        cpu_node_share=cpu_node_share,
        notes=tuple(notes),
    )
    if gpu_index(placement.device) is None:
        return HostEngine(ort, session, info)
    return GpuEngine(ort, session, info, cuda_graph=settings.cuda_graph)


def _streams(placement: Placement, settings: EngineSettings) -> int:
    """CUDA graphs, and some of the other providers, take one call at a time."""
    concurrent = placement.provider == CPU or gpu_index(placement.device) is not None
    return settings.streams if concurrent and not settings.cuda_graph else 1


def _session_config(placement: Placement, settings: EngineSettings) -> dict[str, str]:
    config = {_EXACT_INT8: "1"}  # acts only on CPUs that would saturate
    if settings.streams > 1:
        config[_SPINNING] = "0"
    if placement.provider != CPU:
        config["session.record_ep_graph_assignment_info"] = "1"
    for key, value in settings.provider_options.items():
        if key.startswith(SESSION_OPTION_PREFIX):
            config[key] = str(value)
    return config


def _session(
    ort: Any, path: Path, placement: Placement, config: dict[str, str], settings: EngineSettings
) -> Any:
    options = ort.SessionOptions()
    options.log_severity_level = FATAL_ONLY
    if settings.threads:
        # Each call works on its caller's thread, and all calls share one pool of extra threads.
        options.intra_op_num_threads = _streams(placement, settings) * (settings.threads - 1) + 1
    for key, value in config.items():
        options.add_session_config_entry(key, value)
    with as_engine_error(f"ONNX Runtime {ort.__version__} cannot load {path}"):
        for library in settings.plugins:
            options.register_custom_ops_library(library)
        with _captured_log(enabled=placement.provider != CPU) as log:
            if placement.device_name and hasattr(ort, "preload_dlls"):
                ort.preload_dlls()
            session = ort.InferenceSession(
                str(path), options, providers=placement.providers, enable_fallback=0
            )
    session.disable_fallback()
    if session.get_providers()[0] != placement.provider:
        raise EngineError(
            f"{placement.provider} did not load, and ONNX Runtime would have run on "
            f"{session.get_providers()[0]} instead: {one_line(log.getvalue()) or 'no reason given'}"
            ". Run `deployval doctor`."
        )
    return session


@contextmanager
def _captured_log(*, enabled: bool) -> Iterator[io.StringIO]:
    """Why a provider did not load is only ever printed, by native code."""
    log = io.StringIO()
    if not enabled:
        yield log
        return
    with tempfile.TemporaryFile() as file, redirect_stdout(log):
        stderr = os.dup(2)
        os.dup2(file.fileno(), 2)
        try:
            yield log
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)
            file.seek(0)
            log.write(re.sub(r"\x1b\[[\d;]*m", "", file.read().decode(errors="replace")))


def _cpu_node_share(session: Any, placement: Placement, path: Path) -> float | None:
    if placement.provider == CPU or not hasattr(session, "get_provider_graph_assignment_info"):
        return None
    nodes: Counter[str] = Counter()
    for subgraph in session.get_provider_graph_assignment_info():
        nodes[subgraph.ep_name] += len(subgraph.get_nodes())
    if not nodes.total():
        return None
    if not nodes[placement.provider]:
        raise EngineError(
            f"{placement.provider} took none of the nodes of {path.name}; all would run on "
            f"{', '.join(nodes)}. Use another provider, or export with operators that it has."
        )
    return nodes[CPU] / nodes.total()


def _pinned(inputs: tuple[TensorSpec, ...], settings: EngineSettings) -> tuple[TensorSpec, ...]:
    """A CUDA graph has one batch size. Reporting it makes callers pad a short last batch."""
    return tuple(
        replace(spec, shape=(spec.shape[0] or settings.batch or 1, *spec.shape[1:]))
        if spec.shape
        else spec
        for spec in inputs
    )


def _int8_notes(placement: Placement, config: dict[str, str]) -> list[str]:
    if (placement.provider, placement.precision) != (CPU, "int8") or not int8_may_saturate():
        return []
    if config[_EXACT_INT8] != "1":
        return ["ONNX Runtime's default INT8 kernels can overflow on x86 CPUs without VNNI."]
    return [
        f"INT8 ran with {_EXACT_INT8}=1, as ONNX Runtime's default kernels can overflow on x86 "
        "CPUs without VNNI. Set it too wherever the model ships on such a CPU."
    ]
