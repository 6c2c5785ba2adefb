"""The fake builder and ONNX parser."""

import os

import onnx

from tests.support.fake_tensorrt.common import Dims, ProfilingVerbosity, Strict, planted, start
from tests.support.fake_tensorrt.plans import FakePlan, declared_shape


class ITensor(Strict):
    name = shape = None
    is_shape_tensor = False


class INetworkDefinition(Strict):
    def __init__(self, strongly_typed):
        self._strongly_typed, self._model, self._inputs = strongly_typed, None, []

    @property
    def num_inputs(self):
        return len(self._inputs)

    def get_input(self, index):
        return self._inputs[index]


class ParserError(Strict):
    def __init__(self, text):
        self._text = text

    def desc(self):
        return self._text


class OnnxParser(Strict):
    _machine = None

    def __init__(self, network, logger):
        self._network, self._errors = network, []

    @property
    def num_errors(self):
        return len(self._errors)

    def get_error(self, index):
        return self._errors[index]

    def parse_from_file(self, model):
        self._machine.demand(isinstance(model, str), "a path must be text")
        if planted(self._machine, "parse_from_file"):
            return False
        self._network._model = loaded = onnx.load(model)
        graph = loaded.graph
        self._errors = [ParserError(f"No plugin {n.op_type}") for n in graph.node if n.domain]
        weights = {tensor.name for tensor in graph.initializer}
        shapes = {node.input[1] for node in graph.node if node.op_type == "Reshape"}
        for declared in (tensor for tensor in graph.input if tensor.name not in weights):
            tensor = ITensor()
            tensor.name, tensor.shape = declared.name, Dims(declared_shape(declared))
            tensor.is_shape_tensor = declared.name in shapes
            self._network._inputs.append(tensor)
        return not self._errors


class IOptimizationProfile(Strict):
    def __init__(self):
        self._ranges = {}

    def set_shape(self, input, min, opt, max):
        if not all(a <= b <= c for a, b, c in zip(min, opt, max, strict=True)):
            raise RuntimeError("The shapes are inconsistent")
        self._ranges[input] = (min, opt, max)


class IBuilderConfig(Strict):
    profiling_verbosity = ProfilingVerbosity.LAYER_NAMES_ONLY

    def __init__(self, machine):
        self._machine, self._flags, self._profiles = machine, {"TF32"}, []

    def set_flag(self, flag):
        self._flags.add(flag.name)

    def clear_flag(self, flag):
        self._flags.discard(flag.name)

    def add_optimization_profile(self, profile):
        if planted(self._machine, "add_optimization_profile"):
            return -1
        self._profiles.append(profile._ranges)
        return len(self._profiles) - 1


class Builder(Strict):
    _machine = None

    def __init__(self, logger):
        start(self._machine, "Builder", logger)

    def create_network(self, flags):
        machine = self._machine
        machine.demand(machine.major >= 10 or flags == 1, "version 8 needs EXPLICIT_BATCH")
        if planted(machine, "create_network"):
            return None
        return INetworkDefinition(machine.major >= 11 or (machine.major == 10 and bool(flags & 2)))

    def create_builder_config(self):
        failed = planted(self._machine, "create_builder_config")
        return None if failed else IBuilderConfig(self._machine)

    def create_optimization_profile(self):
        failed = planted(self._machine, "create_optimization_profile")
        return None if failed else IOptimizationProfile()

    def build_serialized_network(self, network, config):
        machine = self._machine
        if planted(machine, "build_serialized_network"):
            return None
        if fault := self._fault(network, config):
            return machine.log(fault)
        detailed = config.profiling_verbosity is ProfilingVerbosity.DETAILED
        plan = FakePlan(
            machine.version,
            *machine.gpus[machine.device],
            profiles=config._profiles or [{}],
            precision=self._precision(network, config._flags) if detailed else None,
            flags=tuple(sorted(config._flags)),
            strongly_typed=network._strongly_typed,
        )
        machine.builds.append(plan)
        return bytearray(plan.dump(network._model))

    def _fault(self, network, config):
        if network._strongly_typed and config._flags & {"FP16", "INT8"}:
            return "A strongly typed network takes no precision flag"
        if not network._strongly_typed and _is_quantized(network) and "INT8" not in config._flags:
            return "Q/DQ layers need the INT8 flag"
        for tensor in network._inputs:
            if -1 not in tuple(tensor.shape):
                continue
            ranges = next(iter(config._profiles), {}).get(tensor.name)
            if ranges is None:
                return "The network has dynamic inputs, and no profile"
            for shape in ranges:
                if any(s not in (-1, side) for s, side in zip(tensor.shape, shape, strict=True)):
                    return f"The profile does not fit {tensor.name}"
            if len(ranges[0]) == 4 and ranges[0][2] < self._machine.smallest_valid_side:
                return "The smallest shapes violate the network's constraints"
        return None

    def _precision(self, network, flags):
        graph = network._model.graph
        types = {t.data_type for t in graph.initializer}
        types |= {t.type.tensor_type.elem_type for t in graph.input}
        if _is_quantized(network):
            return "int8"
        if network._strongly_typed and onnx.TensorProto.FLOAT16 in types:
            return "fp16"
        if "FP16" in flags and self._machine.has_fast_fp16:
            return "fp16"
        return "tf32" if "TF32" in flags and os.getenv("NVIDIA_TF32_OVERRIDE") != "0" else "fp32"


def _is_quantized(network):
    return any(node.op_type == "DequantizeLinear" for node in network._model.graph.node)
