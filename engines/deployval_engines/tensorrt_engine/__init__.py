"""Native TensorRT, through `tensorrt` and `cuda.bindings` and without PyTorch."""

from deployval_engines.tensorrt_engine.opening import build_plan, open_tensorrt

__all__ = ["build_plan", "open_tensorrt"]
