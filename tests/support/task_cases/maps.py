"""Small generated datasets, and real ONNX models that score well on them."""

CASES = []
