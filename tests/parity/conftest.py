import pytest

from tests.support.demo import MODEL
from tests.support.graphs import edited
from tests.support.parity import run_of, scale_scores


@pytest.fixture(scope="session")
def baseline(shapes, tmp_path_factory):
    return run_of(MODEL, shapes, tmp_path_factory.mktemp("baseline"))


@pytest.fixture(scope="session")
def blind(shapes, tmp_path_factory):
    """The run of an export that lost its last class."""
    folder = tmp_path_factory.mktemp("blind")
    model = edited(folder / "blind.onnx", scale_scores([1, 1, 1, 0]))
    return run_of(model, shapes, folder / "run")


@pytest.fixture(scope="session")
def dead(shapes, tmp_path_factory):
    """The run of an export that finds nothing."""
    folder = tmp_path_factory.mktemp("dead")
    return run_of(edited(folder / "dead.onnx", scale_scores(0)), shapes, folder / "run")
