"""A plan loaded on a GPU: its tensors and its shape profiles."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from deployval_engines.errors import EngineError
from deployval_engines.protocol import TensorSpec
from deployval_engines.tensorrt_engine.gpu import Gpu
from deployval_engines.tensorrt_engine.library import Library
from deployval_engines.tensorrt_engine.profiles import Profile, ShapeRange

# Not tensorrt.nptype, which in version 8 fails with NumPy 1.24.
DTYPES = {
    "FLOAT": "float32", "HALF": "float16", "INT8": "int8", "UINT8": "uint8",
    "INT32": "int32", "INT64": "int64", "BOOL": "bool",
}  # fmt: skip

_REBUILD = "Build it again here from its ONNX file, or pass that file with engine=tensorrt."
# Phrases of TensorRT's log, in lower case, and what they mean. The first match wins.
_CAUSES = (
    (
        ("version tag", "this version of tensorrt", "older plan", "newer plan"),
        "was built by another version of TensorRT than this one, {version}. " + _REBUILD,
    ),
    (
        ("incompatible device", "compute capability"),
        "was built for another GPU than this one, {gpu}. " + _REBUILD,
    ),
    (("platform",), "was built on another operating system or processor. " + _REBUILD),
    (
        ("magictag",),
        "is not a plan for TensorRT {version}: it is damaged, in another format, or from another "
        "version of TensorRT. " + _REBUILD,
    ),
    (
        ("host code", "hostcode", "host executable"),
        "holds code that would run on the host. If you trust its source, set trust=True.",
    ),
    (("plugin",), "needs a plugin that is not loaded. Name its library in plugins."),
    (("out of memory", "outofmemory"), "does not fit in the free memory of {gpu}."),
    (("cuda runtime",), "cannot be loaded, because CUDA failed on {gpu}. Check the driver."),
)


class PlanRejectedError(EngineError):
    """TensorRT would not load these bytes."""


@dataclass(frozen=True)
class Plan:
    engine: Any  # ICudaEngine
    runtime: Any  # must outlive the engine
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    on_host: frozenset[str]  # tensors that take a host address, such as shape inputs
    profiles: tuple[Profile, ...]
    notes: tuple[str, ...]

    @property
    def max_batch(self) -> int | None:
        if not self.inputs or not self.inputs[0].shape or self.inputs[0].shape[0] is not None:
            return None
        return max(profile[self.inputs[0].name].largest[0] for profile in self.profiles)


def load_plan(library: Library, gpu: Gpu, data: memoryview, name: str, *, trust: bool) -> Plan:
    trt = library.trt
    try:
        runtime = trt.Runtime(library.logger)
    except TypeError:  # how the bindings report a constructor that returned null
        runtime = library.check(None, "start its runtime")
    if trust and hasattr(runtime, "engine_host_code_allowed"):
        runtime.engine_host_code_allowed = True
    library.take_log()
    engine = runtime.deserialize_cuda_engine(data)
    log = " | ".join(library.take_log())
    if engine is None:
        raise PlanRejectedError(_rejection(library, gpu, name, log))
    notes = []
    if "different models of devices" in log:
        notes.append(
            f"The plan was built on another model of GPU than this {gpu.name}, so it may be "
            "slower or wrong here. Build it on this GPU."
        )
    names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
    inputs = [n for n in names if engine.get_tensor_mode(n) == trt.TensorIOMode.INPUT]
    profiles = tuple(
        {n: _shape_range(engine, n, index) for n in inputs}
        for index in range(engine.num_optimization_profiles)
    )
    return Plan(
        engine=engine,
        runtime=runtime,
        inputs=tuple(_spec(trt, engine, n, _input_shape([p[n] for p in profiles])) for n in inputs),
        outputs=tuple(
            _spec(trt, engine, n, tuple(s if s >= 0 else None for s in engine.get_tensor_shape(n)))
            for n in names
            if n not in inputs
        ),
        on_host=frozenset(
            n for n in names if engine.get_tensor_location(n) == trt.TensorLocation.HOST
        ),
        profiles=profiles,
        notes=tuple(notes),
    )


def _rejection(library: Library, gpu: Gpu, name: str, log: str) -> str:
    cause = next(
        (cause for phrases, cause in _CAUSES if any(p in log.lower() for p in phrases)),
        "cannot be loaded by TensorRT {version} on {gpu}. It may be cut short. " + _REBUILD,
    )
    device = f"{gpu.name} (compute {gpu.capability[0]}.{gpu.capability[1]})"
    said = f" TensorRT said: {log}" if log else ""
    return f"{name} {cause.format(version=library.version, gpu=device)}{said}"


def _shape_range(engine: Any, name: str, profile: int) -> ShapeRange:
    shape = tuple(engine.get_tensor_shape(name))
    if -1 not in shape:
        return ShapeRange(shape, shape, shape)
    return ShapeRange(*map(tuple, engine.get_tensor_profile_shape(name, profile)))


def _input_shape(ranges: list[ShapeRange]) -> tuple[int | None, ...]:
    lows = [min(sides) for sides in zip(*(r.smallest for r in ranges), strict=True)]
    highs = [max(sides) for sides in zip(*(r.largest for r in ranges), strict=True)]
    if lows and lows[0] > 1:
        lows[0] = highs[0]  # a short last batch would not fit, so callers must pad to a fixed one
    return tuple(high if low == high else None for low, high in zip(lows, highs, strict=True))


def _spec(trt: Any, engine: Any, name: str, shape: tuple[int | None, ...]) -> TensorSpec:
    dtype, layout = engine.get_tensor_dtype(name).name, engine.get_tensor_format(name)
    if dtype not in DTYPES or layout != trt.TensorFormat.LINEAR:
        raise EngineError(
            f"The plan's tensor {name} is {dtype} in the layout {layout.name}, which NumPy cannot "
            "hold. Build the plan with linear FP32 or FP16 inputs and outputs."
        )
    return TensorSpec(name, DTYPES[dtype], shape)
