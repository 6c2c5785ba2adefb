import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from deployval import DeployvalError, Run
from deployval.cli import COMMANDS
from deployval.core.option_parsing import parse_options
from deployval_engines import nvidia
from tests.support.demo import MAP, MODEL, accuracy, run_cli
from tests.support.graphs import edited, multiply_output


def test_both_spellings_are_the_same_call(shapes, capsys, tmp_path):
    pairs = (f"model={MODEL}", f"data={shapes}", "save_json=True", "max_det=2", "save_dir=a")
    flags = (MODEL, "--data", shapes, "--save-json", "--max-det", "2", "--save-dir", "b", "--cache")

    first, second = (run_cli(capsys, "val", *call, "--json") for call in (pairs, flags))

    assert accuracy(first.json) == accuracy(second.json)
    assert 0.3 < first.json[MAP] < 0.9
    assert (tmp_path / "a/predictions.json").read_text() == (
        tmp_path / "b/predictions.json"
    ).read_text()


def test_the_closing_table_sets_hardware_batch_and_precision_beside_the_timings(shapes, capsys):
    text = run_cli(capsys, "val", MODEL, "--data", shapes, "--batch", "2").out

    for part in ("metrics/mAP50-95", "Scorer: hotcoco", "cores", "fp32, batch 2", "red circle"):
        assert part in text
    assert "metrics/precision" not in text


def test_a_score_near_zero_points_to_diagnose(shapes, capsys, tmp_path):
    edited(tmp_path / "dead.onnx", multiply_output(0))

    dead, sound = (run_cli(capsys, "val", m, "--data", shapes).out for m in ("dead.onnx", MODEL))

    assert f"deployval diagnose dead.onnx --data {shapes}" in dead
    assert "diagnose" not in sound


def _malformed_label(shapes, folder):
    data = shutil.copytree(shapes.parent, folder / "bad") / shapes.name
    min((folder / "bad/labels/val").iterdir()).write_text("0 0.5 0.5 wide 0.1\n")
    return [MODEL, "--data", data]


def _corrupt_model(shapes, folder):
    (folder / "cut.onnx").write_bytes(MODEL.read_bytes()[:5000])
    return ["cut.onnx", "--data", shapes]


def _nan_output(shapes, folder):
    return [edited(folder / "nan.onnx", multiply_output(np.nan)), "--data", shapes]


def _with(*arguments):
    return lambda shapes, folder: [MODEL, "--data", shapes, *arguments]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (lambda shapes, folder: ["gone.onnx", "--data", shapes], "gone.onnx"),
        (lambda shapes, folder: [MODEL, "--data", "gone.yaml"], "datasets/gone.yaml"),
        (lambda shapes, folder: [MODEL], "No dataset"),
        (_corrupt_model, "cut.onnx"),
        (_malformed_label, "shapes_000000.txt, line 1"),
        (_nan_output, "NaN"),
        (_with("--max-dets", "3"), "--max-det"),
        (_with("confidence=0.3"), "--confidence"),
        (_with("--conf", "1.5"), "conf"),
        (_with("--split", "valid"), "val, test or train"),
        (_with("--imgsz", "256"), "takes only 128x128"),
        (_with("--iou-thresholds", "0.5"), "does not use iou_thresholds"),
        (_with("--depth-scale", "5"), "does not use depth_scale"),
        (_with("--recipe", "yolx"), "Did you mean 'yolox'"),
        (_with("--half"), "half"),
    ],
)
def test_bad_input_exits_2_with_one_message(shapes, tmp_path, capsys, arguments, cause):
    finished = run_cli(capsys, "val", *arguments(shapes, tmp_path), "--json")

    assert (finished.status, finished.out) == (2, "")
    assert cause in finished.err
    assert finished.err.count("error:") == 1 and "unexpected" not in finished.err


@pytest.mark.parametrize("asked", [("--device", "cuda:0"), ("--engine", "tensorrt")])
def test_a_gpu_that_is_not_there_exits_2(shapes, capsys, asked):
    try:
        pytest.skip(f"there is a GPU: {nvidia.gpu_name(0)}")
    except DeployvalError:
        finished = run_cli(capsys, "val", MODEL, "--data", shapes, *asked)

    assert finished.status == 2
    assert "NVIDIA" in finished.err


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command, capsys):
    finished = run_cli(capsys, command, "--help")

    assert finished.status == 0
    assert f"deployval {command}" in finished.out


def test_the_overview_imports_nothing_heavy_and_val_neither_onnx_nor_torch(shapes):
    program = f"""
import sys
from deployval.cli import main
main(["--help"])
assert not {{"numpy", "rich", "cyclopts"}} & set(sys.modules)
assert main(["val", {str(MODEL)!r}, "--data", {str(shapes)!r}, "--limit", "2"]) == 0
assert not {{"onnx", "torch", "scipy", "matplotlib"}} & set(sys.modules)
"""
    finished = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)

    assert finished.returncode == 0, finished.stderr


@pytest.mark.parametrize(
    ("given", "name", "expected"),
    [
        ({"imgsz": "320"}, "imgsz", (320, 320)),
        ({"imgsz": "[384, 640]"}, "imgsz", (384, 640)),
        ({"imgsz": "384x640"}, "imgsz", (384, 640)),
        ({"classes": np.array([0, 2])}, "classes", (0, 2)),
        ({"class_map": "{yes: no}"}, "class_map", {"yes": "no"}),
        ({"device": 0}, "device", "cuda:0"),
        ({"num_workers": 3}, "workers", 3),
        ({"shard": "2/8"}, "shard", (2, 8)),
        ({"oks_sigmas": "0.1, 0.2"}, "oks_sigmas", (0.1, 0.2)),
    ],
)
def test_options_are_read_as_people_write_them(given, name, expected):
    assert getattr(parse_options(given), name) == expected


def test_an_unknown_option_names_the_nearest():
    with pytest.raises(DeployvalError, match="Did you mean 'save_json'"):
        parse_options({"savejson": True})


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"save_dir": ""}, "save_dir is empty"),
        ({"classes": []}, "classes is empty"),
        ({"provider_options": "device_id=1"}, "Write pairs"),
        ({"class_map": "{car:vehicle}"}, "Write pairs"),
        ({"class_map": "{car: vehicle, car: bus}"}, "'car' is given twice"),
        ({"seed": 2**32}, "seed"),
        ({"batch": 100_000}, "4096"),
    ],
)
def test_values_that_would_mean_something_else_are_refused(given, cause):
    with pytest.raises(DeployvalError, match=cause):
        parse_options(given)


def test_switches_and_numbers_are_read_as_people_type_them(shapes, capsys, tmp_path):
    typed = ("--cache", MODEL, "--half", "false", "--save-json", "True", "--conf", ".25")

    assert run_cli(capsys, "val", *typed, "--data", shapes, "--save-dir", "out").status == 0

    options = Run.open("out").record.options
    assert (options["cache"], options["save_json"], options["conf"]) == (True, True, 0.25)
    assert "half" not in options
    assert run_cli(capsys, "inspect", f"model={MODEL}", "--json").json["model"] == MODEL.name


def test_neither_a_closed_pipe_nor_an_ascii_terminal_changes_a_verdict(shapes, capsys, tmp_path):
    run_cli(capsys, "val", shutil.copyfile(MODEL, "模型.onnx"), "--data", shapes, "--save-dir", "a")
    command = [
        sys.executable,
        "-m",
        "deployval",
        "gate",
        "a",
        "--baseline",
        "a",
        "--junit",
        "a.xml",
    ]
    reader, writer = os.pipe()
    os.close(reader)

    unread = subprocess.run(command, stdout=writer, stderr=writer)
    os.close(writer)
    assert unread.returncode == 0 and (tmp_path / "a.xml").exists()

    ascii_only = {**os.environ, "PYTHONIOENCODING": "ascii"}
    plain = subprocess.run([*command, "--json"], env=ascii_only, capture_output=True)
    assert plain.returncode == 0 and "模型.onnx passes" in json.loads(plain.stdout)["sentence"]


@pytest.mark.full
def test_commands_run_once_pydantic_is_imported(shapes, capsys):
    pytest.importorskip("pydantic")  # the parser then checks each default against its type

    assert run_cli(capsys, "val", MODEL, "--data", shapes, "--limit", "2").status == 0


def test_a_value_may_look_like_a_pair_and_a_pair_may_follow_a_switch(shapes, capsys):
    call = ("--name", "lr=0.1", "--json", f"data={shapes}", "--cache", "limit=3")

    assert run_cli(capsys, "val", MODEL, *call).json["speed/images_seen"] == 3
    assert Run.open("runs/val/lr=0.1").record.options["cache"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (("val", MODEL, "data.yaml"), "No place is left for data.yaml"),
        (("val", "--data", "data.yaml"), "MODEL is missing"),
        (("convert", MODEL), "--to is missing"),
        (("val", MODEL, "--data"), "--data requires"),
    ],
)
def test_a_call_with_too_few_or_too_many_words_is_told_which(capsys, call, message):
    result = run_cli(capsys, *call)

    assert result.status == 2 and message in result.err
