"""ONNX and IR files on OpenVINO's CPU device."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from deployval_engines.cpu import FP16_AS_FP32, FP16_AS_FP32_NOTE, int8_may_saturate
from deployval_engines.errors import EngineError
from deployval_engines.failures import as_engine_error
from deployval_engines.feeds import check_signature, checked_feed
from deployval_engines.metadata import as_onnx_metadata
from deployval_engines.onnx_graph import read_onnx
from deployval_engines.onnx_precision import coarsest, graph_precision
from deployval_engines.packages import require
from deployval_engines.protocol import Arrays, Engine, EngineInfo, EngineSettings, TensorSpec
from deployval_engines.settings import half_precision, refuse
from deployval_engines.streams import Streams

_DTYPES = {
    "f32": "float32", "f16": "float16", "bf16": "bfloat16", "f64": "float64", "boolean": "bool",
    **{f"i{bits}": f"int{bits}" for bits in (4, 8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (4, 8, 16, 32, 64)},
}  # fmt: skip
_SATURATION_NOTE = (
    "OpenVINO's INT8 kernels can overflow on x86 CPUs without VNNI, such as this one, unless the "
    "weights were quantized to 7 bits. Other CPUs may score higher."
)


class OpenVinoEngine:
    def __init__(self, compiled: Any, info: EngineInfo) -> None:
        self.info = info
        self._streams = Streams(compiled.create_infer_request() for _ in range(info.streams))

    def infer(self, feed: Arrays) -> dict[str, NDArray[Any]]:
        arrays = list(checked_feed(feed, self.info.inputs).values())
        failed = f"OpenVINO failed to run {self.info.files[0]}"
        with self._streams.borrow() as request, as_engine_error(failed):
            outputs = request.infer(arrays, share_inputs=False, share_outputs=False)
        return {spec.name: outputs[index] for index, spec in enumerate(self.info.outputs)}

    def close(self) -> None:
        self._streams.close()


def import_openvino() -> Any:
    os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")  # read at import
    return require("openvino", purpose="The OpenVINO engine", install="openvino")


def open_openvino(path: Path, settings: EngineSettings) -> Engine:
    refuse(settings, "OpenVINO", "provider", "cuda_graph")
    if settings.device not in (None, "cpu"):
        raise EngineError(
            f"OpenVINO cannot run on {settings.device}. Use device=cpu, or another engine."
        )
    graph = read_onnx(path) if path.suffix.lower() == ".onnx" else None
    files = graph.files if graph else _ir_files(path)
    openvino = import_openvino()
    with as_engine_error(f"OpenVINO cannot load {path}"):
        core = openvino.Core()
        for library in settings.plugins:
            core.add_extension(library)
        model = core.read_model(path)
        compiled = core.compile_model(model, "CPU", _config(settings))
    computes_in = coarsest({_dtype(compiled.get_property("INFERENCE_PRECISION_HINT"))})
    if settings.half and computes_in != half_precision(settings):
        raise EngineError(
            f"half=True asks for {half_precision(settings)}, but on this CPU OpenVINO would "
            f"compute in {computes_in}. Leave half out."
        )
    precision = _as_run(graph_precision(graph) if graph else _ir_precision(model), computes_in)
    streams = int(str(compiled.get_property("NUM_STREAMS")))
    info = EngineInfo(
        name="openvino",
        version=openvino.__version__.split("-")[0],
        device="cpu",
        precision=precision,
        inputs=graph.inputs if graph else _specs(model.inputs, "input"),
        outputs=graph.outputs if graph else _specs(model.outputs, "output"),
        metadata=graph.metadata if graph else _ir_metadata(model, path),
        files=files,
        threads=max(1, compiled.get_property("INFERENCE_NUM_THREADS") // max(1, streams)),
        streams=max(1, min(streams, settings.streams)),
        notes=_notes(precision),
    )
    check_signature(path.name, info.inputs + info.outputs)
    return OpenVinoEngine(compiled, info if graph else _named_as_in_onnx(info))


def _config(settings: EngineSettings) -> dict[str, Any]:
    # Pinned threads would collide with those that decode images.
    config: dict[str, Any] = {"NUM_STREAMS": str(settings.streams), "ENABLE_CPU_PINNING": False}
    if settings.threads:
        config["INFERENCE_NUM_THREADS"] = settings.threads * settings.streams
    if settings.half:
        config["INFERENCE_PRECISION_HINT"] = half_precision(settings).replace("fp", "f")
    elif not settings.fast_math:
        config |= {"INFERENCE_PRECISION_HINT": "f32", "EXECUTION_MODE_HINT": "ACCURACY"}
    return config | dict(settings.provider_options)


def _as_run(stored: str, computes_in: str) -> str:
    if stored == "fp16" and computes_in == "fp32":
        return FP16_AS_FP32
    return computes_in if stored in ("fp64", "fp32", "fp16", "bf16") else stored


def _notes(precision: str) -> tuple[str, ...]:
    if precision == "int8" and int8_may_saturate():
        return (_SATURATION_NOTE,)
    return (FP16_AS_FP32_NOTE,) if precision == FP16_AS_FP32 else ()


def _ir_files(path: Path) -> tuple[str, ...]:
    weights = path.with_suffix(".bin")
    if not weights.is_file():
        raise EngineError(
            f"{path.name} keeps its weights in {weights}, which does not exist. "
            "Copy that file along with the model."
        )
    return str(path), str(weights)


def _ir_precision(model: Any) -> str:
    dtypes = set()
    for op in model.get_ops():
        if op.get_type_name() == "FakeQuantize":
            dtypes.add("int8" if op.get_attributes()["levels"] <= 256 else "int16")
        elif op.get_type_name() == "Constant":
            dtype = _dtype(op.get_element_type())
            if "float" in dtype or len(op.get_output_shape(0)) > 1:  # not an index or a shape
                dtypes.add(dtype)
    return coarsest(dtypes)


def _ir_metadata(model: Any, path: Path) -> dict[str, str]:
    """The makers' metadata.yaml, or what the converter kept of an ONNX file's metadata."""
    sidecar = path.with_name("metadata.yaml")
    if sidecar.is_file():
        yaml = require("yaml", purpose=f"Reading {sidecar}", install="pyyaml")
        with as_engine_error(f"{sidecar} is not a YAML mapping", "Export the model again."):
            return as_onnx_metadata(yaml.safe_load(sidecar.read_text(encoding="utf-8-sig")))
    if not model.has_rt_info("framework"):
        return {}
    keys = model.get_rt_info("framework").astype(dict)
    return {key: model.get_rt_info(["framework", key]).astype(str) for key in keys}


def _specs(ports: list[Any], prefix: str) -> tuple[TensorSpec, ...]:
    specs = []
    for index, port in enumerate(ports):
        sides, shape = port.get_partial_shape(), None
        if sides.rank.is_static:
            shape = tuple(side.get_length() if side.is_static else None for side in sides)
        name = port.get_any_name() if port.get_names() else f"{prefix}{index}"
        specs.append(TensorSpec(name, _dtype(port.get_element_type()), shape))
    return tuple(specs)


def _named_as_in_onnx(info: EngineInfo) -> EngineInfo:
    """Ultralytics converts to IR straight from PyTorch, which loses its usual tensor names."""
    if info.metadata.get("author") != "Ultralytics" or len(info.inputs) != 1:
        return info
    outputs = tuple(replace(spec, name=f"output{i}") for i, spec in enumerate(info.outputs))
    return replace(info, inputs=(replace(info.inputs[0], name="images"),), outputs=outputs)


def _dtype(element_type: Any) -> str:
    return _DTYPES.get(element_type.get_type_name(), "unknown")
