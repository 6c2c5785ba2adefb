"""Each built-in engine, model format, device and precision that the suite covers."""

from __future__ import annotations

import importlib.util
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from deployval_engines import nvidia
from deployval_engines.conformance import network
from deployval_engines.conformance.checks import LARGEST_BATCH
from deployval_engines.errors import EngineError
from deployval_engines.openvino_engine import import_openvino
from deployval_engines.protocol import Engine, EngineSettings
from deployval_engines.pytorch_engine import import_torch
from deployval_engines.registry import open_engine


def _onnx(folder: Path) -> Path:
    return network.write_onnx(folder / "free.onnx")


def _fixed_onnx(folder: Path) -> Path:
    return network.write_onnx(folder / "fixed.onnx", batch=2)


def _half_onnx(folder: Path) -> Path:
    return network.write_onnx(folder / "half.onnx", dtype="float16")


def _ir(folder: Path) -> Path:
    openvino = import_openvino()
    model = openvino.Core().read_model(_onnx(folder))
    openvino.save_model(model, folder / "model.xml", compress_to_fp16=False)
    return folder / "model.xml"


def _module(_: Path) -> Any:
    return network.torch_module()


def _torchscript(folder: Path) -> Path:
    torch = import_torch()
    example = torch.tensor(network.images(2, seed=0))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that TorchScript is deprecated
        torch.jit.trace(network.torch_module().eval(), example).save(folder / "model.torchscript")
    return folder / "model.torchscript"


def _program(folder: Path) -> Path:
    torch = import_torch()
    example = (torch.tensor(network.images(2, seed=0)),)
    free = ({0: torch.export.Dim("batch", max=LARGEST_BATCH)},)
    program = torch.export.export(network.torch_module().eval(), example, dynamic_shapes=free)
    torch.export.save(program, folder / "model.pt2")
    return folder / "model.pt2"


@dataclass(frozen=True)
class Case:
    engine: str
    variant: str
    make_model: Callable[[Path], Any]  # in the given folder
    settings: EngineSettings
    precision: str = "fp32"  # what the engine must report

    def __str__(self) -> str:
        return f"{self.engine} {self.settings.device} {self.variant}".strip()

    def open(self, model: Any) -> Engine:
        return open_engine(model, self.engine, self.settings)

    def why_unavailable(self) -> str | None:
        package = {"pytorch": "torch"}.get(self.engine, self.engine)
        if importlib.util.find_spec(package) is None:
            return f"{package} is not installed"
        try:
            if self.settings.device != "cpu":
                nvidia.gpu_names()
        except EngineError:
            return "no NVIDIA GPU"
        return None


_CPU = EngineSettings(device="cpu", threads=1, streams=2, batch=LARGEST_BATCH)
_GPU = replace(_CPU, device="cuda:0")
_HALF = replace(_GPU, half=True)
_GRAPH = replace(_GPU, cuda_graph=True)

# One for each way to run a model: what `doctor` tries.
BASIC_CASES = (
    Case("onnxruntime", "", _onnx, _CPU),
    Case("onnxruntime", "", _onnx, _GPU),
    Case("onnxruntime", "TensorRT provider", _onnx, replace(_GPU, provider="tensorrt")),
    Case("tensorrt", "", _onnx, _GPU),
    Case("pytorch", "", _module, _CPU),
    Case("pytorch", "", _module, _GPU),
    Case("openvino", "", _onnx, _CPU),
)
CASES = (
    *BASIC_CASES,
    Case("onnxruntime", "fixed batch", _fixed_onnx, _CPU),
    Case("onnxruntime", "FP16", _half_onnx, _CPU, "fp16-as-fp32"),
    Case("onnxruntime", "FP16", _half_onnx, _HALF, "fp16"),
    Case("onnxruntime", "CUDA graph", _onnx, _GRAPH),
    Case("onnxruntime", "TensorRT provider FP16", _onnx, replace(_HALF, provider="trt"), "fp16"),
    Case("tensorrt", "FP16", _half_onnx, _HALF, "fp16"),
    Case("tensorrt", "CUDA graph", _fixed_onnx, replace(_GRAPH, batch=None)),
    Case("pytorch", "TorchScript", _torchscript, _CPU),
    Case("pytorch", "TorchScript", _torchscript, _GPU),
    Case("pytorch", ".pt2", _program, replace(_CPU, trust=True)),
    Case("pytorch", ".pt2", _program, replace(_GPU, trust=True)),
    Case("pytorch", "FP16", _module, _HALF, "fp16"),
    Case("openvino", "IR", _ir, _CPU),
    Case("openvino", "FP16", _half_onnx, _CPU, "fp16-as-fp32"),
)
