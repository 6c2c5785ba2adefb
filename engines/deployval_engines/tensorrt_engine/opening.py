"""From a file and settings to a running engine, or to a plan on disk."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from deployval_engines import nvidia
from deployval_engines.cache import cache_folder
from deployval_engines.errors import EngineError, MissingPackageError
from deployval_engines.onnx_graph import read_onnx
from deployval_engines.protocol import Engine, EngineInfo, EngineSettings
from deployval_engines.settings import checked, gpu_index, refuse
from deployval_engines.tensorrt_engine import builder, precision
from deployval_engines.tensorrt_engine.engine import TensorRTEngine
from deployval_engines.tensorrt_engine.gpu import Gpu
from deployval_engines.tensorrt_engine.lane import Lane
from deployval_engines.tensorrt_engine.library import Library, load_library
from deployval_engines.tensorrt_engine.plan import Plan, PlanRejectedError, load_plan
from deployval_engines.tensorrt_engine.plan_file import (
    read_plan_file,
    write_plan_file,
    write_whole,
)

_FIRST_GPU_WITH_TF32 = (8, 0)


@dataclass(frozen=True)
class _Model:
    plan: Plan
    metadata: Mapping[str, str]
    files: tuple[str, ...]
    built_here: bool  # with the caller's settings


def open_tensorrt(path: Path, settings: EngineSettings) -> Engine:
    """Open a plan, or an ONNX file whose plan is built once and then cached."""
    settings = checked(settings)
    gpu, library = _start(settings)
    if path.suffix.lower() == ".onnx":
        model = _from_onnx(library, gpu, path, settings)
    else:
        file = read_plan_file(path)
        plan = load_plan(library, gpu, file.plan, path.name, trust=settings.trust)
        model = _Model(plan, file.metadata, file.files, built_here=False)
    plan = model.plan
    # Before version 10, two contexts cannot share a shape profile.
    is_dynamic = any(-1 in tuple(plan.engine.get_tensor_shape(s.name)) for s in plan.inputs)
    streams = 1 if is_dynamic and library.release < (10, 0) else settings.streams
    with ExitStack() as cleanup:
        lanes = [
            Lane(library, gpu, plan, cleanup, cuda_graph=settings.cuda_graph)
            for _ in range(streams)
        ]
        for lane in lanes:
            lane.bind_usual_shapes()
        layers = precision.inspect_layers(library, plan.engine, lanes[0].context)
        info = EngineInfo(
            name="tensorrt",
            version=library.version,
            device=f"cuda:{gpu.index}",
            precision=_precision(layers, model, gpu, settings),
            inputs=plan.inputs,
            outputs=plan.outputs,
            metadata=model.metadata,
            files=model.files,
            device_name=gpu.name,
            streams=streams,
            max_batch=plan.max_batch,
            cpu_node_share=0.0,
            notes=(*plan.notes, *_precision_notes(layers, settings)),
        )
        return TensorRTEngine(info, gpu, lanes, cleanup.pop_all())


def build_plan(onnx_path: Path, output: Path, settings: EngineSettings) -> None:
    """Write a plan for this GPU, and the model's metadata beside it as `<output>.json`."""
    settings = checked(settings)
    _, library = _start(settings)
    graph = read_onnx(onnx_path)
    if output.resolve() in (Path(name).resolve() for name in graph.files):
        raise EngineError(f"The plan would overwrite the model's file {output}. Name another.")
    build = builder.choose_build(library, graph, settings)
    write_plan_file(output, builder.serialized_plan(library, onnx_path, build), graph.metadata)


def _start(settings: EngineSettings) -> tuple[Gpu, Library]:
    refuse(settings, "TensorRT", "provider", "provider_options", "amp_dtype")
    if settings.device == "cpu":
        raise EngineError(
            "TensorRT runs only on NVIDIA GPUs, and device is cpu. "
            "Use device=cuda:0, or an ONNX file with engine=onnxruntime."
        )
    index = gpu_index(settings.device) or 0
    try:
        gpu = Gpu(index)
    except MissingPackageError:
        nvidia.gpu_name(index)  # raises if there is no GPU, when installing would not help
        raise
    return gpu, load_library(settings.plugins)


def _from_onnx(library: Library, gpu: Gpu, path: Path, settings: EngineSettings) -> _Model:
    graph = read_onnx(path)
    build = builder.choose_build(library, graph, settings)
    name = builder.cache_name(library, gpu, graph, build, settings.plugins)
    try:
        cached = cache_folder("tensorrt") / name
    except OSError as error:
        raise EngineError(
            f"The folder for built plans cannot be made: {error}. Set DEPLOYVAL_CACHE_DIR."
        ) from error

    def load(data: memoryview) -> _Model:
        plan = load_plan(library, gpu, data, f"The plan of {path.name}", trust=settings.trust)
        return _Model(plan, graph.metadata, graph.files, built_here=True)

    with suppress(OSError, PlanRejectedError):  # absent or damaged: build it
        return load(memoryview(cached.read_bytes()))
    data = builder.serialized_plan(library, path, build)
    write_whole(cached, data)
    return load(data)


def _precision(layers: Counter[str], model: _Model, gpu: Gpu, settings: EngineSettings) -> str:
    found = precision.overall(layers)
    # A plan built here was allowed FP16, and says unknown if it cannot be seen to use it.
    if settings.half and "fp16" not in layers and not model.built_here:
        raise EngineError(
            f"half was asked for, but a plan's precision is fixed when it is built, and this "
            f"one's is {found}. Leave half out, or build a plan from the ONNX file."
        )
    if settings.half and found in ("fp32", "tf32"):
        raise EngineError(
            f"half was asked for, but TensorRT chose FP32 for every layer on this {gpu.name}. "
            "Leave half out, or force FP16 with a copy made by `deployval convert`."
        )
    # Not every kernel that uses TF32 says so in its name.
    allowed_tf32 = model.built_here and settings.fast_math and not nvidia.tf32_is_switched_off()
    if found == "fp32" and allowed_tf32 and gpu.capability >= _FIRST_GPU_WITH_TF32:
        return "tf32"
    return found


def _precision_notes(layers: Counter[str], settings: EngineSettings) -> list[str]:
    notes = []
    if not layers:
        notes.append(
            "The plan keeps no layer details, so its precision cannot be read. "
            "trtexec keeps them with --profilingVerbosity=detailed."
        )
    if len(layers) > 1:
        counts = ", ".join(f"{count} {name}" for name, count in layers.most_common())
        notes.append(f"The plan's layers by precision: {counts}.")
    if "tf32" in layers and not settings.fast_math:
        notes.append("The plan was built with TF32 allowed. trtexec turns it off with --noTF32.")
    return notes
