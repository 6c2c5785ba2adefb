"""Which execution provider runs a model, with what options, and in what precision."""

from __future__ import annotations

import hashlib
import os
from dataclasses import dataclass, field
from typing import Any

from deployval_engines import nvidia
from deployval_engines.cache import cache_folder
from deployval_engines.cpu import FP16_AS_FP32, FP16_AS_FP32_NOTE
from deployval_engines.digests import files_digest
from deployval_engines.errors import EngineError
from deployval_engines.onnx_graph import OnnxGraph
from deployval_engines.onnx_precision import graph_precision
from deployval_engines.protocol import EngineSettings
from deployval_engines.settings import gpu_index, half_precision, refuse

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
TENSORRT = "TensorrtExecutionProvider"
SESSION_OPTION_PREFIX = "session."
_GRAPH_OPTIONS = ("enable_cuda_graph", "trt_cuda_graph_enable")


@dataclass(frozen=True)
class Placement:
    providers: list[tuple[str, dict[str, str]]]  # the one asked for, then those for leftover nodes
    device: str
    precision: str
    device_name: str | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def provider(self) -> str:
        return self.providers[0][0]


def place(ort: Any, graph: OnnxGraph, settings: EngineSettings) -> Placement:
    index = gpu_index(settings.device)
    provider = _full_name(ort, settings.provider or (CPU if index is None else CUDA))
    options = {
        key: str(value)
        for key, value in settings.provider_options.items()
        if not key.startswith(SESSION_OPTION_PREFIX)
    }
    on_gpu = provider in (CUDA, TENSORRT)
    if settings.device is not None and on_gpu != (index is not None):
        raise EngineError(
            f"device={settings.device} contradicts provider={provider}. Leave one of them out."
        )
    if not on_gpu:
        refuse(settings, provider, "cuda_graph")
        return _elsewhere(provider, options, graph, settings)
    if options.setdefault("device_id", str(index or 0)) != str(index or 0):
        raise EngineError("Choose the GPU with device=cuda:N, not with the option device_id.")
    # A replayed graph writes to its first buffers, so with any others the results would be stale.
    for name in _GRAPH_OPTIONS:
        if _is_on(options.get(name, "")) and not settings.cuda_graph:
            raise EngineError(f"Ask for a CUDA graph with cuda_graph=True, not with {name}.")
    if provider == CUDA:
        return _on_cuda(options, graph, settings)
    return _on_tensorrt(ort, options, graph, settings)


def _full_name(ort: Any, asked: str) -> str:
    """The provider as ONNX Runtime spells it, if this build has it."""
    names = {_short_name(name): name for name in ort.get_available_providers()}
    short = {"trt": "tensorrt"}.get(_short_name(asked), _short_name(asked))
    if short in names:
        return names[short]
    found = f"This build of ONNX Runtime has no {asked} (it has {', '.join(names.values())})."
    if short not in ("cuda", "tensorrt"):
        raise EngineError(f"{found} Check the spelling, or install a build that has it.")
    try:
        nvidia.gpu_names()
    except EngineError as no_gpu:
        raise EngineError(f"{no_gpu} {found}") from no_gpu
    raise EngineError(
        f"{found} An NVIDIA GPU needs onnxruntime-gpu, or JetPack's own build on a Jetson. Run: "
        "pip uninstall -y onnxruntime onnxruntime-gpu && pip install onnxruntime-gpu"
    )


def _short_name(provider: str) -> str:
    return provider.lower().removesuffix("executionprovider")


def _elsewhere(
    provider: str, options: dict[str, str], graph: OnnxGraph, settings: EngineSettings
) -> Placement:
    precision = graph_precision(graph)
    if provider != CPU:
        refuse(settings, provider, "half")
        note = f"The graph is {precision}; {provider} does not say in what precision it computes."
        providers = [(provider, options), (CPU, {})]
        return Placement(providers, _short_name(provider), "unknown", notes=[note])
    if settings.half:
        raise EngineError(
            "half=True cannot be had on a CPU, where ONNX Runtime computes in FP32. "
            "Use device=cuda:0 with an FP16 model, or leave half out."
        )
    if options:
        raise EngineError(
            f"The CPU provider has no options {list(options)}. Name their provider with provider=."
        )
    if precision == "fp16":
        return Placement([(CPU, {})], "cpu", FP16_AS_FP32, notes=[FP16_AS_FP32_NOTE])
    return Placement([(CPU, {})], "cpu", precision)


def _on_cuda(options: dict[str, str], graph: OnnxGraph, settings: EngineSettings) -> Placement:
    name, precision = nvidia.gpu_name(int(options["device_id"])), graph_precision(graph)
    if settings.half and precision != half_precision(settings):
        raise EngineError(
            f"half=True asks for {half_precision(settings)}, but the CUDA provider computes in the "
            f"file's own types, which are {precision}. Make an FP16 file with `deployval convert`, "
            "use provider=tensorrt, or leave half out."
        )
    options.setdefault("use_tf32", str(int(settings.fast_math)))
    if settings.cuda_graph:
        options["enable_cuda_graph"] = "1"
    if precision == "fp32" and _is_on(options["use_tf32"]) and not nvidia.tf32_is_switched_off():
        precision = "tf32"
    notes = []
    if "DequantizeLinear" in graph.op_types:
        notes.append(
            "The CUDA provider rounds as the quantized model does but computes in floating point. "
            "For integer kernels and their speed, use TensorRT."
        )
    providers = [(CUDA, options), (CPU, {})]
    return Placement(providers, f"cuda:{options['device_id']}", precision, name, notes)


def _on_tensorrt(
    ort: Any, options: dict[str, str], graph: OnnxGraph, settings: EngineSettings
) -> Placement:
    precision = graph_precision(graph)
    if settings.half or precision in ("fp16", "bf16"):
        wanted = half_precision(settings) if settings.half else precision
        options.setdefault(f"trt_{wanted}_enable", "True")
    if precision == "int8":
        options.setdefault("trt_int8_enable", "True")
    if settings.cuda_graph:
        options["trt_cuda_graph_enable"] = "True"
    allowed = [p for p in ("int8", "bf16", "fp16") if _is_on(options.get(f"trt_{p}_enable", ""))]
    notes = []
    if allowed:
        precision = allowed[0]
        notes.append(f"TensorRT was allowed {precision}; it chooses each layer's type itself.")
    elif precision == "fp32":
        precision = _tensorrt_float_precision(settings)
    name = nvidia.gpu_name(int(options["device_id"]))
    options = {**_batch_profile(graph, settings.batch), **options}
    options = {**_plan_cache(graph, ort.__version__, name, precision, options), **options}
    leftovers = {"device_id": options["device_id"], "use_tf32": str(int(settings.fast_math))}
    providers = [(TENSORRT, options), (CUDA, leftovers), (CPU, {})]
    return Placement(providers, f"cuda:{options['device_id']}", precision, name, notes)


def _tensorrt_float_precision(settings: EngineSettings) -> str:
    """The provider has no TF32 option, and NVIDIA's switch is read only once in a process."""
    if not settings.fast_math and not nvidia.cuda_has_started():
        os.environ.setdefault(nvidia.TF32_SWITCH, "0")
    if nvidia.tf32_is_switched_off():
        return "fp32"
    if settings.fast_math:
        return "tf32"
    raise EngineError(
        "The TensorRT provider would compute in TF32, and this process can no longer turn that "
        f"off. Start it with {nvidia.TF32_SWITCH}=0, or accept TF32 with fast_math=True."
    )


def _batch_profile(graph: OnnxGraph, batch: int | None) -> dict[str, str]:
    """One plan for all batches. With other free sides, the provider builds as shapes arrive."""
    free = {spec.name: spec.shape for spec in graph.inputs if spec.shape and None in spec.shape}
    if not batch or not free or any(None in shape[1:] for shape in free.values()):
        return {}
    return {
        f"trt_profile_{bound}_shapes": ",".join(
            f"{name}:{'x'.join(map(str, (size, *shape[1:])))}" for name, shape in free.items()
        )
        for bound, size in (("min", 1), ("opt", batch), ("max", batch))
    }


def _plan_cache(graph: OnnxGraph, *build: object) -> dict[str, str]:
    """The provider's own key ignores the weights, so a retrained model would get a stale plan."""
    key = hashlib.sha256(repr((files_digest(graph.files), build)).encode()).hexdigest()[:24]
    folder = cache_folder(f"onnxruntime-tensorrt/{key}")
    return {"trt_engine_cache_enable": "True", "trt_engine_cache_path": str(folder)}


def _is_on(option: str) -> bool:
    return option.lower() in ("1", "true")
