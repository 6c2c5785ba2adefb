import functools
import os
from pathlib import Path

import pytest

_SWITCHES = (
    "GITHUB_STEP_SUMMARY",
    "DEPLOYVAL_DEBUG",
    "DEPLOYVAL_EVAL_BACKEND",
    "LIBREYOLO_FASTER_COCO_EVAL",
)
os.environ["YOLO_OFFLINE"] = "true"
os.environ["YOLO_AUTOINSTALL"] = "false"


@pytest.fixture(scope="session")
def test_data():
    """Real images, models and the makers' answers, which are not ours to ship."""
    folder = os.environ.get("DEPLOYVAL_TEST_DATA")
    if not folder:
        pytest.skip("DEPLOYVAL_TEST_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    """Default run folders and caches land in the test's own folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DEPLOYVAL_CACHE_DIR", str(tmp_path / "cache"))
    for name in _SWITCHES:
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """The YAML of 60 of the demo's drawings. Shared, so copy the folder before changing it."""
    from deployval.demo.shapes import draw_dataset

    return draw_dataset(tmp_path_factory.mktemp("shapes"), 60, seed=1)


@pytest.fixture(scope="session")
def real_run(test_data, tmp_path_factory):
    """real_run("yolo11n.onnx") is that model's Run on the COCO subset, made once."""
    from deployval import Model

    @functools.cache
    def run(model_file):
        model = Model(test_data / "models" / model_file)
        model.val(test_data / "coco", save_dir=tmp_path_factory.mktemp("real"), verbose=False)
        return model.last_run

    return run
