"""One CUDA device. Calls of the CUDA runtime return (status, value): all go through `check`."""

from __future__ import annotations

from typing import Any

from deployval_engines.errors import EngineError
from deployval_engines.packages import require


class Gpu:
    def __init__(self, index: int) -> None:
        """Comes before any use of TensorRT, which crashes where there is no driver."""
        self.cuda = cuda = require(
            "cuda.bindings.runtime", purpose="The TensorRT engine", install="cuda-bindings"
        )
        self.index = index
        try:
            count = self.check(cuda.cudaGetDeviceCount(), "count the GPUs")
        except (EngineError, RuntimeError) as error:
            raise EngineError(
                f"TensorRT needs an NVIDIA GPU and its driver, and none can be used. {error} "
                "Check that nvidia-smi works (in Docker, add --gpus all) and that cuda-bindings "
                "is for a CUDA version that the driver supports, or use engine=onnxruntime."
            ) from error
        if index >= count:
            raise EngineError(
                f"cuda:{index} was asked for, but CUDA sees {count} GPU(s). "
                "Pick another device, or check CUDA_VISIBLE_DEVICES."
            )
        self.select()
        properties = self.check(cuda.cudaGetDeviceProperties(index), "describe the GPU")
        self.name: str = properties.name.partition(b"\0")[0].decode()
        self.capability: tuple[int, int] = (properties.major, properties.minor)

    def check(self, result: tuple[Any, ...], action: str) -> Any:
        status = result[0]
        if status != self.cuda.cudaError_t.cudaSuccess:
            reason = self.cuda.cudaGetErrorString(status)[1].decode()
            raise EngineError(f"CUDA could not {action}: {reason} ({status.name}).")
        return result[-1]

    def select(self) -> None:
        """The current device is kept for each thread, and a new thread starts on device 0."""
        self.check(self.cuda.cudaSetDevice(self.index), f"select cuda:{self.index}")
