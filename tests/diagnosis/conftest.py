import pytest

from tests.diagnosis.planting import Detector
from tests.diagnosis.query_detector import train
from tests.support.demo import MODEL

_LETTERBOX = "kind: letterbox, size: [128, 128], anchor: center, fill: 114"


@pytest.fixture(scope="session")
def demo_detector():
    return Detector(MODEL, 128.0, (_LETTERBOX, "kind: stretch, size: [128, 128]"), 0.6)


@pytest.fixture(scope="session")
def query_detector(tmp_path_factory):
    pytest.importorskip("torch")
    path = train(tmp_path_factory.mktemp("queries") / "queries.onnx")
    return Detector(path, 1.0, ("kind: stretch", "kind: center_crop"), 2.0)


@pytest.fixture(params=["demo", pytest.param("query", marks=pytest.mark.full)])
def detector(request):
    return request.getfixturevalue(f"{request.param}_detector")
