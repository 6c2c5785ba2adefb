"""What every engine takes and promises."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from numpy.typing import NDArray

Arrays = Mapping[str, NDArray[Any]]


@dataclass(frozen=True)
class TensorSpec:
    name: str
    dtype: str  # a NumPy name, such as "float32"
    shape: tuple[int | None, ...] | None  # None for a free side, or for an unknown rank


@dataclass(frozen=True)
class EngineSettings:
    """What is asked for. An engine that cannot honor a field raises; it never falls back."""

    device: str | None = None  # "cpu" or "cuda:N"; None is the engine's or the live module's own
    threads: int | None = None  # CPU threads inside one call; None leaves it to the runtime
    streams: int = 1  # calls that may run side by side, each with `threads` threads
    half: bool = False
    amp_dtype: str = "float16"
    fast_math: bool = False  # allow TF32 on NVIDIA GPUs and BF16 in OpenVINO
    trust: bool = False  # allow formats that run code when opened
    provider: str | None = None  # an ONNX Runtime execution provider
    provider_options: Mapping[str, str] = field(default_factory=dict)
    cuda_graph: bool = False
    plugins: tuple[str, ...] = ()  # libraries with custom operators
    batch: int | None = None  # with image_size, the largest input that a built plan must take
    image_size: tuple[int, int] | None = None  # height, width


@dataclass(frozen=True)
class EngineInfo:
    """Signature, device and precision as loaded, not as requested."""

    name: str  # "onnxruntime", "pytorch", "tensorrt", "openvino", ...
    version: str
    device: str  # "cpu" or "cuda:N"
    precision: str  # "fp32", "tf32", "fp16", "bf16", "int8", "fp16-as-fp32" or "unknown"
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]  # declared shapes are unreliable; may be empty for a module
    metadata: Mapping[str, str] = field(default_factory=dict)  # as the maker's ONNX file has it
    files: tuple[str, ...] = ()  # every file that holds the model, the main one first
    weights_digest: str | None = None  # SHA-256 of the weights, for a model with no files
    device_name: str | None = None  # the GPU's model
    provider: str | None = None
    threads: int | None = None  # inside one call
    streams: int = 1  # calls that may run side by side; callers never exceed it
    max_batch: int | None = None  # the limit on a free batch axis
    cpu_node_share: float | None = None  # of a GPU run's nodes, those left on the CPU
    notes: tuple[str, ...] = ()  # what a reader of the results should know


class Engine(Protocol):
    @property
    def info(self) -> EngineInfo: ...

    def infer(self, feed: Arrays) -> dict[str, NDArray[Any]]:
        """Block until done. The caller owns the returned arrays and may reuse the fed ones."""

    def close(self) -> None: ...
