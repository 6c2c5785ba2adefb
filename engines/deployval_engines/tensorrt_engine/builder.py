"""Build a plan from an ONNX file."""

from __future__ import annotations

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from deployval_engines.digests import files_digest
from deployval_engines.errors import EngineError
from deployval_engines.nvidia import TF32_SWITCH
from deployval_engines.onnx_graph import OnnxGraph
from deployval_engines.onnx_precision import float_dtypes, graph_precision
from deployval_engines.protocol import EngineSettings
from deployval_engines.tensorrt_engine.gpu import Gpu
from deployval_engines.tensorrt_engine.library import Library
from deployval_engines.tensorrt_engine.profiles import Profile, describe, profiles_to_try

_RECIPE_VERSION = 1  # raise it when the same Build would give another plan


@dataclass(frozen=True)
class Build:
    """With the model, TensorRT and the GPU, everything that decides the plan."""

    strongly_typed: bool  # the graph's own types rule, and no flag may name a precision
    flags: tuple[str, ...]  # names in BuilderFlag
    tf32: bool
    profiles: tuple[Profile, ...]  # the first that builds is the plan's only one


def choose_build(library: Library, graph: OnnxGraph, settings: EngineSettings) -> Build:
    trt, precision = library.trt, graph_precision(graph)
    is_fp16 = "float16" in float_dtypes(graph)
    has_flags = hasattr(trt.BuilderFlag, "FP16")
    converts = settings.half and not is_fp16
    if converts and not has_flags:
        raise EngineError(
            f"TensorRT {library.version} takes its precision from the graph, and "
            f"{Path(graph.files[0]).name} has no FP16 layers, so half cannot be had. "
            "Make an FP16 copy with `deployval convert` and use that."
        )
    # A flag would let TensorRT lower the layers that an FP16 export kept in FP32 on purpose.
    strongly_typed = hasattr(trt.NetworkDefinitionCreationFlag, "STRONGLY_TYPED") and (
        not has_flags or (precision != "fp32" and not converts)
    )
    wanted = {"FP16": settings.half or is_fp16, "INT8": precision == "int8"}
    flags = () if strongly_typed else tuple(flag for flag, on in wanted.items() if on)
    return Build(strongly_typed, flags, settings.fast_math, tuple(profiles_to_try(graph, settings)))


def cache_name(
    library: Library, gpu: Gpu, graph: OnnxGraph, build: Build, plugins: tuple[str, ...]
) -> str:
    key = (
        _RECIPE_VERSION,
        files_digest((*graph.files, *(str(Path(name).expanduser()) for name in plugins))),
        build,
        library.version,
        gpu.name,
        gpu.capability,
        os.environ.get(TF32_SWITCH),
    )
    return f"{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}.plan"


def serialized_plan(library: Library, path: Path, build: Build) -> memoryview:
    builder = _new_builder(library)
    for profile in build.profiles:
        network, parser = _parsed(library, builder, path, build)
        config = _config(library, builder, build)
        _add_profile(library, builder, network, config, profile)
        library.take_log()
        plan = builder.build_serialized_network(network, config)
        del parser  # it owns the weights, so it had to outlive the build
        if plan is not None:
            break
    action = f"build a plan from {path.name} for {describe(profile)}"
    if any(shapes.smallest != shapes.largest for shapes in profile.values()):
        action += " (if the export works only at a batch of 1, set batch=1)"
    return memoryview(library.check(plan, action))


def _new_builder(library: Library) -> Any:
    try:
        return library.trt.Builder(library.logger)
    except TypeError:  # how the bindings report a constructor that returned null
        return library.check(None, "start its builder")


def _parsed(library: Library, builder: Any, path: Path, build: Build) -> tuple[Any, Any]:
    creation = library.trt.NetworkDefinitionCreationFlag
    flags = 1 << int(creation.STRONGLY_TYPED) if build.strongly_typed else 0
    if library.release < (10, 0) and hasattr(creation, "EXPLICIT_BATCH"):
        flags |= 1 << int(creation.EXPLICIT_BATCH)
    network = library.check(builder.create_network(flags), "create a network")
    parser = library.trt.OnnxParser(network, library.logger)
    if not parser.parse_from_file(str(path)):
        errors = (parser.get_error(index).desc() for index in range(min(parser.num_errors, 3)))
        reason = " | ".join(dict.fromkeys(errors)) or " | ".join(library.take_log())
        raise EngineError(
            f"TensorRT {library.version} cannot parse {path.name}: {reason}\n"
            "A custom operator needs its library in plugins. INT8 needs symmetric, signed Q/DQ "
            "nodes and a float bias, as `deployval convert` writes them."
        )
    return network, parser


def _config(library: Library, builder: Any, build: Build) -> Any:
    trt = library.trt
    config = library.check(builder.create_builder_config(), "configure a build")
    # Without details, the plan's precision cannot be read back.
    config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
    if build.tf32:
        config.set_flag(trt.BuilderFlag.TF32)
    else:
        config.clear_flag(trt.BuilderFlag.TF32)
    for flag in build.flags:
        config.set_flag(getattr(trt.BuilderFlag, flag))
    return config


def _add_profile(
    library: Library, builder: Any, network: Any, config: Any, profile: Profile
) -> None:
    inputs = [network.get_input(index) for index in range(network.num_inputs)]
    for tensor in inputs:
        if tensor.is_shape_tensor:
            raise EngineError(
                f"The values of the input {tensor.name} decide the shapes inside the model, and "
                "their range is not known. Build the plan with trtexec, and open that."
            )
    free = [tensor.name for tensor in inputs if -1 in tuple(tensor.shape)]
    if not free:
        return
    ranges = library.check(builder.create_optimization_profile(), "create a shape profile")
    for name in free:
        ranges.set_shape(name, profile[name].smallest, profile[name].usual, profile[name].largest)
    index = config.add_optimization_profile(ranges)
    library.check(index >= 0, f"accept the shapes {describe(profile)}")
