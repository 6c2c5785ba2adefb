import sys
from pathlib import Path

import pytest
from numpy.testing import assert_array_equal

from deployval_engines.errors import EngineError
from deployval_engines.onnx_graph import OnnxGraph
from deployval_engines.protocol import EngineSettings, TensorSpec
from deployval_engines.tensorrt_engine import build_plan
from deployval_engines.tensorrt_engine.profiles import describe, profiles_to_try
from tests.support.fake_tensorrt import install_fake_tensorrt, models
from tests.support.fake_tensorrt.models import HALF, WEIGHTS, convolution, convolved, images, saved
from tests.support.fake_tensorrt.opening import info_of, opened, plan_file

FREE = (None, 3, None, None)


def cached_files():
    return list(Path("cache/tensorrt").iterdir())


def test_a_plan_is_built_once_and_keeps_the_models_metadata(any_version):
    path = saved(convolution(metadata={"names": "{0: 'cat'}"}), Path("a.onnx"))
    first, second = info_of(path), info_of(path.rename("renamed.onnx"))

    assert len(any_version.builds) == len(cached_files()) == 1
    assert first.metadata == second.metadata == {"names": "{0: 'cat'}"}
    assert (second.files, second.max_batch) == (("renamed.onnx",), 8)


def test_whatever_decides_the_plan_builds_another(machine, monkeypatch):
    model = convolution(("n", 3, "h", "w"), metadata={"imgsz": "32"})
    changes = [{}, {"batch": 2}, {"image_size": (32, 64)}, {"half": True}, {"fast_math": True}]
    for settings in changes:
        info_of(model, **settings)
    machine.gpus[0] = ("Other GPU", (8, 6))
    info_of(model)
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
    info_of(model)
    install_fake_tensorrt(monkeypatch, "10.4.0").gpus[0] = machine.gpus[0]
    info_of(model)

    assert len(cached_files()) == len(changes) + 3


def test_what_does_not_decide_the_plan_builds_no_other(machine):
    for settings in (
        {},
        {"batch": 4},
        {"image_size": (8, 8)},
        {"streams": 2},
        {"cuda_graph": True},
    ):
        info_of(convolution((1, 3, 4, 6)), **settings)

    assert len(machine.builds) == 1


def test_new_weights_in_external_data_are_not_answered_from_the_cache(machine):
    external = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}
    Path("models").mkdir()
    path = saved(convolution(), Path("models/a.onnx"), **external)
    info_of(path)
    Path("models/weights.bin").write_bytes((2 * WEIGHTS).tobytes())

    with opened(path) as engine:
        assert_array_equal(engine.infer({"images": images(1)})["out"], 2 * convolved(images(1)))


def test_a_damaged_cached_plan_is_built_again(machine):
    info_of(convolution())
    cached_files()[0].write_bytes(b"ftrt")

    assert info_of(convolution()).precision == "fp32"
    assert len(machine.builds) == 2


def test_a_cache_that_cannot_be_made_is_named(machine):
    Path("cache").write_text("a file")
    with pytest.raises(EngineError, match="DEPLOYVAL_CACHE_DIR"):
        opened(convolution())


def test_a_converted_plan_is_bare_and_opens_with_the_models_metadata(any_version):
    metadata = {"author": "Ultralytics", "names": "{0: 'é'}", "imgsz": "[4, 6]"}
    output = Path("new/folder/a.engine")
    build_plan(
        saved(convolution(metadata=metadata), Path("a.onnx")), output, EngineSettings(batch=3)
    )
    info = info_of(output)

    assert (info.metadata, info.max_batch, info.precision) == (metadata, 3, "fp32")
    assert output.read_bytes().startswith(b"ftrt")
    assert sorted(path.name for path in output.parent.iterdir()) == ["a.engine", "a.engine.json"]


def test_converting_never_overwrites_the_model(machine):
    path = saved(convolution(), Path("a.onnx"))
    with pytest.raises(EngineError, match="overwrite"):
        build_plan(path, path.absolute(), EngineSettings())


@pytest.mark.parametrize(
    ("model", "settings", "precision"),
    [
        (convolution(), {}, "fp32"),
        (convolution(), {"fast_math": True}, "tf32"),
        (convolution(dtype=HALF), {}, "fp16"),
        (convolution(dtype=HALF), {"half": True}, "fp16"),
        (models.quantized_convolution(), {}, "int8"),
    ],
    ids=["fp32", "tf32", "fp16", "fp16-half", "int8"],
)
def test_the_precision_is_the_graphs_in_every_version(any_version, model, settings, precision):
    assert info_of(model, **settings).precision == precision
    assert ("TF32" in any_version.builds[0].flags) == ("fast_math" in settings)


def test_an_fp16_export_keeps_the_layers_that_it_left_in_fp32(machine):
    info_of(convolution(dtype=HALF), half=True)

    assert (machine.builds[0].strongly_typed, machine.builds[0].flags) == (True, ())


def test_half_on_an_fp32_model_is_honored_or_refused(any_version):
    if any_version.major < 11:
        assert info_of(convolution(), half=True).precision == "fp16"
    else:
        with pytest.raises(EngineError, match="deployval convert"):
            opened(convolution(), half=True)


def test_half_that_tensorrt_did_not_use_is_refused(machine):
    machine.has_fast_fp16 = False
    with pytest.raises(EngineError, match="chose FP32 for every layer"):
        opened(convolution(), half=True)


@pytest.mark.parametrize("precision", ["fp32", "int8", None])
def test_half_cannot_change_a_finished_plan(machine, precision):
    with pytest.raises(EngineError, match=f"this one's is {precision or 'unknown'}"):
        opened(plan_file(precision=precision), half=True)
    assert info_of(plan_file(precision="fp16"), half=True).precision == "fp16"


def test_fast_math_is_not_called_tf32_where_nvidias_switch_forbids_it(machine, monkeypatch):
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")

    assert info_of(convolution(), fast_math=True).precision == "fp32"


def test_anothers_plan_with_tf32_is_not_called_fp32(machine):
    info = info_of(plan_file(precision="tf32"))

    assert info.precision == "tf32"
    assert "--noTF32" in info.notes[0]


def test_with_no_inspector_the_precision_is_unknown(machine, monkeypatch):
    engine_class = sys.modules["tensorrt"].ICudaEngine
    monkeypatch.setattr(engine_class, "create_engine_inspector", lambda self: None)

    assert info_of(convolution()).precision == "unknown"


def test_a_network_that_needs_large_images_is_built_for_the_one_size(machine):
    machine.smallest_valid_side = 64
    info = info_of(convolution(("n", 3, "h", "w")), image_size=(64, 96))

    assert info.inputs[0].shape == (None, 3, 64, 96)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (models.unknown_operator(), "cannot parse.*Mystery"),
        (models.reshape(), "input shape.*trtexec"),
    ],
    ids=["operator", "shape input"],
)
def test_a_model_that_cannot_be_built_gets_the_cause_and_leaves_nothing(machine, model, message):
    with pytest.raises(EngineError, match=message):
        opened(model)
    assert not cached_files()


def widest_profile(shapes, metadata=(), **settings):
    inputs = tuple(TensorSpec(f"x{i}", "float32", shape) for i, shape in enumerate(shapes))
    graph = OnnxGraph(inputs, (), dict(metadata), (), {}, ())
    return describe(profiles_to_try(graph, EngineSettings(**settings))[0])


@pytest.mark.parametrize(
    ("shapes", "options", "expected"),
    [
        ([FREE], {"metadata": {"imgsz": "[480, 640]"}}, "x0 [1..8, 3, 32..480, 32..640]"),
        ([FREE], {"metadata": {"imgsz": "64"}, "batch": 1}, "x0 [1, 3, 32..64, 32..64]"),
        (
            [FREE],
            {"metadata": {"imgsz": "96", "imgsz_h": "64", "imgsz_w": "96"}},
            "x0 [1..8, 3, 32..64, 32..96]",
        ),
        (
            [FREE],
            {"metadata": {"imgsz": "640"}, "image_size": (16, 48)},
            "x0 [1..8, 3, 16, 32..48]",
        ),
        ([(None,) * 4], {"metadata": {"imgsz": "32", "channels": "1"}}, "x0 [1..8, 1, 32, 32]"),
        ([(None, None, None, 3)], {"image_size": (64, 96)}, "x0 [1..8, 32..64, 32..96, 3]"),
        ([(3, None, None)], {"image_size": (64, 96)}, "x0 [3, 32..64, 32..96]"),
        ([(None, 3, 8, 8), (None, 2)], {"batch": 4}, "x0 [1..4, 3, 8, 8], x1 [1..4, 2]"),
        ([(2, 3, 8, 8), (None, 2), ()], {}, "x0 [2, 3, 8, 8], x1 [2, 2], x2 []"),
        (
            [FREE, (None, None, None)],
            {"image_size": (64, 96)},
            "x0 [1..8, 3, 32..64, 32..96], x1 [1..8, 32..64, 32..96]",
        ),
    ],
)
def test_free_axes_take_the_batch_and_the_image_size(shapes, options, expected):
    assert widest_profile(shapes, **options) == expected


@pytest.mark.parametrize(
    ("shape", "message"),
    [(FREE, "set imgsz"), ((1, None, 256), "Axis 1 of the input x0"), (None, "declares no shape")],
)
def test_a_free_axis_with_no_known_limit_is_not_guessed(shape, message):
    with pytest.raises(EngineError, match=message):
        widest_profile([shape])
