"""The builder path, through TensorRT-RTX: NVIDIA's sister product, which builds with no GPU.

It has the interface of TensorRT 11 but other operators, and cannot run a plan here.
"""

import importlib
import json
import sys
from pathlib import Path

import numpy as np
import pytest

from deployval_engines.errors import EngineError
from deployval_engines.protocol import EngineSettings
from deployval_engines.tensorrt_engine import build_plan
from deployval_engines.tensorrt_engine.plan_file import read_plan_file
from tests.support.fake_tensorrt import install_fake_tensorrt, models
from tests.support.fake_tensorrt.models import HALF, convolution, saved
from tests.support.fake_tensorrt.opening import opened

pytestmark = pytest.mark.full


@pytest.fixture(autouse=True)
def rtx(side_install, monkeypatch):
    monkeypatch.syspath_prepend(side_install("tensorrt-rtx"))
    rtx = importlib.import_module("tensorrt_rtx_bindings")
    install_fake_tensorrt(monkeypatch)  # for its GPU
    monkeypatch.setitem(sys.modules, "tensorrt", rtx)
    monkeypatch.setattr(rtx, "__version__", "11.0.0")
    return rtx


@pytest.fixture
def builds(rtx, monkeypatch):
    """What each real build was configured with, and whether it gave a plan."""
    seen, build = [], rtx.Builder.build_serialized_network

    def watched(builder, network, config):
        plan = build(builder, network, config)
        seen.append({"built": plan is not None, "tf32": config.get_flag(rtx.BuilderFlag.TF32)})
        return plan

    monkeypatch.setattr(rtx.Builder, "build_serialized_network", watched)
    return seen


def built(model, **settings):
    path = model if isinstance(model, Path) else saved(model, Path("model.onnx"))
    build_plan(path, Path("model.plan"), EngineSettings(**settings))
    return read_plan_file(Path("model.plan"))


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        (convolution((1, 3, 4, 6)), {}),
        (convolution((1, 3, 4, 6)), {"fast_math": True}),
        (convolution(("n", 3, "h", "w"), metadata={"imgsz": "[64, 96]"}), {}),
        (models.with_target_sizes(), {"batch": 4}),
        (convolution(dtype=HALF), {"half": True}),
        (models.quantized_convolution(), {}),
    ],
    ids=["static", "tf32", "profile", "two inputs", "fp16", "qdq"],
)
def test_a_real_builder_takes_the_adapters_configuration(builds, model, settings):
    file = built(model, **settings)

    assert builds == [{"built": True, "tf32": "fast_math" in settings}]
    assert file.plan == Path("model.plan").read_bytes()  # not mistaken for one with a header
    assert file.metadata == {entry.key: entry.value for entry in model.metadata_props}


def test_external_weights_are_found_from_another_folder(builds):
    Path("models").mkdir()
    external = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}
    built(saved(convolution(), Path("models/a.onnx"), **external))

    assert [build["built"] for build in builds] == [True]


def test_a_failed_build_is_tried_again_at_the_one_size(builds):
    with pytest.raises(EngineError, match=r"for images \[1\.\.8, 3, 48, 48\]"):
        built(models.traced_at(64), image_size=(48, 48))

    assert [build["built"] for build in builds] == [False, False]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (models.unknown_operator(), "cannot parse.*[Pp]lugin"),
        (models.quantized_convolution(np.uint8, zero=3), "cannot parse model.onnx: .+"),
        (models.traced_at(64), r"could not build.*\[1\.\.8, 3, 32, 32\].*: (?!it logged no)"),
        (models.reshape(), "values of the input shape"),
        (convolution(), "deployval convert"),
    ],
    ids=["operator", "unsigned qdq", "impossible shapes", "shape input", "half"],
)
def test_a_real_refusal_becomes_an_error_with_its_reason(model, message):
    with pytest.raises(EngineError, match=message):
        built(model, image_size=(32, 32), half="convert" in message)
    assert not Path("model.plan").exists()


def test_a_real_runtime_that_refuses_a_file_gives_an_error():
    Path("junk.plan").write_bytes(np.random.default_rng(0).bytes(4096))
    with pytest.raises(EngineError, match=r"junk\.plan is not a plan.*TensorRT said: .+"):
        opened(Path("junk.plan"))


def test_a_real_detector_builds_and_keeps_its_metadata(test_data):
    built(test_data / "models" / "yolo11n.onnx")

    assert json.loads(Path("model.plan.json").read_text())["task"] == "detect"
    assert Path("model.plan").stat().st_size > 5_000_000  # 2.6 million weights
