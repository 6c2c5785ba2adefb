"""The fake runtime, engine, inspector and execution context."""

import json
import math
import threading

import numpy as np

from tests.support.fake_tensorrt import plans
from tests.support.fake_tensorrt.common import (
    DataType,
    Dims,
    IOutputAllocator,
    Strict,
    TensorFormat,
    TensorIOMode,
    TensorLocation,
    planted,
    start,
)

COMPUTE_MS = 2.0  # made up
_DATA_TYPES = {"float32": "FLOAT", "float16": "HALF"}
_LAYERS = {
    "fp32": ("Float", "f32f32_f32f32_f32"),
    "tf32": ("Float", "f32f32_tf32f32_f32"),
    "fp16": ("Half", "f16f16_f16f16_f16"),
    "int8": ("Int8", "i8i8_i8i32_f32"),
}


class Runtime(Strict):
    _machine = None
    engine_host_code_allowed = False

    def __init__(self, logger):
        start(self._machine, "Runtime", logger)

    def deserialize_cuda_engine(self, serialized_engine):
        machine = self._machine
        if planted(machine, "deserialize_cuda_engine"):
            return None
        if bytes(serialized_engine[:4]) != plans.MAGIC:
            return machine.log("Serialization assertion magicTagRead == kMAGIC_TAG failed.")
        try:
            plan, network = plans.load(serialized_engine)
        except Exception:
            return machine.log("The size in the header does not match the archive.")
        name, capability = machine.gpus[machine.device]
        if plan.version != machine.version:
            return machine.log("Serialization assertion failed. Version tag does not match.")
        if tuple(plan.capability) != capability:
            return machine.log("The engine plan file is generated on an incompatible device.")
        if plan.host_code and not self.engine_host_code_allowed:
            return machine.log("The engine has host code, which is not allowed.")
        if plan.plugin and not any(plan.plugin in path for path in machine.plugins):
            return machine.log(f"Cannot find plugin: {plan.plugin}")
        if plan.gpu != name:
            machine.log("Using an engine plan file across different models of devices", "WARNING")
        return ICudaEngine(machine, plan, network)


class ICudaEngine(Strict):
    def __init__(self, machine, plan, network):
        self._machine, self._plan, self._network = machine, plan, network
        self._device, self._contexts = machine.device, 0
        self._names = [*network.outputs, *network.inputs]  # no order is promised
        self._is_dynamic = any(-1 in network.shapes[name] for name in network.inputs)

    @property
    def num_io_tensors(self):
        return len(self._names)

    @property
    def num_optimization_profiles(self):
        return len(self._plan.profiles)

    def get_tensor_name(self, index):
        return self._names[index]

    def get_tensor_mode(self, name):
        return TensorIOMode.INPUT if name in self._network.inputs else TensorIOMode.OUTPUT

    def get_tensor_shape(self, name):
        return Dims(self._network.shapes[name])

    def _dtype(self, name):
        dtype = self._network.dtypes[name]
        return np.dtype(np.int32) if dtype == np.int64 and self._machine.major < 10 else dtype

    def get_tensor_dtype(self, name):
        dtype = self._dtype(name).name
        return DataType[self._plan.dtypes.get(name) or _DATA_TYPES.get(dtype, dtype.upper())]

    def get_tensor_format(self, name):
        return TensorFormat[self._plan.layouts.get(name, "LINEAR")]

    def get_tensor_location(self, name):
        return TensorLocation.HOST if name in self._plan.on_host else TensorLocation.DEVICE

    def get_tensor_profile_shape(self, name, profile_index):
        return [Dims(shape) for shape in self._plan.profiles[profile_index][name]]

    def create_execution_context(self):
        machine = self._machine
        if planted(machine, "create_execution_context"):
            return None
        self._contexts += 1
        shares = self._is_dynamic and self._contexts > len(self._plan.profiles)
        machine.demand(machine.major >= 10 or not shares, "version 8 cannot share a profile")
        context = IExecutionContext(self)
        machine.contexts.add(context)
        return context

    def create_engine_inspector(self):
        return EngineInspector(self)


class EngineInspector(Strict):
    execution_context = None

    def __init__(self, engine):
        self._engine = engine

    def get_engine_information(self, format):
        engine, context = self._engine, self.execution_context
        if engine._plan.precision is None:
            return json.dumps({"Layers": ["conv"]})
        dtype, kernel = _LAYERS[engine._plan.precision]
        if engine._is_dynamic and (context is None or context._missing()):
            dtype = "N/A due to dynamic shapes"
        tensors = [{"Datatype" if engine._machine.major >= 11 else "Format/Datatype": dtype}]
        layer = {"LayerType": "CaskConvolution", "Inputs": tensors, "Outputs": tensors}
        if engine._plan.precision == "tf32":
            layer["TacticName"] = f"sm80_xmma_fprop_implicit_gemm_{kernel}"
        return json.dumps({"Layers": [layer]})


class IExecutionContext(Strict):
    def __init__(self, engine):
        self._engine, self._machine, self._network = engine, engine._machine, engine._network
        self._profile, self._addresses, self._allocators = 0, {}, {}
        self._in_use = threading.Lock()
        self._reset_shapes()

    def _reset_shapes(self):
        shapes = self._network.shapes
        self._shapes = {n: shapes[n] for n in self._network.inputs if -1 not in shapes[n]}
        self._inferred, self._has_run = None, False

    def _missing(self):
        return [name for name in self._network.inputs if name not in self._shapes]

    def _refuse(self, reason):
        self._machine.log(reason)
        return False

    def set_optimization_profile_async(self, profile_index, stream_handle):
        if planted(self._machine, "set_optimization_profile_async"):
            raise RuntimeError("the profile was not set")
        self._machine.demand(type(stream_handle) is int, "a stream is passed as an int")
        self._machine.enqueue(stream_handle, lambda: None)
        self._profile = profile_index
        self._reset_shapes()
        return True

    def set_input_shape(self, name, shape):
        if planted(self._machine, "set_input_shape"):
            return False
        declared = self._network.shapes[name]
        low, _, high = self._engine._plan.profiles[self._profile].get(name, [declared] * 3)
        if len(shape) != len(low) or not all(map(lambda a, b, c: a <= b <= c, low, shape, high)):
            return self._refuse(f"{shape} does not satisfy the optimization profile")
        if self._shapes.get(name) != tuple(shape):
            self._shapes[name], self._inferred, self._has_run = tuple(shape), None, False
        return True

    def set_tensor_address(self, name, memory):
        if planted(self._machine, "set_tensor_address"):
            return False
        self._machine.get(memory, self._kind(name))
        self._addresses[name] = memory
        return True

    def set_output_allocator(self, name, output_allocator):
        if planted(self._machine, "set_output_allocator"):
            return False
        self._machine.demand(isinstance(output_allocator, IOutputAllocator), "no allocator")
        self._allocators[name] = output_allocator
        return True

    def infer_shapes(self):
        if planted(self._machine, "infer_shapes"):
            raise RuntimeError("Error in inferring shapes")
        if self._missing():
            return self._missing()
        feed = {name: np.zeros(shape) for name, shape in self._shapes.items()}
        for name in set(self._engine._plan.on_host).intersection(feed):
            feed[name] = self._view(name, self._shapes[name], self._addresses)
        try:
            self._inferred = {name: a.shape for name, a in self._network.run(feed).items()}
        except Exception as error:
            self._machine.log(f"The shapes do not fit together: {error}")
            raise RuntimeError("Error in inferring shapes") from None
        return []

    def get_tensor_shape(self, name):
        if self._inferred is None or name in self._network.data_dependent:
            return Dims(self._network.shapes[name])
        return Dims(self._inferred[name])

    def _kind(self, name):
        return "pinned" if name in self._engine._plan.on_host else "device"

    def _view(self, name, shape, addresses):
        dtype = self._engine._dtype(name)
        size = math.prod(shape) * dtype.itemsize
        data = self._machine.bytes_at(addresses[name], self._kind(name), size)
        return data.view(dtype).reshape(shape)

    def execute_async_v3(self, stream_handle):
        machine = self._machine
        machine.demand(type(stream_handle) is int, "a stream is passed as an int")
        machine.demand(machine.device == self._engine._device, "the wrong device is current")
        if planted(machine, "execute_async_v3"):
            return False
        unbound = set(self._engine._names) - self._addresses.keys() - self._allocators.keys()
        if self._missing() or unbound:
            return self._refuse(f"No shape for {self._missing()}, no address for {unbound}")
        if machine.get(stream_handle, "stream").captured is not None:
            machine.demand(self._has_run, "a capture before the first run with these shapes")
        self._has_run = True
        # Frozen here, as a captured graph freezes them.
        shapes, addresses, results = dict(self._shapes), dict(self._addresses), {}

        def compute():
            results.update(
                self._network.run({n: self._view(n, shapes[n], addresses) for n in shapes})
            )

        def finish():
            machine.demand(self._in_use.acquire(blocking=False), "two threads share a context")
            compute()
            for name, array in results.items():
                self._view(name, array.shape, addresses)[...] = array
            machine.clock_ms += COMPUTE_MS
            self._in_use.release()

        if self._allocators:
            machine.drain(stream_handle)  # it has to wait for the counts
            compute()
            if not all(self._allocate(name, results[name], addresses) for name in self._allocators):
                return self._refuse("An output could not be allocated")
        machine.enqueue(stream_handle, finish)
        return True

    def _allocate(self, name, array, addresses):
        allocator = self._allocators[name]
        try:
            # An upper bound: only the notified shape says how much of it is the result.
            addresses[name] = allocator.reallocate_output(name, None, 2 * array.nbytes, 256)
        except Exception:
            return False  # the bindings swallow it
        if addresses[name] and not planted(self._machine, "notify_shape"):
            allocator.notify_shape(name, Dims(array.shape))
        return bool(addresses[name])
