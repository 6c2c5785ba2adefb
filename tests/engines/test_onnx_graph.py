import random
import shutil

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from deployval_engines import EngineError, open_engine
from deployval_engines.onnx_graph import read_onnx
from deployval_engines.onnx_precision import graph_precision
from tests.engines.graphs import save_graph

node = helper.make_node


@pytest.mark.parametrize("name", ["yolo11n.onnx", "yolo11n_int8.onnx", "yolox_nano.onnx"])
def test_real_models_read_as_the_onnx_package_reads_them(name, test_data):
    path = test_data / "models" / name
    graph, model = read_onnx(path), onnx.load(path)

    assert [(n.op, n.inputs, n.outputs) for n in graph.nodes] == [
        (n.op_type, tuple(n.input), tuple(n.output)) for n in model.graph.node
    ]
    assert graph.metadata == {pair.key: pair.value for pair in model.metadata_props}
    for initializer in model.graph.initializer:
        array, constant = onnx.numpy_helper.to_array(initializer), graph.constants[initializer.name]
        assert (constant.dtype, constant.shape) == (array.dtype.name, array.shape)
        assert constant.values == (tuple(array.ravel().tolist()) if array.size <= 16 else None)


def test_attributes_constants_and_subgraphs_are_read(tmp_path):
    def constant(name, element, value):
        return node("Constant", [], [name], value=helper.make_tensor("", element, [1], [value]))

    branch = helper.make_graph([node("Exp", ["x"], ["z"])], "branch", [], [])
    nodes = [
        constant("score", TensorProto.FLOAT, 0.25),
        constant("half", TensorProto.FLOAT16, 0.5),
        constant("axis", TensorProto.INT64, -2),
        node("Custom", ["x"], ["y"], f=0.5, i=-1, s="text", ints=[1, -3], floats=[1.5], g=branch),
    ]
    graph = read_onnx(save_graph(tmp_path / "a.onnx", nodes, {"x": ["batch", -1, 4]}))

    assert {name: c.values for name, c in graph.constants.items()} == {
        "score": (0.25,),
        "half": (0.5,),
        "axis": (-2,),
    }
    expected = {"f": 0.5, "i": -1, "s": "text", "ints": (1, -3), "floats": (1.5,), "g": None}
    assert graph.nodes[-1].attributes == expected
    assert graph.op_types == {"Constant", "Custom", "Exp"}
    assert (graph.inputs[0].shape, graph.outputs[0].shape) == ((None, None, 4), None)


def test_a_damaged_file_is_read_or_refused_and_never_crashes(tmp_path):
    nodes = [node("Cast", ["x"], ["h"], to=1), node("MatMul", ["h", "w"], ["y"])]
    path = save_graph(tmp_path / "a.onnx", nodes, {"x": [1, 2]}, {"w": np.eye(2, dtype="f")})
    sound, rng, refused = path.read_bytes(), random.Random(0), 0
    for _ in range(1000):
        damaged = bytearray(sound[: rng.choice([len(sound), rng.randrange(1, len(sound))])])
        damaged[rng.randrange(len(damaged))] = rng.randrange(256)
        path.write_bytes(damaged)
        try:
            graph_precision(read_onnx(path))
        except EngineError:
            refused += 1
    assert refused > 500


def test_precision_is_that_of_the_computing_not_of_the_storage(tmp_path):
    def precision(nodes, dtype):
        weights = {"w": np.eye(2, dtype=dtype), "scale": np.array(1, "f")}
        return graph_precision(
            read_onnx(save_graph(tmp_path / "a.onnx", nodes, {"x": [1, 2]}, weights))
        )

    times_v = node("MatMul", ["x", "v"], ["y"])
    to_half = node("Cast", ["x"], ["h"], to=TensorProto.FLOAT16)
    dequantize = node("DequantizeLinear", ["w", "scale"], ["v"])

    assert precision([node("Cast", ["w"], ["v"], to=TensorProto.FLOAT), times_v], "f2") == "fp32"
    assert precision([to_half, node("MatMul", ["h", "w"], ["y"])], "f2") == "fp16"
    assert precision([dequantize, times_v], "int8") == "int8"
    assert precision([dequantize, times_v], "int16") == "int16"


def test_a_renamed_int8_model_is_still_int8(test_data, tmp_path):
    shutil.copy(test_data / "models/yolo11n_int8.onnx", tmp_path / "fp32.onnx")
    assert open_engine("fp32.onnx").info.precision == "int8"
