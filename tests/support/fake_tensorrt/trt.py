"""The fake `tensorrt` module, with only the names that its version has."""

from enum import IntEnum
from types import ModuleType

from tests.support.fake_tensorrt import building, common, running
from tests.support.fake_tensorrt.common import Strict, planted

_BUILDER_FLAGS = {8: "FP16 INT8 TF32", 10: "FP16 INT8 TF32", 11: "TF32"}
_CREATION_FLAGS = {
    8: {"EXPLICIT_BATCH": 0},
    10: {"EXPLICIT_BATCH": 0, "STRONGLY_TYPED": 1},
    11: {"STRONGLY_TYPED": 0},
}
_CLASSES = {
    common: "DataType TensorIOMode TensorLocation TensorFormat ProfilingVerbosity "
    "LayerInformationFormat Dims ILogger IOutputAllocator",
    building: "ITensor INetworkDefinition ParserError IOptimizationProfile IBuilderConfig",
    running: "ICudaEngine EngineInspector IExecutionContext",
}


class IPluginRegistry(Strict):
    def __init__(self, machine):
        self._machine = machine

    def load_library(self, plugin_path):
        if planted(self._machine, "load_library") or plugin_path in self._machine.plugins:
            return None
        self._machine.plugins.append(plugin_path)
        return object()


def new_tensorrt(machine):
    def init_libnvinfer_plugins(logger, namespace):
        machine.demand(machine.has_driver, "TensorRT was used with no driver")
        machine.logger = machine.logger or logger
        return not planted(machine, "init_libnvinfer_plugins")

    def get_plugin_registry():
        return None if planted(machine, "get_plugin_registry") else IPluginRegistry(machine)

    module = ModuleType("tensorrt")
    module.__version__ = machine.version
    members = [getattr(home, name) for home, names in _CLASSES.items() for name in names.split()]
    members += [
        type(base.__name__, (base,), {"_machine": machine})
        for base in (building.Builder, building.OnnxParser, running.Runtime)
    ]
    members += [
        IPluginRegistry,
        IntEnum("BuilderFlag", _BUILDER_FLAGS[machine.major]),
        IntEnum("NetworkDefinitionCreationFlag", _CREATION_FLAGS[machine.major]),
        init_libnvinfer_plugins,
        get_plugin_registry,
    ]
    for member in members:
        setattr(module, member.__name__, member)
    return module
