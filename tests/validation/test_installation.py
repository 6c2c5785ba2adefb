import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def call(*command):
    finished = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout


@pytest.mark.full
def test_it_runs_without_pytorch_from_a_wheel_and_from_a_git_url(tmp_path):
    call(sys.executable, "-m", "venv", "env")
    pip, deployval = tmp_path / "env/bin/pip", tmp_path / "env/bin/deployval"
    call(pip, "wheel", "--no-deps", "--wheel-dir", "dist", ROOT)
    (wheel,) = (tmp_path / "dist").glob("*.whl")

    for place, source in (
        ("wheel", f"{wheel}[edge]"),
        ("git", f"deployval[edge] @ git+file://localhost{ROOT}"),
    ):
        call(pip, "install", source)
        assert "torch" not in call(pip, "list")
        call(deployval, "demo", "--save-dir", place)
        data = f"{place}/shapes/data.yaml"
        assert "metrics/mAP50" in call(deployval, "val", f"{place}/model.onnx", "--data", data)
        assert (tmp_path / place / "comparison/report.html").is_file()
        call(pip, "uninstall", "--yes", "deployval")
