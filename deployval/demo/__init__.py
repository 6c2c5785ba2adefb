"""A small trained detector and the drawings it detects, for trying deployval offline."""

from pathlib import Path

MODEL: Path = Path(__file__).with_name("shapes.onnx")
