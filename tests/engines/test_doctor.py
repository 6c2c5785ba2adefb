import json
import sys
from importlib.metadata import Distribution

import pytest

from deployval.cli import main
from deployval_engines.clashes import Clash, find_clashes
from deployval_engines.conformance.cases import BASIC_CASES
from deployval_engines.conformance.trial import Trial, try_case
from deployval_engines.doctor import Checkup
from deployval_engines.onnxruntime_engine import import_onnxruntime

PROVIDER = "onnxruntime/capi/libonnxruntime_providers_tensorrt.so"
SOUND_FILES = ("onnxruntime/__init__.py", "cv2/__init__.py", PROVIDER)


def repairs(site, packages, files=SOUND_FILES):
    for name in files:
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        (site / name).write_bytes(b"\0libnvinfer.so.10\0")
    installed = {}
    for name, version in (package.split("==") for package in packages.split()):
        info = site / f"{name}.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
        installed[name] = Distribution.at(info)
    return [clash.repair for clash in find_clashes(installed)]


@pytest.mark.parametrize(
    ("packages", "expected"),
    [
        ("onnxruntime-gpu==1.32 tensorrt==10.3 opencv-python==4.9", []),
        ("onnxruntime==1.32 onnxruntime-extensions==0.1 tensorrt==11.4", []),
        (
            "onnxruntime==1.32 onnxruntime-gpu==1.31",
            ["pip uninstall -y onnxruntime-gpu onnxruntime && pip install onnxruntime-gpu==1.31"],
        ),
        (
            "opencv-python-headless==4.8 opencv-python==4.9",
            [
                "pip uninstall -y opencv-python opencv-python-headless"
                " && pip install opencv-python==4.9"
            ],
        ),
        (
            "onnxruntime-gpu==1.32 tensorrt==11.4 tensorrt-cu13-libs==11.4",
            ["pip uninstall -y tensorrt tensorrt-cu13-libs && pip install 'tensorrt==10.*'"],
        ),
    ],
)
def test_clashing_packages_get_their_repair(packages, expected, tmp_path):
    assert repairs(tmp_path, packages) == expected


def test_a_wheel_whose_rival_was_uninstalled_is_reinstalled(tmp_path):
    assert repairs(tmp_path, "onnxruntime-gpu==1.32", files=()) == [
        "pip uninstall -y onnxruntime-gpu && pip install onnxruntime-gpu==1.32"
    ]


@pytest.mark.skipif(sys.platform == "win32", reason="no signals")
def test_a_runtime_that_crashes_is_one_failed_row(tmp_path, monkeypatch):
    (tmp_path / "onnxruntime.py").write_text("import os; os.kill(os.getpid(), 9)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    trial = try_case(BASIC_CASES[0], quick=True)

    assert (trial.status, trial.reason.strip()) == ("fails", "crashed with status -9")


def test_doctor_lists_what_really_runs(capsys, no_gpu):
    assert main(["doctor", "--json"]) == 0

    rows = {row["case"]: row for row in json.loads(capsys.readouterr().out)["runtimes"]}
    assert rows["onnxruntime cpu"]["status"] == "works"
    assert rows["onnxruntime cpu"]["version"] == import_onnxruntime().__version__
    assert rows["onnxruntime cuda:0"]["reason"] == "no NVIDIA GPU"


def test_doctor_prints_reasons_and_repairs_as_they_are(capsys, monkeypatch):
    repair = "pip install " + "a-long-name " * 10 + "'deployval[gpu]'"
    checkup = Checkup("3", "OS", {}, [Trial("a", "fails", "[/x]")], [Clash("Two.", repair)])
    monkeypatch.setattr("deployval.cli.doctor.examine", lambda: checkup)

    main(["doctor"])

    shown = capsys.readouterr().out
    assert repair in shown and "[/x]" in shown
