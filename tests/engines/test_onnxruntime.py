import os
from types import SimpleNamespace

import numpy as np
import pytest
from onnx import helper

from deployval_engines import EngineError, EngineSettings, nvidia, open_engine
from deployval_engines.conformance import write_onnx
from deployval_engines.conformance.network import images
from deployval_engines.onnxruntime_engine import import_onnxruntime
from deployval_engines.onnxruntime_engine.providers import CPU, CUDA, TENSORRT
from tests.engines.fake_gpu import install_fake_gpu
from tests.engines.graphs import save_graph

node = helper.make_node


def opened(path, **settings):
    return open_engine(path, settings=EngineSettings(**settings))


@pytest.fixture
def gpu(monkeypatch):
    return install_fake_gpu(monkeypatch)


@pytest.mark.parametrize("engine", ["onnxruntime", "openvino"])
def test_external_data_is_found_listed_and_missed(engine, tmp_path):
    (tmp_path / "export").mkdir()
    weight = np.arange(1024, dtype="f").reshape(32, 32)
    path, data = tmp_path / "export/a.onnx", tmp_path / "export/a.data"
    nodes = [node("MatMul", ["x", "w"], ["y"])]
    save_graph(
        path, nodes, {"x": [32, 32]}, {"w": weight}, save_as_external_data=True, location=data.name
    )

    model = open_engine(path, engine)

    assert model.info.files == (str(path), str(data))
    assert np.array_equal(model.infer({"x": np.eye(32, dtype="f")})["y"], weight)
    data.unlink()
    with pytest.raises(EngineError, match="a.data, which does not exist"):
        open_engine(path, engine)


def test_an_output_never_shares_memory_with_the_feed(tmp_path):
    for op in ("Identity", "Flatten"):
        path = save_graph(tmp_path / "a.onnx", [node(op, ["x"], ["y"])], {"x": [1, 4]})
        fed = np.ones((1, 4), "f")
        assert not np.shares_memory(opened(path).infer({"x": fed})["y"], fed)


def test_int8_does_not_overflow_on_any_cpu(tmp_path):
    nodes = [
        node("QuantizeLinear", ["x", "one", "u0"], ["xq"]),
        node("DequantizeLinear", ["xq", "one", "u0"], ["xf"]),
        node("DequantizeLinear", ["w", "one", "s0"], ["wf"]),
        node("Conv", ["xf", "wf"], ["c"]),
        node("QuantizeLinear", ["c", "step", "u0"], ["cq"]),
        node("DequantizeLinear", ["cq", "step", "u0"], ["y"]),
    ]
    weights = {
        "w": np.full((8, 8, 1, 1), 127, np.int8),
        "one": np.array(1, "f"),
        "step": np.array(255 * 8, "f"),
        "u0": np.array(0, np.uint8),
        "s0": np.array(0, np.int8),
    }
    path = save_graph(tmp_path / "a.onnx", nodes, {"x": [1, 8, 4, 4]}, weights)

    y = opened(path).infer({"x": np.full((1, 8, 4, 4), 255, "f")})["y"]

    assert np.unique(y).tolist() == [255 * 127 * 8]


def test_an_fp16_model_on_the_cpu_takes_float32_and_says_what_it_cannot_show(tmp_path):
    engine = opened(write_onnx(tmp_path / "a.onnx", dtype="float16"))

    assert engine.infer({"images": images(1, 0)})["output1"].shape == (1, 64)
    assert engine.info.precision == "fp16-as-fp32"
    assert "overflow" in engine.info.notes[0]


def test_the_runtimes_failures_are_engine_errors_with_no_log(tmp_path, capfd):
    unknown = save_graph(tmp_path / "a.onnx", [node("NoSuchOp", ["x"], ["y"])], {"x": [1]})
    nodes, shape = [node("Reshape", ["x", "shape"], ["y"])], {"shape": np.array([1, 4])}
    frozen_batch = save_graph(tmp_path / "b.onnx", nodes, {"x": ["batch", 4]}, shape)

    with pytest.raises(EngineError, match="cannot load .*NoSuchOp"):
        opened(unknown)
    with pytest.raises(EngineError, match="failed to run .*Reshape"):
        opened(frozen_batch).infer({"x": np.ones((2, 4), "f")})
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"half": True}, "half=True cannot be had on a CPU"),
        ({"device": "cuda:0"}, "no NVIDIA GPU.*driver"),
        ({"provider": "tensorrt"}, "no NVIDIA GPU.*driver"),
        ({"provider": "cudda"}, "has no cudda .*CPUExecutionProvider"),
        ({"cuda_graph": True}, "no use for cuda_graph"),
        ({"provider_options": {"use_tf32": "1"}}, "no options"),
        ({"provider": "cpu", "device": "cuda:0"}, "contradicts"),
        ({"plugins": ("missing.so",)}, "missing.so"),
    ],
)
def test_what_cannot_be_had_is_an_error(settings, message, onnx_file, no_gpu):
    with pytest.raises(EngineError, match=message):
        opened(onnx_file, **settings)


def test_the_gpu_wheel_without_a_gpu_names_the_driver(onnx_file, no_gpu, monkeypatch):
    monkeypatch.setattr(import_onnxruntime(), "get_available_providers", lambda: [CUDA, CPU])
    with pytest.raises(EngineError, match="no NVIDIA GPU.*driver"):
        opened(onnx_file, device="cuda:0")


def test_the_cpu_wheel_with_a_gpu_names_the_wheel(onnx_file, gpu, monkeypatch):
    monkeypatch.setattr(import_onnxruntime(), "get_available_providers", lambda: [CPU])
    with pytest.raises(EngineError, match="pip install onnxruntime-gpu"):
        opened(onnx_file, device="cuda:0")


def test_a_provider_that_takes_no_node_is_an_error(onnx_file):
    if "AzureExecutionProvider" not in import_onnxruntime().get_available_providers():
        pytest.skip("this build has no second provider")
    if not hasattr(import_onnxruntime().InferenceSession, "get_provider_graph_assignment_info"):
        pytest.skip("this release does not say where nodes run")
    with pytest.raises(EngineError, match="took none of the nodes"):
        opened(onnx_file, provider="azure")


def test_a_release_that_cannot_tell_where_nodes_run_says_so(onnx_file, gpu, monkeypatch):
    monkeypatch.delattr(import_onnxruntime().InferenceSession, "get_provider_graph_assignment_info")

    info = opened(onnx_file, device="cuda:0").info

    assert info.cpu_node_share is None
    assert "may have run on the CPU" in info.notes[-1]


def test_falling_back_to_the_cpu_is_an_error_at_loading(onnx_file, gpu, capfd):
    gpu.providers_load = False
    with pytest.raises(EngineError, match="CUDAExecutionProvider did not load.*no cuDNN here"):
        opened(onnx_file, device="cuda:0")
    assert capfd.readouterr() == ("", "")


def test_falling_back_to_the_cpu_is_an_error_during_a_run(onnx_file, gpu):
    engine = opened(onnx_file, device="cuda:0")
    gpu.sessions[0].active = [CPU]
    with pytest.raises(EngineError, match="switched from CUDAExecutionProvider"):
        engine.infer({"images": images(1, 0)})


def test_a_gpu_run_reports_where_it_ran(onnx_file, gpu):
    info = opened(onnx_file, device="cuda").info

    assert (info.device, info.device_name, info.provider) == ("cuda:0", "Fake GPU", CUDA)
    assert info.cpu_node_share == 0.25
    with pytest.raises(EngineError, match=r"no GPU cuda:1.*cuda:0 \(Fake GPU\)"):
        opened(onnx_file, device="cuda:1")


def test_tf32_is_off_unless_asked_for_and_labelled_when_on(onnx_file, gpu):
    asked = [{}, {"fast_math": True}, {"provider_options": {"use_tf32": "1"}}]

    labels = [opened(onnx_file, device="cuda:0", **each).info.precision for each in asked]

    assert labels == ["fp32", "tf32", "tf32"]
    assert [session.options[CUDA]["use_tf32"] for session in gpu.sessions] == ["0", "1", "1"]


def test_the_tensorrt_provider_never_calls_tf32_fp32(onnx_file, gpu, monkeypatch):
    with monkeypatch.context() as late:
        late.setattr(nvidia, "cuda_has_started", lambda: True)
        assert opened(onnx_file, provider="tensorrt", fast_math=True).info.precision == "tf32"
        with pytest.raises(EngineError, match="NVIDIA_TF32_OVERRIDE=0"):
            opened(onnx_file, provider="tensorrt")

    assert opened(onnx_file, provider="tensorrt").info.precision == "fp32"
    assert os.environ["NVIDIA_TF32_OVERRIDE"] == "0"


def test_the_tensorrt_providers_plans_are_cached_by_content_and_precision(onnx_file, gpu):
    for half in (False, False, True):
        opened(onnx_file, provider="tensorrt", half=half, batch=8)
    opened(write_onnx(onnx_file, dtype="float16"), provider="tensorrt", half=True, batch=8)

    options = [session.options[TENSORRT] for session in gpu.sessions]
    folders = [each["trt_engine_cache_path"] for each in options]
    assert folders[0] == folders[1] and len(set(folders)) == 3
    assert options[0]["trt_profile_max_shapes"] == "images:8x3x16x16"


def test_half_on_cuda_needs_an_fp16_file(onnx_file, gpu):
    with pytest.raises(EngineError, match="deployval convert"):
        opened(onnx_file, device="cuda:0", half=True)


@pytest.mark.parametrize(
    ("provider", "option"), [("cuda", "enable_cuda_graph"), ("tensorrt", "trt_cuda_graph_enable")]
)
def test_a_cuda_graph_is_never_replayed_on_buffers_that_move(onnx_file, gpu, provider, option):
    with pytest.raises(EngineError, match="cuda_graph=True"):
        opened(onnx_file, provider=provider, provider_options={option: "True"})


def test_a_cuda_graph_keeps_one_shape(tmp_path, gpu):
    path = save_graph(tmp_path / "a.onnx", [node("Relu", ["x"], ["y"])], {"x": ["n", "w"]})
    engine = opened(path, device="cuda:0", cuda_graph=True, batch=2, streams=4)
    engine.infer({"x": np.ones((2, 3), "f")})

    assert (engine.info.inputs[0].shape, engine.info.streams) == ((2, None), 1)
    with pytest.raises(EngineError, match="captured with x of shape"):
        engine.infer({"x": np.ones((2, 4), "f")})


@pytest.mark.parametrize(("status", "started"), [(3, False), (0, True)])
def test_a_driver_that_is_only_loaded_has_not_started_cuda(status, started, monkeypatch):
    driver = SimpleNamespace(cuDeviceGetCount=lambda count: status)
    monkeypatch.setattr(nvidia.ctypes, "CDLL", lambda name, mode: driver)

    assert nvidia.cuda_has_started() is started


def test_a_good_feed_does_not_excuse_the_next_one(tmp_path):
    path = save_graph(tmp_path / "a.onnx", [node("Neg", ["x"], ["y"])], {"x": [2, 2]})
    engine, good = opened(path), np.array([[1, 2], [3, 4]], "f")
    bad = {"the shape": {"x": good[:1]}, "int32": {"x": good.astype("i")}, "inputs": {"z": good}}

    for fed in (good, good, good.T, good.T, good.astype("d"), good.astype("d"), good + 1):
        assert np.array_equal(engine.infer({"x": fed})["y"], -fed)
    for cause, feed in bad.items():
        engine.infer({"x": good})
        with pytest.raises(EngineError, match=cause):
            engine.infer(feed)


def test_a_failed_call_gives_its_stream_back(tmp_path):
    nodes, weights = [node("MatMul", ["x", "w"], ["y"])], {"w": np.eye(2, dtype="f")}
    engine = opened(save_graph(tmp_path / "a.onnx", nodes, {"x": ["n", "k"]}, weights))

    with pytest.raises(EngineError, match="ONNX Runtime failed to run"):
        engine.infer({"x": np.ones((1, 3), "f")})
    assert engine.infer({"x": np.ones((1, 2), "f")})["y"].tolist() == [[1, 1]]
