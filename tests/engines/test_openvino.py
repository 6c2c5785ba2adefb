import numpy as np
import pytest
from onnx import helper

from deployval_engines import EngineError, EngineSettings, open_engine
from deployval_engines.openvino_engine import import_openvino
from tests.engines.graphs import save_graph


def save_ir(onnx_file, folder, **options):
    openvino = import_openvino()
    openvino.save_model(openvino.Core().read_model(onnx_file), folder / "model.xml", **options)
    return folder


def test_an_export_folder_has_the_names_and_metadata_of_the_onnx_export(tmp_path):
    path = save_graph(tmp_path / "a.onnx", [helper.make_node("Relu", ["x"], ["y"])], {"x": [1, 2]})
    folder = save_ir(path, tmp_path / "best_openvino_model")
    (folder / "metadata.yaml").write_text(
        "author: Ultralytics\nimgsz:\n- 32\n- 64\nnames:\n  0: café\nend2end: false\n", "utf-8"
    )

    engine = open_engine(folder)

    assert engine.infer({"images": np.array([[-1, 2]], "f")})["output0"].tolist() == [[0, 2]]
    assert engine.info.metadata == {
        "author": "Ultralytics",
        "imgsz": "[32, 64]",
        "names": "{0: 'café'}",
        "end2end": "False",
    }


def test_an_ir_keeps_the_metadata_and_precision_of_its_onnx_source(test_data, tmp_path):
    info = open_engine(save_ir(test_data / "models/yolo11n_int8.onnx", tmp_path / "ir")).info

    assert (info.precision, info.metadata["imgsz"]) == ("int8", "[640, 640]")
    assert info.metadata["names"].startswith("{0: 'person', 1: 'bicycle'")


def test_compressed_weights_are_labelled(onnx_file, tmp_path):
    folder = save_ir(onnx_file, tmp_path / "ir", compress_to_fp16=True)
    assert open_engine(folder).info.precision == "fp16-as-fp32"


def test_a_corrupt_ir_is_an_engine_error(tmp_path):
    (tmp_path / "a.xml").write_text("<net")
    (tmp_path / "a.bin").write_text("x")
    with pytest.raises(EngineError, match="OpenVINO cannot load a.xml"):
        open_engine("a.xml")


@pytest.mark.parametrize("asked", [{"device": "cuda:0"}, {"cuda_graph": True}])
def test_what_cannot_be_had_is_an_error(asked, onnx_file):
    with pytest.raises(EngineError, match="cuda"):
        open_engine(onnx_file, "openvino", EngineSettings(**asked))
