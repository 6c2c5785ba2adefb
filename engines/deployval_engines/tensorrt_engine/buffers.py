"""Memory for one tensor: on the device, and pinned on the host. It grows and never shrinks."""

from __future__ import annotations

import ctypes
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deployval_engines.errors import EngineError
from deployval_engines.tensorrt_engine.gpu import Gpu
from deployval_engines.tensorrt_engine.library import Library
from deployval_engines.tensorrt_engine.profiles import Shape


class Buffer:
    def __init__(self, gpu: Gpu, dtype: str, *, on_host: bool) -> None:
        self._gpu, self._on_host = gpu, on_host
        self._device = self._device_size = self._pinned = self._pinned_size = 0
        self._dtype = np.dtype(dtype)
        self.array: NDArray[Any] = np.empty(0, dtype)  # a view of the pinned memory

    def resize(self, shape: Shape) -> int:
        """Make room for `shape`, and return the address that TensorRT takes."""
        self.resize_host(shape)
        return self.reserve(self.array.nbytes)

    def resize_host(self, shape: Shape) -> None:
        size = math.prod(shape) * self._dtype.itemsize
        self._reserve_pinned(size)
        memory = (ctypes.c_char * size).from_address(self._pinned)
        self.array = np.ndarray(shape, self._dtype, memoryview(memory))

    def reserve(self, size: int) -> int:
        """Even an empty tensor needs an address. CUDA aligns it to the 256 bytes required."""
        if self._on_host:
            self._reserve_pinned(size)
            return self._pinned
        size = max(size, 1)
        if size > self._device_size:
            self.free_device()
            gpu = self._gpu
            address = gpu.check(gpu.cuda.cudaMalloc(size), f"allocate {size} bytes on the GPU")
            self._device, self._device_size = int(address), size
        return self._device

    def _reserve_pinned(self, size: int) -> None:
        size = max(size, 1)
        if size > self._pinned_size:
            self.free_pinned()
            gpu = self._gpu
            address = gpu.check(gpu.cuda.cudaMallocHost(size), f"pin {size} bytes of host memory")
            self._pinned, self._pinned_size = int(address), size

    def upload(self, stream: Any) -> None:
        kind = self._gpu.cuda.cudaMemcpyKind.cudaMemcpyHostToDevice
        self._copy(self._device, self._pinned, kind, stream)

    def download(self, stream: Any) -> None:
        kind = self._gpu.cuda.cudaMemcpyKind.cudaMemcpyDeviceToHost
        self._copy(self._pinned, self._device, kind, stream)

    def _copy(self, target: int, source: int, kind: Any, stream: Any) -> None:
        gpu, size = self._gpu, self.array.nbytes
        if size and not self._on_host:
            gpu.check(gpu.cuda.cudaMemcpyAsync(target, source, size, kind, stream), "copy a tensor")

    def free_device(self) -> None:
        address, self._device, self._device_size = self._device, 0, 0
        if address:
            self._gpu.check(self._gpu.cuda.cudaFree(address), "free GPU memory")

    def free_pinned(self) -> None:
        address, self._pinned, self._pinned_size = self._pinned, 0, 0
        self.array = np.empty(0, self._dtype)
        if address:
            self._gpu.check(self._gpu.cuda.cudaFreeHost(address), "free pinned memory")


def new_output_allocator(library: Library, buffer: Buffer) -> Any:
    """For an output whose size depends on the data, as after NMS. TensorRT calls it as it runs."""

    class OutputAllocator(library.trt.IOutputAllocator):  # type: ignore[name-defined]
        shape: Shape | None = None
        error: EngineError | None = None  # the bindings would swallow it

        def reallocate_output(self, name: str, memory: Any, size: int, alignment: int) -> int:
            try:
                return buffer.reserve(size)
            except EngineError as error:
                self.error = error
                return 0

        def notify_shape(self, name: str, shape: Any) -> None:
            self.shape = tuple(shape)

    return OutputAllocator()
