import importlib
import json
import logging
import shutil
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.helper import make_node as node

import deployval
from deployval.core.errors import DatasetError, DeployvalError
from deployval.core.opencv import cv2
from deployval.core.options import Options
from deployval.pipeline.loading import load_model
from deployval_engines.onnx_decoding import decoding_nodes, name_nodes
from deployval_engines.onnx_graph import read_onnx
from deployval_engines.registry import open_engine
from tests.support.demo import MAP, MODEL, run_cli
from tests.support.fake_tensorrt import install_fake_tensorrt, models
from tests.support.fake_tensorrt.models import FLOAT

RECIPE = {
    "resize": {"kind": "stretch", "size": [4, 6]},
    "pixels": {"order": "bgr", "divisor": 2},
    "head": {"kind": "dense_boxes"},
}


def convert(model, to, data=None, **options):
    return deployval.convert(model, to, data, **{"save_dir": ".", "verbose": False, **options})


def saved(model=None, **options):
    return models.saved(model or models.convolution(), Path("model.onnx"), **options)


def photos(*shades):
    Path("photos").mkdir()
    for number, shade in enumerate(shades):
        cv2.imwrite(f"photos/{number}.png", np.full((8, 8, 3), shade, np.uint8))
    return "photos"


def ran(path, images):
    with closing(open_engine(path)) as engine:
        return next(iter(engine.infer({"images": images}).values()))


def sources_of(path, name):
    """The operators that feed a node."""
    graph = onnx.load(path).graph
    made_by = {output: n.op_type for n in graph.node for output in n.output}
    return [made_by.get(i, "stored") for n in graph.node if n.name == name for i in n.input]


def stored(path):
    return {t.name: numpy_helper.to_array(t) for t in onnx.load(path).graph.initializer}


@pytest.mark.parametrize(
    ("to", "precision", "share"), [("int8", "int8", 0.95), ("fp16", "fp16-as-fp32", 0.995)]
)
def test_a_converted_detector_keeps_its_accuracy_and_metadata(shapes, capfd, to, precision, share):
    handlers = list(logging.root.handlers)
    path = convert(MODEL, to, shapes if to == "int8" else None)
    assert capfd.readouterr() == ("", "")
    assert logging.root.handlers == handlers
    converted = deployval.Model(path, verbose=False)

    onnx.checker.check_model(str(path), full_check=True)
    assert path == Path(f"shapes_{to}.onnx")
    assert converted.val(shapes)[MAP] >= share * deployval.Model(MODEL).val(shapes)[MAP]
    assert converted.last_run.record.setup.precision == precision
    assert read_onnx(MODEL).metadata.items() <= read_onnx(path).metadata.items()
    assert (read_onnx(path).inputs, read_onnx(path).outputs) == (
        read_onnx(MODEL).inputs,
        read_onnx(MODEL).outputs,
    )


def test_int8_is_signed_and_symmetric_with_float_biases_and_float_decoding(shapes):
    path = convert(MODEL, "int8", shapes, limit=4, keep_float="/down8/conv/Conv, /stem/conv/Conv")
    graph, values = onnx.load(path).graph, stored(path)
    zeros = [values[n.input[2]] for n in graph.node if n.op_type.endswith("uantizeLinear")]

    assert {(zero.dtype.name, bool(zero.any())) for zero in zeros} == {("int8", False)}
    assert sources_of(path, "/down4/conv/Conv") == ["DequantizeLinear"] * 2 + ["stored"]
    assert values["down4.conv.bias"].dtype == np.float32
    assert sources_of(path, "/down8/conv/Conv") == ["Relu", "stored", "stored"]
    assert not any("uantize" in n.op_type for n in decoding_nodes(graph))


def test_calibration_uses_the_recipe_which_then_travels_along():
    path = convert(saved(), "int8", photos(200, 200), recipe=RECIPE)
    metadata = read_onnx(path).metadata

    assert stored(path)["images_scale"] == pytest.approx(200 / 2 / 127)
    assert "divisor: 2" in metadata["deployval_recipe"]
    assert json.loads(metadata["deployval_conversion"])["calibration"]["images"] == 2


def test_neither_empty_frames_nor_the_brightest_one_decide_a_range():
    path = convert(saved(), "int8", photos(*[4] * 12, 150, 160, 230), recipe=RECIPE)

    assert stored(path)["images_scale"] == pytest.approx(180 / 2 / 127)


def test_a_tensor_that_overflows_is_named():
    nodes = [node("Exp", ["images"], ["huge"]), node("Conv", ["huge", "w"], ["out"])]
    signature = [("images", FLOAT, (1, 3, 4, 6))], [("out", FLOAT, None)]
    source = saved(models.model_of(nodes, *signature, {"w": models.WEIGHTS}))

    with pytest.raises(DeployvalError, match="holds NaN or infinity"):
        convert(source, "int8", photos(255), recipe=RECIPE)


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "to", "embedded"), [("yolox_nano", "int8", True), ("yolo11n", "fp16", False)]
)
def test_a_recipe_is_embedded_only_if_the_metadata_does_not_tell_it(test_data, name, to, embedded):
    source = test_data / "models" / f"{name}.onnx"
    path = convert(source, to, photos(100) if to == "int8" else None)

    assert ("deployval_recipe" in read_onnx(path).metadata) == embedded
    with load_model(source, Options()) as before, load_model(path, Options()) as after:
        assert after.recipe == before.recipe


def test_the_seed_alone_decides_the_file(shapes):
    first, again, other = (
        convert(MODEL, "int8", shapes, limit=3, seed=seed, exist_ok=True).read_bytes()
        for seed in (1, 1, 2)
    )
    assert first == again != other


def test_an_old_opset_a_fixed_batch_and_external_weights_convert():
    model = models.convolution((2, 3, 4, 6))
    model.opset_import[0].version = 11
    source = saved(model, save_as_external_data=True, location="weights.bin", size_threshold=0)
    path = convert(source, "int8", photos(30, 30, 30), recipe=RECIPE, save_dir="elsewhere")
    images = models.images(2)

    assert [file.name for file in path.parent.iterdir()] == ["model_int8.onnx"]
    np.testing.assert_allclose(ran(path, images), models.convolved(images), atol=0.4)


@pytest.mark.parametrize(
    ("operands", "shape"),
    [(["w", "images"], (5, 4)), (["images", "w"], (6, 5)), (["images", "w"], (3, 6, 5))],
)
def test_a_matrix_product_converts_with_its_weights_on_either_side(operands, shape):
    weights = {"w": np.random.default_rng(0).random(shape, np.float32)}
    signature = [("images", FLOAT, (1, 3, 4, 6))], [("out", FLOAT, None)]
    source = saved(models.model_of([node("MatMul", operands, ["out"])], *signature, weights))
    path, images = convert(source, "int8", photos(30), recipe=RECIPE), models.images(1)

    np.testing.assert_allclose(ran(path, images), ran(source, images), atol=0.5)


def test_a_bad_image_is_an_error_unless_it_is_skipped():
    folder = photos(10, 20)
    Path(folder, "0.png").write_bytes(b"not a picture")

    with pytest.raises(DatasetError, match=r"0\.png"):
        convert(saved(), "int8", folder, recipe=RECIPE)
    assert not Path("model_int8.onnx").exists()
    assert convert(saved(), "int8", folder, recipe=RECIPE, skip_bad=True).exists()


def test_nodes_kept_in_float_do_not_overflow_between_them():
    """300 squared is past FP16, and the epsilon is below it and shared with an FP16 node."""
    nodes = [
        node("Add", ["images", "tiny"], ["x"], "shift"),
        node("Mul", ["x", "x"], ["square"], "square"),
        node("Div", ["square", "tiny"], ["huge"], "divide"),
        node("Log", ["huge"], ["small"], "log"),
        node("Conv", ["small", "w"], ["out"], "conv"),
    ]
    shape = (1, 3, 4, 6)
    constants = {"w": models.WEIGHTS, "tiny": np.float32(1e-12)}
    source = saved(
        models.model_of(nodes, [("images", FLOAT, shape)], [("out", FLOAT, None)], constants)
    )
    path = convert(source, "fp16", keep_float=["square", "divide", "log"])
    images = np.full(shape, 300, np.float32)

    assert sources_of(path, "divide") == ["Mul", "stored"]
    assert stored(path)["w"].dtype == np.float16
    np.testing.assert_allclose(ran(path, images), ran(source, images), rtol=2e-3)


@pytest.mark.parametrize("to", ["fp16", "int8"])
def test_decoding_with_a_branch_converts(to):
    def branch(op):
        output = onnx.helper.make_tensor_value_info(op, FLOAT, None)
        return onnx.helper.make_graph([node(op, ["features", "two"], [op])], op, [], [output])

    nodes = [
        node("Conv", ["images", "w"], ["features"]),
        node("ReduceMax", ["features"], ["peak"], keepdims=0),
        node("Greater", ["peak", "two"], ["found"]),
        node("If", ["found"], ["out"], then_branch=branch("Mul"), else_branch=branch("Add")),
    ]
    signature = [("images", FLOAT, (1, 3, 4, 6))], [("out", FLOAT, None)]
    source = saved(models.model_of(nodes, *signature, {"w": models.WEIGHTS, "two": np.float32(2)}))
    path, images = convert(source, to, photos(30), recipe=RECIPE), models.images(1)

    np.testing.assert_allclose(ran(path, images), 2 * models.convolved(images), atol=0.8)


def test_the_decoding_is_what_no_learned_layer_follows():
    nodes = [
        node("Conv", ["images", "w"], ["a"]),
        node("Softmax", ["a"], ["attention"]),
        node("MatMul", ["attention", "a"], ["b"]),
        node("Transpose", ["w"], ["turned"]),
        node("MatMul", ["b", "turned"], ["c"]),
        node("Softmax", ["c"], ["bins"]),
        node("Transpose", ["bins"], ["d"]),
        node("Conv", ["d", "w"], ["distances"]),
        node("MatMul", ["distances", "b"], ["out"], "Conv_0"),
    ]
    graph = models.model_of(nodes, [("images", FLOAT, None)], [], {"w": models.WEIGHTS}).graph
    name_nodes(graph)

    assert [n.name for n in decoding_nodes(graph)] == [
        "Softmax_5",
        "Transpose_6",
        "Conv_7",
        "Conv_0",
    ]
    assert len({n.name for n in graph.node}) == len(nodes)


def test_nothing_is_overwritten_unasked(capsys):
    shutil.copy(MODEL, "a.onnx")
    Path("a_fp16.onnx").write_text("mine")
    refused = run_cli(capsys, "convert", "a.onnx", "--to", "fp16")

    assert (refused.status, Path("a_fp16.onnx").read_text()) == (2, "mine")
    done = run_cli(capsys, "convert", "a.onnx", "to=FP16", "--exist-ok", "--json")
    assert done.json == {"output": "a_fp16.onnx"}
    with pytest.raises(DeployvalError, match="model's own file"):
        convert("a.onnx", "fp16", output="a.onnx", exist_ok=True)
    with pytest.raises(DeployvalError, match="is fp16. Convert the FP32"):
        convert("a_fp16.onnx", "fp16")


@pytest.mark.parametrize(
    ("to", "options", "message"),
    [
        ("int4", {}, "expected fp16, int8 or tensorrt"),
        ("int8", {}, "Pass data"),
        ("fp16", {"keep_float": ["stem/Relu"]}, "no such node. Did you mean '/stem/Relu'"),
        ("fp16", {"limit": 3}, "does not use limit"),
        ("fp16", {"output": "a.engine"}, "must end in .onnx"),
        ("fp16", {"recipe": "nonesuch"}, "neither a file nor"),
        ("tensorrt", {"data": "d"}, "Convert to int8"),
        ("tensorrt", {"keep_float": "a"}, "is for fp16 and int8"),
    ],
)
def test_a_bad_request_writes_nothing(to, options, message):
    with pytest.raises(DeployvalError, match=message):
        convert(MODEL, to, **options)
    assert list(Path().glob("*.*")) == []


def test_a_model_with_nothing_left_to_convert_is_refused():
    with pytest.raises(DeployvalError, match="No layer of model.onnx became int8"):
        convert(saved(), "int8", photos(9), recipe=RECIPE, keep_float="Conv_0")


def test_a_plan_carries_the_metadata_and_the_recipe(monkeypatch):
    machine = install_fake_tensorrt(monkeypatch)
    path = convert(saved(models.convolution(metadata={"author": "me"})), "tensorrt", recipe=RECIPE)

    with closing(open_engine(path)) as engine:
        assert engine.info.metadata["author"] == "me"
        assert "divisor: 2" in engine.info.metadata["deployval_recipe"]
    assert path == Path("model.engine")
    machine.assert_clean()


@pytest.mark.full
@pytest.mark.parametrize("to", ["fp16", "int8"])
def test_a_real_tensorrt_builder_takes_what_convert_writes(monkeypatch, shapes, to):
    folder = Path(sys.prefix, "tensorrt-rtx")
    if not folder.is_dir():
        pytest.skip(f"tensorrt-rtx is not installed in {sys.prefix} (see docs/tensorrt.md)")
    monkeypatch.syspath_prepend(folder)
    rtx = importlib.import_module("tensorrt_rtx_bindings")
    install_fake_tensorrt(monkeypatch)  # for its GPU
    monkeypatch.setitem(sys.modules, "tensorrt", rtx)
    monkeypatch.setattr(rtx, "__version__", "11.0.0")
    plan = convert(convert(MODEL, to, shapes if to == "int8" else None), "tensorrt")

    assert plan.stat().st_size > 50_000
    assert "deployval_recipe" in json.loads(Path(f"{plan}.json").read_text())
