import pytest

from deployval_engines import nvidia
from deployval_engines.conformance import write_onnx


@pytest.fixture
def onnx_file(tmp_path):
    return write_onnx(tmp_path / "model.onnx")


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr(nvidia, "_DRIVER", "libno-such-driver.so")


@pytest.fixture
def torch():
    return pytest.importorskip("torch")
