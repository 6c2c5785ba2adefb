import ast
import json
import sys
from pathlib import Path

import pytest
from numpy.testing import assert_array_equal

from deployval_engines import nvidia
from deployval_engines.errors import EngineError, MissingPackageError
from tests.support.fake_tensorrt import running
from tests.support.fake_tensorrt.models import convolution, convolved, images
from tests.support.fake_tensorrt.opening import info_of, opened, plan_file


def test_a_bare_plan_runs_and_claims_no_precision(machine):
    with opened(plan_file(name="model.plan")) as engine:
        assert_array_equal(engine.infer({"images": images(1)})["out"], convolved(images(1)))

    assert (engine.info.metadata, engine.info.files) == ({}, ("model.plan",))
    assert (engine.info.device, engine.info.device_name) == ("cuda:0", "Fake GPU")
    assert engine.info.precision == "unknown"
    assert "profilingVerbosity" in engine.info.notes[0]


def test_an_ultralytics_header_gives_the_strings_of_its_onnx_export(machine):
    native = {
        "author": "Ultralytics",
        "stride": 32,
        "imgsz": [4, 6],
        "names": {0: "chat noir é", 1: "it's"},
        "args": {"nms": False, "batch": 1},
        "end2end": False,
    }
    header = json.dumps(native).encode()
    info = info_of(plan_file(header=len(header).to_bytes(4, "little") + header))

    assert info.metadata == {key: str(value) for key, value in native.items()}
    assert ast.literal_eval(info.metadata["names"]) == native["names"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_libreyolo_sidecar_gives_the_strings_of_its_onnx_export(machine, encoding):
    native = {"model_family": "yolo9", "names": {"0": "cat"}, "imgsz": 640, "dynamic": True}
    Path("model.engine.json").write_text(json.dumps(native, indent=2), encoding=encoding)
    info = info_of(plan_file())

    assert info.metadata == {
        "model_family": "yolo9",
        "names": '{"0": "cat"}',
        "imgsz": "640",
        "dynamic": "True",
    }
    assert info.files == ("model.engine", "model.engine.json")


@pytest.mark.parametrize("text", ["", "{", "[1]"])
def test_a_damaged_sidecar_is_named_and_not_ignored(machine, text):
    Path("model.engine.json").write_text(text)
    with pytest.raises(EngineError, match=r"model\.engine\.json should hold"):
        opened(plan_file())


@pytest.mark.parametrize(
    ("how_built", "message"),
    [
        ({"version": "8.6.1"}, r"another version of TensorRT than this one, 10\.3\.0"),
        ({"capability": (7, 5)}, r"another GPU than this one, Fake GPU \(compute 8\.6\)"),
        ({"header": b"\x02\0\0\0no"}, "is not a plan"),
        ({"host_code": True}, "trust=True"),
        ({"plugin": "Mystery"}, "needs a plugin.*Mystery"),
        ({"dtypes": {"out": "BF16"}}, "out is BF16"),
        ({"layouts": {"images": "CHW32"}}, "layout CHW32"),
    ],
)
def test_a_plan_that_cannot_run_here_gets_the_cause(machine, how_built, message):
    with pytest.raises(EngineError, match=message):
        opened(plan_file(**how_built))


def test_a_plan_that_was_cut_short_is_refused(machine):
    path = plan_file()
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(EngineError, match="cut short"):
        opened(path)


@pytest.mark.parametrize(
    ("logged", "message"),
    [
        ("Error Code 1: Cuda Runtime (out of memory)", "does not fit in the free memory"),
        ("Error Code 1: Cuda Runtime (cudaError 35)", "CUDA failed"),
        ("Platform specific tag mismatch detected", "another operating system"),
    ],
)
def test_a_fault_of_the_machine_is_not_blamed_on_the_file(machine, monkeypatch, logged, message):
    monkeypatch.setattr(running.Runtime, "deserialize_cuda_engine", lambda *_: machine.log(logged))
    with pytest.raises(EngineError, match=message):
        opened(plan_file())


def test_trust_allows_a_plan_with_host_code(machine):
    assert info_of(plan_file(host_code=True), trust=True).name == "tensorrt"


def test_a_plan_from_a_similar_gpu_runs_with_a_note(machine):
    assert "another model of GPU" in info_of(plan_file(gpu="Other GPU")).notes[0]


def test_a_plugin_library_is_registered_once_and_before_the_plan_loads(machine, plugin_library):
    for _ in range(2):
        info_of(plan_file(plugin="libmystery"), plugins=(plugin_library,))

    assert machine.plugins == [str(Path(plugin_library).resolve())]


def test_a_missing_plugin_library_is_named(machine):
    with pytest.raises(EngineError, match=r"absent\.so cannot be loaded"):
        opened(plan_file(), plugins=("absent.so",))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"device": "cpu"}, "only on NVIDIA GPUs"),
        ({"device": "cuda:2"}, "cuda:2 was asked for, but CUDA sees 2"),
        ({"provider": "CUDAExecutionProvider"}, "provider"),
        ({"half": True, "amp_dtype": "bfloat16"}, "amp_dtype"),
    ],
)
def test_a_setting_that_cannot_be_honored_is_refused(machine, settings, message):
    with pytest.raises(EngineError, match=message):
        opened(convolution(), **settings)


def test_with_no_driver_tensorrt_is_never_touched(machine):
    machine.has_driver = False
    with pytest.raises(EngineError, match=r"needs an NVIDIA GPU.*cudaErrorInsufficientDriver"):
        opened(plan_file())

    assert [name for name, _ in machine.calls] == ["cudaGetDeviceCount"]


@pytest.mark.parametrize(
    ("module", "package"), [("tensorrt", "tensorrt"), ("cuda.bindings.runtime", "cuda-bindings")]
)
def test_a_missing_package_gets_its_pip_line(machine, monkeypatch, module, package):
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.setattr(nvidia, "gpu_name", lambda index: "Fake GPU")
    with pytest.raises(MissingPackageError, match=f"pip install {package}"):
        opened(plan_file())


def test_a_tensorrt_that_is_too_old_is_named(machine, monkeypatch):
    monkeypatch.setattr(sys.modules["tensorrt"], "__version__", "8.2.1.8")
    with pytest.raises(EngineError, match=r"8\.2\.1\.8 is installed"):
        opened(plan_file())
