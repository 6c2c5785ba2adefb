"""One execution context with its own stream and buffers. One thread uses it at a time."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deployval_engines.device_timing import DeviceTimes
from deployval_engines.errors import EngineError
from deployval_engines.protocol import Arrays
from deployval_engines.tensorrt_engine.buffers import Buffer, new_output_allocator
from deployval_engines.tensorrt_engine.gpu import Gpu
from deployval_engines.tensorrt_engine.library import Library
from deployval_engines.tensorrt_engine.plan import Plan
from deployval_engines.tensorrt_engine.profiles import Shape, pick_profile


class Lane:
    def __init__(
        self, library: Library, gpu: Gpu, plan: Plan, cleanup: ExitStack, *, cuda_graph: bool
    ) -> None:
        """All that is acquired is released by `cleanup`, last first."""
        self._library, self._gpu, self._plan, self._use_graph = library, gpu, plan, cuda_graph
        self._profile = 0
        self._shapes: Mapping[str, Shape] | None = None  # what the context is bound to
        self._allocators: dict[str, Any] = {}
        self._graph: Any = None
        cuda = gpu.cuda
        self._stream = stream = gpu.check(
            cuda.cudaStreamCreateWithFlags(cuda.cudaStreamNonBlocking), "create a stream"
        )
        cleanup.callback(lambda: gpu.check(cuda.cudaStreamDestroy(stream), "destroy a stream"))
        self._events = [_new_event(gpu, cleanup) for _ in range(4)]
        self._buffers: dict[str, Buffer] = {}
        for spec in (*plan.inputs, *plan.outputs):
            buffer = Buffer(gpu, spec.dtype, on_host=spec.name in plan.on_host)
            cleanup.callback(buffer.free_device)
            cleanup.callback(buffer.free_pinned)
            self._buffers[spec.name] = buffer
        self.context = library.check(plan.engine.create_execution_context(), "create a context")
        cleanup.callback(self._drop_context)
        cleanup.callback(self._drop_graph)

    def _drop_context(self) -> None:
        del self.context, self._plan

    def infer(self, feed: Arrays) -> dict[str, NDArray[Any]]:
        self._run(feed, timed=False)
        return {spec.name: self._buffers[spec.name].array.copy() for spec in self._plan.outputs}

    def timed_infer(self, feed: Arrays) -> DeviceTimes:
        self._run(feed, timed=True)
        gpu, spans = self._gpu, []
        for start, end in pairwise(self._events):
            spans.append(gpu.check(gpu.cuda.cudaEventElapsedTime(start, end), "read its timer"))
        return DeviceTimes(*spans)

    def _run(self, feed: Arrays, *, timed: bool) -> None:
        gpu = self._gpu
        try:
            self._stage(feed)
            for index, step in enumerate((self._upload, self._compute, self._download)):
                if timed:
                    self._record(index)
                step()
            if timed:
                self._record(3)
        finally:
            # After a failure too: queued copies must not outlive the buffers that they use.
            gpu.check(gpu.cuda.cudaStreamSynchronize(self._stream), "finish an inference")
        # The run above did the setting up that TensorRT defers, which a graph must not hold.
        if self._use_graph and self._graph is None:
            self._capture_graph()

    def _record(self, event: int) -> None:
        gpu = self._gpu
        gpu.check(gpu.cuda.cudaEventRecord(self._events[event], self._stream), "record an event")

    def _stage(self, feed: Arrays) -> None:
        shapes = {name: array.shape for name, array in feed.items()}
        # The values of an input on the host may decide the shapes of the outputs.
        rebind = shapes != self._shapes or not self._plan.on_host.isdisjoint(feed)
        if rebind:
            self._bind_inputs(shapes)
        for name, array in feed.items():
            np.copyto(self._buffers[name].array, array)
        if rebind:
            self._bind_outputs()
            self._shapes = shapes

    def bind_usual_shapes(self) -> None:
        """Allocates ahead of the first call, and lets the inspector see the tensors' types."""
        shapes = {name: shapes.usual for name, shapes in self._plan.profiles[0].items()}
        if self._plan.on_host.isdisjoint(shapes):
            self._bind_inputs(shapes)
            self._bind_outputs()
            self._shapes = shapes
        if self._use_graph and self._plan.on_host:
            raise _no_graph("passes tensors through host memory")

    def _bind_inputs(self, shapes: Mapping[str, Shape]) -> None:
        library, context = self._library, self.context
        profile = pick_profile(self._plan.profiles, shapes)
        self._shapes = None
        self._drop_graph()  # it holds the old shapes and addresses
        if profile != self._profile:
            try:
                switched = context.set_optimization_profile_async(profile, int(self._stream))
            except RuntimeError:  # unlike the other setters, it fails by raising
                switched = False
            library.check(switched, f"switch to shape profile {profile}")
            self._profile = profile
        for name, shape in shapes.items():
            library.check(context.set_input_shape(name, shape), f"take {name} as {list(shape)}")
            self._bind(name, shape)

    def _bind_outputs(self) -> None:
        library, context = self._library, self.context
        try:
            ready = not context.infer_shapes()
        except RuntimeError:
            ready = False
        library.check(ready, "work out the output shapes for these inputs")
        for name in (spec.name for spec in self._plan.outputs if spec.name not in self._allocators):
            shape = tuple(context.get_tensor_shape(name))
            if -1 not in shape:
                self._bind(name, shape)
                continue
            if self._use_graph:
                raise _no_graph(f"has an output, {name}, whose size depends on the data")
            allocator = new_output_allocator(library, self._buffers[name])
            library.check(context.set_output_allocator(name, allocator), f"allocate {name}")
            self._allocators[name] = allocator

    def _bind(self, name: str, shape: Shape) -> None:
        address = self._buffers[name].resize(shape)
        self._library.check(self.context.set_tensor_address(name, address), f"bind {name}")

    def _upload(self) -> None:
        for spec in self._plan.inputs:
            self._buffers[spec.name].upload(self._stream)

    def _compute(self) -> None:
        gpu = self._gpu
        if self._graph is None:
            self._execute()
        else:
            gpu.check(gpu.cuda.cudaGraphLaunch(self._graph, self._stream), "launch a graph")

    def _execute(self) -> None:
        for allocator in self._allocators.values():
            allocator.shape = allocator.error = None
        started = self.context.execute_async_v3(int(self._stream))
        for allocator in self._allocators.values():
            if allocator.error is not None:
                raise allocator.error
        self._library.check(started, "run the plan")

    def _download(self) -> None:
        for spec in self._plan.outputs:
            buffer = self._buffers[spec.name]
            if spec.name in self._allocators:
                shape = self._allocators[spec.name].shape
                buffer.resize_host(self._library.check(shape, f"tell the shape of {spec.name}"))
            buffer.download(self._stream)

    def _capture_graph(self) -> None:
        gpu, cuda = self._gpu, self._gpu.cuda
        # Thread-local, so that other lanes may allocate and synchronize meanwhile.
        mode = cuda.cudaStreamCaptureMode.cudaStreamCaptureModeThreadLocal
        gpu.check(cuda.cudaStreamBeginCapture(self._stream, mode), "start capturing a graph")
        with ExitStack() as cleanup:
            try:
                self._execute()
            finally:
                graph = gpu.check(
                    cuda.cudaStreamEndCapture(self._stream),
                    "capture this plan as a graph (leave cuda_graph out)",
                )
                cleanup.callback(lambda: gpu.check(cuda.cudaGraphDestroy(graph), "free a graph"))
            # cudaGraphInstantiate takes other arguments in CUDA 11, which JetPack 5 has.
            self._graph = gpu.check(cuda.cudaGraphInstantiateWithFlags(graph, 0), "prepare a graph")

    def _drop_graph(self) -> None:
        graph, self._graph = self._graph, None
        if graph is not None:
            self._gpu.check(self._gpu.cuda.cudaGraphExecDestroy(graph), "free a graph")


def _new_event(gpu: Gpu, cleanup: ExitStack) -> Any:
    event = gpu.check(gpu.cuda.cudaEventCreate(), "create an event")
    cleanup.callback(lambda: gpu.check(gpu.cuda.cudaEventDestroy(event), "destroy an event"))
    return event


def _no_graph(reason: str) -> EngineError:
    return EngineError(f"A CUDA graph cannot hold this plan, which {reason}. Leave cuda_graph out.")
