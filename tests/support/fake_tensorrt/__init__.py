"""A strict stand-in for `tensorrt` and `cuda.bindings.runtime` that computes with ONNX Runtime.

Device memory is separate and starts as junk, queued work happens only at a synchronization, and
failure is a return value. It says nothing about TensorRT's numbers, speed or memory.
"""

import sys

from tests.support.fake_tensorrt.cuda_runtime import new_cuda_runtime
from tests.support.fake_tensorrt.machine import Machine
from tests.support.fake_tensorrt.trt import new_tensorrt

VERSIONS = ("8.6.1", "10.3.0", "11.4.0")


def install_fake_tensorrt(monkeypatch, version="10.3.0"):
    machine = Machine(version)
    monkeypatch.setitem(sys.modules, "cuda.bindings.runtime", new_cuda_runtime(machine))
    monkeypatch.setitem(sys.modules, "tensorrt", new_tensorrt(machine))
    return machine
