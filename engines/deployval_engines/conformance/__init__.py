"""One suite that every engine must pass, built in or not. It needs `onnx` to write its model."""

from deployval_engines.conformance.checks import CHECKS
from deployval_engines.conformance.network import torch_module, write_onnx

__all__ = ["CHECKS", "torch_module", "write_onnx"]
