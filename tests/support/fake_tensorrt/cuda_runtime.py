"""The fake `cuda.bindings.runtime`. Every call returns a tuple, status first."""

import functools
from enum import IntEnum
from types import ModuleType

from tests.support.fake_tensorrt.machine import PLANTED

UPLOAD_MS, DOWNLOAD_MS = 0.25, 0.5  # made up, a copy


class cudaError_t(IntEnum):
    cudaSuccess = 0
    cudaErrorInsufficientDriver = 35
    cudaErrorNotReady = 600
    cudaErrorStreamCaptureInvalidated = 901
    cudaErrorUnknown = 999


class cudaMemcpyKind(IntEnum):
    cudaMemcpyHostToDevice = 1
    cudaMemcpyDeviceToHost = 2


class cudaStreamCaptureMode(IntEnum):
    cudaStreamCaptureModeThreadLocal = 1


class cudaDeviceProp:
    name = major = minor = None


class CudaRuntime:
    """Each method returns its value, or a status to fail with."""

    def __init__(self, machine):
        self._machine = machine

    def cudaGetDeviceCount(self):
        if not self._machine.has_driver:
            return cudaError_t.cudaErrorInsufficientDriver
        return len(self._machine.gpus)

    def cudaSetDevice(self, device):
        self._machine.demand(0 <= device < len(self._machine.gpus), "no such device")
        self._machine.device = device

    def cudaGetDeviceProperties(self, device):
        name, capability = self._machine.gpus[device]
        properties = cudaDeviceProp()
        properties.name, (properties.major, properties.minor) = name.encode(), capability
        return properties

    def cudaMalloc(self, size):
        return self._machine.allocate("device", size)

    def cudaMallocHost(self, size):
        return self._machine.allocate("pinned", size)

    def cudaFree(self, devPtr):
        self._machine.release(devPtr, "device")

    def cudaFreeHost(self, ptr):
        self._machine.release(ptr, "pinned")

    def cudaMemcpyAsync(self, dst, src, count, kind, stream):
        machine, upload = self._machine, kind is cudaMemcpyKind.cudaMemcpyHostToDevice
        source, target = ("pinned", "device") if upload else ("device", "pinned")

        def copy():
            machine.bytes_at(dst, target, count)[:] = machine.bytes_at(src, source, count)
            machine.clock_ms += UPLOAD_MS if upload else DOWNLOAD_MS

        machine.enqueue(stream, copy)

    def cudaStreamCreateWithFlags(self, flags):
        return self._machine.new_handle("stream")

    def cudaStreamSynchronize(self, stream):
        self._machine.drain(stream)

    def cudaStreamDestroy(self, stream):
        self._machine.release(stream, "stream")

    def cudaEventCreate(self):
        return self._machine.new_handle("event")

    def cudaEventRecord(self, event, stream):
        self._machine.get(event, "event").time_ms = None
        self._machine.enqueue(stream, lambda: setattr(event, "time_ms", self._machine.clock_ms))

    def cudaEventElapsedTime(self, start, end):
        if None in (start.time_ms, end.time_ms):
            return cudaError_t.cudaErrorNotReady
        return end.time_ms - start.time_ms

    def cudaEventDestroy(self, event):
        self._machine.release(event, "event")

    def cudaStreamBeginCapture(self, stream, mode):
        self._machine.demand(not stream.work, "a capture began before the stream was idle")
        self._machine.get(stream, "stream").captured = []

    def cudaStreamEndCapture(self, stream):
        work, stream.captured = stream.captured, None
        self._machine.demand(work is not None, "no capture to end")
        if not self._machine.capturable:
            return cudaError_t.cudaErrorStreamCaptureInvalidated
        graph = self._machine.new_handle("graph")
        graph.work = work
        return graph

    def cudaGraphInstantiateWithFlags(self, graph, flags):
        executable = self._machine.new_handle("executable graph")
        executable.work = self._machine.get(graph, "graph").work
        return executable

    def cudaGraphLaunch(self, graphExec, stream):
        for work in self._machine.get(graphExec, "executable graph").work:
            self._machine.enqueue(stream, work)

    def cudaGraphDestroy(self, graph):
        self._machine.release(graph, "graph")

    def cudaGraphExecDestroy(self, graphExec):
        self._machine.release(graphExec, "executable graph")


def _with_status(machine, method):
    name = method.__name__

    @functools.wraps(method)
    def call(*arguments):
        if machine.fails(name):
            # These take effect all the same, so that what is left over is the caller's fault.
            if "Destroy" in name or "Free" in name or "Synchronize" in name:
                method(*arguments)
            elif "EndCapture" in name:
                machine.release(method(*arguments), "graph")
            return (cudaError_t.cudaErrorUnknown, None)
        value = method(*arguments)
        if isinstance(value, cudaError_t):
            return (value, None)
        return (cudaError_t.cudaSuccess,) if value is None else (cudaError_t.cudaSuccess, value)

    return call


def cudaGetErrorString(error):
    text = PLANTED if error is cudaError_t.cudaErrorUnknown else f"status {error.value}"
    return (cudaError_t.cudaSuccess, text.encode())


def new_cuda_runtime(machine):
    module, runtime = ModuleType("cuda.bindings.runtime"), CudaRuntime(machine)
    for name in vars(CudaRuntime):
        if name.startswith("cuda"):
            setattr(module, name, _with_status(machine, getattr(runtime, name)))
    shared = (cudaError_t, cudaMemcpyKind, cudaStreamCaptureMode, cudaDeviceProp)
    for item in (*shared, cudaGetErrorString):
        setattr(module, item.__name__, item)
    module.cudaStreamNonBlocking = 1
    return module
