"""The command, on real engines. No test here asserts how long anything takes."""

import csv
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from onnx import helper

import deployval
from deployval.benchmark import latency_metrics, read_bench
from deployval.benchmark.request import command_for, make_cases
from deployval.core.errors import OptionError, RunError
from deployval.core.options import Options
from tests.support.demo import MAP, MODEL, run_cli
from tests.support.fake_tensorrt import install_fake_tensorrt, models
from tests.support.fake_timing import PlannedEngine


def bench(*models, **options):
    return deployval.bench(*models, **{"samples": 5, "verbose": False, **options})


def saved(model, name="model.onnx"):
    return models.saved(model, Path(name))


def test_with_data_every_stage_is_timed_and_accuracy_is_that_of_val(quick, shapes, capsys):
    lists = ("--batch", "1,4", "--threads", "1", "--threads", "2", "--samples", "6")
    done = run_cli(capsys, "bench", MODEL, "--data", shapes, *lists, "--save-dir", "out", "--json")
    expected = deployval.Model(MODEL).val(shapes, verbose=False)

    found = done.json["rows"]
    assert done.status == 0
    assert [(row["batch"], row["threads"]) for row in found] == [(1, 1), (1, 2), (4, 1), (4, 2)]
    for row in found:
        metrics = row["metrics"]
        stages = [metrics[f"speed/{s}_ms"] for s in ("preprocess", "inference", "postprocess")]
        assert min(stages) > 0
        assert sum(stages) <= metrics["speed/total_ms"]
        assert metrics["speed/images_seen"] == 6 * row["batch"]
        assert metrics[MAP] == pytest.approx(expected[MAP], abs=1e-6)
        assert expected.keys() <= metrics.keys()
        assert (row["engine"], row["device"], row["precision"]) == ("onnxruntime", "cpu", "fp32")
        assert deployval.Run.open(Path("out", row["run"])).record.setup.batch == row["batch"]
    assert len(list(Path("out/accuracy").iterdir())) == 2
    stored = read_bench("out")
    assert stored.document == done.json
    assert np.median(stored.rows[0].samples_ms) == pytest.approx(
        found[0]["metrics"]["latency/p50_ms"], abs=1e-4
    )
    for shown in (done.err, Path("out/bench.md").read_text(), Path("out/bench.csv").read_text()):
        assert stored.host.cpu.split()[0] in shown
        assert "fp32" in shown
        assert "batch" in shown.lower()


def test_images_without_labels_are_timed_and_not_scored(quick, shapes):
    shutil.copytree(shapes.parent / "images" / "val", "photos")
    (row,) = bench(MODEL, data="photos").rows

    assert (row.timed, row.main_key, MAP in row.metrics) == ("pipeline", None, False)


def test_without_data_the_engine_is_timed_alone_and_it_says_so(quick, capsys):
    done = run_cli(capsys, "bench", MODEL, "samples=5")

    assert "Timed: the engine alone" in done.out
    assert "Stages" not in done.out


def test_any_onnx_model_can_be_timed(quick):
    tokens = models.model_of(
        [helper.make_node("Gather", ["table", "ids"], ["out"])],
        [("ids", models.INT64, ("n", "length"))],
        [("out", models.FLOAT, None)],
        {"table": np.zeros((2, 5), np.float32)},
    )
    images = saved(models.convolution(("n", 3, "h", "w")), "images.onnx")

    assert bench(images, imgsz="6x10", batch=2).rows[0].input_shapes == {"images": (2, 3, 6, 10)}
    assert bench(saved(tokens), shapes="ids:4x9").rows[0].batch == 4
    with pytest.raises(RunError, match=r"ids \(1x\?\) has free sides. Pass shapes, as in ids:1x8"):
        bench("model.onnx")


def test_an_impossible_combination_is_one_failed_row(quick):
    fixed = saved(models.convolution((2, 3, 4, 6)))
    result = bench(fixed, batch=[2, 8], engine=["onnxruntime", "pytorch"])

    errors = [row.error for row in result.rows]
    assert errors[0] is None
    assert "only at batch 2 here, not 8" in errors[1]
    assert all("cannot run" in error for error in errors[2:])
    assert [row.metrics for row in result.rows[1:]] == [{}] * 3
    assert bench(fixed).rows[0].batch == 2


def test_if_no_row_ran_it_exits_2_and_leaves_nothing(quick, capsys):
    done = run_cli(capsys, "bench", "absent.onnx", "--json")

    assert (done.status, done.out) == (2, "")
    assert "absent.onnx does not exist" in done.err
    assert list(Path("runs/bench").iterdir()) == []


def test_a_script_without_a_main_guard_survives_a_crash_and_gets_clean_memory():
    """The engine that crashes is a plug-in, found on the script's own path."""
    Path("crashing.py").write_text(
        "import os, sys\ndef open_it(path, settings):\n"
        "    print('last words', file=sys.stderr, flush=True)\n    os.kill(os.getpid(), 9)\n"
    )
    Path("crashing-1.dist-info").mkdir()
    Path("crashing-1.dist-info/METADATA").write_text("Name: crashing\nVersion: 1\n")
    Path("crashing-1.dist-info/entry_points.txt").write_text(
        "[deployval.engines]\ncrashing = crashing:open_it\n"
    )
    Path("script.py").write_text(
        "import deployval\nprint('started')\nballast = b'x' * 400_000_000\n"
        f"deployval.bench({str(MODEL)!r}, engine='crashing,onnxruntime', samples=5, threads=1,"
        " save_dir='out', verbose=False)\n"
    )
    said = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, check=True)
    crashed, ran = read_bench("out").rows

    assert said.stdout == "started\n"
    assert "signal 9" in crashed.error
    assert "last words" in crashed.error
    assert 20 < ran.metrics["memory/peak_host_mb"] < 400


def test_a_live_object_runs_here_and_claims_no_memory_figure(quick):
    result = bench(PlannedEngine())

    assert result.command is None
    assert result.rows[0].metrics["memory/peak_host_mb"] == -1
    assert result.rows[0].metrics["startup/load_ms"] == -1


def test_a_gpu_engine_gives_copy_and_compute_times(quick, monkeypatch):
    machine = install_fake_tensorrt(monkeypatch)
    (row,) = bench(saved(models.convolution()), engine="tensorrt", batch=2).rows

    assert (row.device, row.batch) == ("cuda:0", 2)
    assert min(row.metrics[f"gpu/{part}_ms"] for part in ("upload", "compute", "download")) >= 0
    machine.assert_clean()


@pytest.mark.filterwarnings("ignore:Latency of")
def test_the_gates_latency_is_that_of_bench(quick, shapes):
    keys = {key for key in bench(MODEL).rows[0].metrics if key.startswith("latency/")}
    metrics = latency_metrics(MODEL, Options(data=str(shapes), workers=4))

    assert metrics.keys() == {*keys, "latency/batch"}
    assert metrics["latency/engine_p50_ms"] < metrics["latency/p50_ms"]
    fixed = latency_metrics(saved(models.convolution((2, 3, 4, 6))), Options(batch=8))
    assert (metrics["latency/batch"], fixed["latency/batch"]) == (1, 2)
    with pytest.raises(RunError, match="does not exist"):
        latency_metrics("absent.onnx", Options())


def test_the_stored_command_repeats_the_call(quick, capsys):
    shutil.copy(MODEL, "my model.onnx")
    first = bench(deployval.Model("my model.onnx", imgsz=128), batch=(1, 2), threads=np.array([1]))
    again = run_cli(capsys, *shlex.split(first.command)[1:], "--json").json

    assert [(row["model"], row["batch"], row["threads"]) for row in again["rows"]] == [
        ("my model.onnx", 1, 1),
        ("my model.onnx", 2, 1),
    ]
    assert command_for([("a.onnx", {})], {"recipe": {"task": "detect"}}) is None


def test_results_are_replaced_only_when_asked_and_only_by_new_ones(quick, shapes):
    bench(MODEL, data=shapes, limit=2, save_dir="out")
    with pytest.raises(RunError, match="does not exist"):
        bench("absent.onnx", save_dir="out", exist_ok=True)
    with pytest.raises(RunError, match="exist_ok"):
        bench(MODEL, save_dir="out", batch=2)
    assert read_bench("out").rows[0].batch == 1

    bench(MODEL, save_dir="out", batch=2, exist_ok=True)
    assert read_bench("out/bench.json").rows[0].batch == 2
    assert list(Path("out/accuracy").iterdir()) == []


@pytest.mark.skipif(os.name == "nt", reason="Windows allows no such file name")
def test_a_models_name_stays_text(quick, capsys):
    name = '=1+1,"[red]<b>|é.onnx'
    shutil.copy(MODEL, name)
    bench(name, save_dir="out", verbose=True)

    assert name in capsys.readouterr().out
    with Path("out/bench.csv").open(encoding="utf-8", newline="") as file:
        (line,) = csv.DictReader(file)
    assert (line["model"], line["gpu/compute_ms"]) == (f"'{name}", "")
    assert r"\[red\]\<b\>\|é.onnx |" in Path("out/bench.md").read_text(encoding="utf-8")


def test_models_with_one_name_are_told_apart():
    sources = [(name, {}) for name in ("a/best.onnx", "b/best.onnx", "c/last.onnx")]

    assert [case.name for case in make_cases(sources, {})] == [
        "a/best.onnx",
        "b/best.onnx",
        "last.onnx",
    ]


@pytest.mark.parametrize("batch", ["1,8", "1, 8,", "[1, 8]", "1 8", "1,8,8", range(1, 9, 7)])
def test_a_list_can_be_written_in_any_usual_way(batch):
    assert [case.options.batch for case in make_cases([("a", {})], {"batch_size": batch})] == [1, 8]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch": "1,0"}, "batch="),
        ({"threads": []}, "threads is empty"),
        ({"batch": range(1, 10**12)}, "limit of 1000"),
        ({"samples": 0}, "at least 1"),
        ({"duration": "nan"}, "10m"),
        ({"duration": -1}, "above 0"),
        ({"shapes": "1x3"}, "name each input"),
        ({"shapes": "a:1x3", "data": "d"}, "not both"),
        ({"conf": 0.25}, "conf needs data"),
        ({"workers": 2}, "does not apply"),
        ({"bach": 2}, "Did you mean 'batch'"),
    ],
)
def test_a_bad_option_is_refused_before_any_work(options, message):
    with pytest.raises(OptionError, match=message):
        bench(MODEL, **options)
    assert not Path("runs").exists()


def test_exist_ok_replaces_only_what_bench_wrote(quick, shapes):
    Path("bench.md").write_text("my notes")
    with pytest.raises(RunError, match="not from an earlier run"):
        bench(MODEL, save_dir=".", exist_ok=True)

    deployval.Model(MODEL).val(shapes, limit=2, save_dir="out/accuracy/2024", verbose=False)
    bench(MODEL, data=shapes, limit=2, save_dir="out", exist_ok=True)
    Path("out/accuracy/1/notes.txt").write_text("my notes")
    bench(MODEL, save_dir="out", exist_ok=True)

    assert Path("bench.md").read_text() == "my notes"
    assert [path.name for path in Path("out/accuracy/1").iterdir()] == ["notes.txt"]
    assert Path("out/accuracy/2024/run.json").exists()
