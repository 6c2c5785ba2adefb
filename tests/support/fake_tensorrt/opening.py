"""Short ways to open a model with the TensorRT engine."""

from contextlib import closing
from pathlib import Path

from deployval_engines.protocol import EngineSettings
from deployval_engines.tensorrt_engine import open_tensorrt
from tests.support.fake_tensorrt import models
from tests.support.fake_tensorrt.plans import FakePlan


def opened(model, **settings):
    """A file, or an ONNX model that is first saved in the working folder."""
    path = model if isinstance(model, Path) else models.saved(model, Path("model.onnx"))
    return closing(open_tensorrt(path, EngineSettings(**settings)))


def info_of(model, **settings):
    with opened(model, **settings) as engine:
        return engine.info


def plan_file(model=None, name="model.engine", header=b"", **how_built):
    """A plan that some other program built."""
    path = Path(name)
    path.write_bytes(header + FakePlan(**how_built).dump(model or models.convolution((1, 3, 4, 6))))
    return path
