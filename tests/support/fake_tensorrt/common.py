"""Types of the fake `tensorrt` that are the same in every version."""

from enum import Enum

from tests.support.fake_tensorrt.machine import PLANTED

DataType = Enum("DataType", "FLOAT HALF INT8 INT32 INT64 BOOL UINT8 BF16")
TensorIOMode = Enum("TensorIOMode", "INPUT OUTPUT")
TensorLocation = Enum("TensorLocation", "DEVICE HOST")
TensorFormat = Enum("TensorFormat", "LINEAR CHW32")
ProfilingVerbosity = Enum("ProfilingVerbosity", "LAYER_NAMES_ONLY DETAILED")
LayerInformationFormat = Enum("LayerInformationFormat", "JSON")


class Strict:
    """Like a compiled class, it takes no attribute that it does not declare."""

    def __setattr__(self, name, value):
        if not name.startswith("_") and not hasattr(type(self), name):
            raise AttributeError(f"{type(self).__name__} has no attribute {name}")
        super().__setattr__(name, value)


class Dims:
    """No tuple: it equals none, and cannot be hashed."""

    __hash__ = None

    def __init__(self, sides):
        self._sides = tuple(sides)

    def __len__(self):
        return len(self._sides)

    def __getitem__(self, index):
        return self._sides[index]


class ILogger:
    Severity = Enum("Severity", "INTERNAL_ERROR ERROR WARNING INFO VERBOSE")

    def log(self, severity, msg):
        raise NotImplementedError


class IOutputAllocator:
    def reallocate_output(self, tensor_name, memory, size, alignment):
        raise NotImplementedError

    def notify_shape(self, tensor_name, shape):
        raise NotImplementedError


def planted(machine, name):
    """Whether this call is to fail. The reason goes only to the log."""
    if failing := machine.fails(name):
        machine.log(f"{name}: {PLANTED}")
    return failing


def start(machine, name, logger):
    """What the constructors of Builder and Runtime share."""
    machine.demand(machine.has_driver, f"a {name} with no driver, which crashes")
    machine.demand(logger is machine.logger, "plugins were not set up first, or another logger")
    if planted(machine, name):
        raise TypeError("pybind11::init(): factory function returned nullptr")
