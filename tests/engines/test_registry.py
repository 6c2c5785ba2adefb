import re
import subprocess
import sys
from pathlib import Path

import pytest

from deployval_engines import (
    EngineError,
    EngineSettings,
    MissingPackageError,
    engine_name_for,
    open_engine,
)
from deployval_engines.conformance import CHECKS
from deployval_engines.settings import device_name


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)


def test_importing_the_errors_does_not_import_numpy():
    assert (
        python("import sys, deployval_engines; print('numpy' in sys.modules)").stdout == "False\n"
    )


def test_opening_an_onnx_file_imports_only_its_runtime_with_telemetry_off(onnx_file, monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    code = (
        f"import os, sys, deployval_engines; deployval_engines.open_engine({str(onnx_file)!r});"
        "print({'onnx', 'torch', 'openvino', 'deployval'} & set(sys.modules),"
        "os.environ['ORT_DISABLE_TELEMETRY'])"
    )
    assert python(code).stdout == "set() 1\n"


@pytest.mark.parametrize(
    ("name", "engine"),
    [
        ("a.ONNX", "onnxruntime"),
        ("a.xml", "openvino"),
        ("a.plan", "tensorrt"),
        ("a.pt2", "pytorch"),
    ],
)
def test_the_suffix_picks_the_engine(name, engine, tmp_path):
    (tmp_path / name).write_bytes(b"x")
    assert engine_name_for(name) == engine


def test_an_open_engine_is_returned_as_is(onnx_file):
    engine = open_engine(onnx_file)
    assert open_engine(engine) is engine


@pytest.mark.parametrize(
    ("name", "content", "engine", "message"),
    [
        ("gone.onnx", None, None, "gone.onnx does not exist"),
        ("a.onnx", b"", None, "is empty"),
        ("a.onnx", b"version https://git-lfs.github.com/spec/v1\n", None, "git lfs pull"),
        ("a.onnx", b"<html>Not found</html>", None, "not a valid ONNX model"),
        ("a.onnx", b"<html>Not found</html>", "openvino", "not a valid ONNX model"),
        ("a.xml", b"<net/>", None, "a.bin, which does not exist"),
        ("a.tflite", b"x", None, "No engine is known for a.tflite"),
        ("a.onnx", b"x", "onxruntime", "no engine called 'onxruntime'.*onnxruntime"),
        ("a.pt", b"x", "openvino", "Use engine=pytorch"),
    ],
)
def test_a_model_that_cannot_be_opened_names_the_cause(name, content, engine, message, tmp_path):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(EngineError, match=message):
        open_engine(name, engine)


@pytest.mark.parametrize(
    ("package", "name"), [("onnxruntime", "a.onnx"), ("torch", "a.pt"), ("openvino", "a.onnx")]
)
def test_a_missing_runtime_gives_the_pip_line(package, name, onnx_file, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(MissingPackageError, match=f"pip install {package}"):
        open_engine(onnx_file.rename(name), package)


def test_devices_may_be_spelled_as_other_tools_spell_them():
    spellings = ["CPU", "cuda", "gpu", 0, "1", "cuda:2", "auto", None]
    meanings = ["cpu", "cuda:0", "cuda:0", "cuda:0", "cuda:1", "cuda:2", None, None]
    assert [device_name(spelling) for spelling in spellings] == meanings


@pytest.mark.parametrize(
    "bad", [{"device": "0,1"}, {"threads": 0}, {"streams": 0}, {"amp_dtype": "int8"}]
)
def test_bad_settings_are_refused_by_name(bad, onnx_file):
    with pytest.raises(EngineError, match=next(iter(bad))):
        open_engine(onnx_file, settings=EngineSettings(**bad))


def test_the_manuals_engine_works_through_its_entry_point(tmp_path, onnx_file, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs/engines.md").read_text(encoding="utf-8")
    code = re.search(r"# file: reference_engine.py\n(.*?)```", manual, re.DOTALL)[1]
    entry_point = re.search(r'"deployval.engines"\]\n(.*)', manual)[1].replace('"', "")
    install(tmp_path, monkeypatch, "reference_engine", code, entry_point)

    for check in CHECKS:
        check(open_engine(onnx_file, "reference"))
    assert open_engine(onnx_file.rename("a.reference")).info.name == "reference"


def test_a_plug_in_that_cannot_be_imported_is_named(tmp_path, onnx_file, monkeypatch):
    install(tmp_path, monkeypatch, "my_npu", "import npu_driver", "npu = my_npu:open_npu")
    with pytest.raises(EngineError, match="npu .* cannot be loaded.*npu_driver"):
        open_engine(onnx_file, "npu")


def install(site, monkeypatch, module, code, entry_point):
    (site / f"{module}.py").write_text(code)
    info = site / f"{module}-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Name: {module}\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[deployval.engines]\n{entry_point}\n")
    monkeypatch.syspath_prepend(site)
