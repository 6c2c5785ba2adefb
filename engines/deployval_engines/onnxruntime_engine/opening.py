"""Create a session that runs where it was asked to, and describe it."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from deployval_engines.errors import EngineError
from deployval_engines.feeds import checked_feed
from deployval_engines.onnx_graph import read_onnx
from deployval_engines.onnx_precision import graph_precision
from deployval_engines.packages import require
from deployval_engines.protocol import Arrays, Engine, EngineInfo, EngineSettings


def import_onnxruntime() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read at import
    return require("onnxruntime", purpose="Running an ONNX model", install="'deployval[cpu]'")


class SessionEngine:
    def __init__(self, session: Any, info: EngineInfo) -> None:
        self._session, self.info = session, info

    def infer(self, feed: Arrays) -> dict[str, Any]:
        outputs = self._session.run(None, checked_feed(feed, self.info.inputs))
        return {spec.name: array for spec, array in zip(self.info.outputs, outputs, strict=True)}

    def close(self) -> None:
        self._session = None


def open_onnxruntime(path: Path, settings: EngineSettings) -> Engine:
    if settings.device not in (None, "cpu") or settings.half or settings.provider:
        raise EngineError("Only the CPU provider is supported.")
    graph, ort = read_onnx(path), import_onnxruntime()
    options = ort.SessionOptions()
    options.intra_op_num_threads = settings.threads or 0
    session = ort.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
    info = EngineInfo(
        "onnxruntime", ort.__version__, "cpu", graph_precision(graph), graph.inputs, graph.outputs,
        graph.metadata, graph.files, threads=settings.threads, streams=settings.streams,
    )  # fmt: skip
    return SessionEngine(session, info)
