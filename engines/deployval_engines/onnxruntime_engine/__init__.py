"""ONNX files on ONNX Runtime, with any of its execution providers."""

from deployval_engines.onnxruntime_engine.opening import import_onnxruntime, open_onnxruntime

__all__ = ["import_onnxruntime", "open_onnxruntime"]
