"""Make FP16, INT8 and TensorRT variants of an ONNX model with the runtimes' own converters."""
