"""exist_ok replaces earlier results, and nothing else."""

import shutil
from pathlib import Path

import pytest

from deployval import DeployvalError, Model, Run, compare, gate, score
from tests.support.demo import MODEL

QUICK = dict(limit=3, verbose=False)
HERE = dict(save_dir=".", exist_ok=True, **QUICK)


def plant(*names):
    for path in map(Path, names):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("{}")
    return set(names)


def files():
    return {path.as_posix() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", ["config.yaml", "run.json", "predictions.json", "report.html"])
def test_a_file_that_only_has_the_name_of_a_runs_is_not_replaced(shapes, name):
    plant(name)

    with pytest.raises(DeployvalError, match=name):
        Model(MODEL).val(shapes, **HERE)

    assert Path(name).read_text() == "{}"


def test_replacing_a_run_removes_all_of_its_files_and_no_others(shapes):
    own = plant("plots/loss.png", "predictions_final.json", "chunks/a.txt", "visualize/a.jpg")
    Model(MODEL).val(shapes, save_json=True, plots=True, visualize=True, **HERE)

    Model(MODEL).val(shapes, **HERE)

    assert files() == own | {"run.json", "config.yaml", "evidence.npz"}


def test_a_repeated_comparison_or_gate_keeps_models_and_notes_beside_its_runs(shapes):
    own = plant("reference/notes.txt", "candidate-2/notes.txt", "gated/run/train.log")
    candidate = shutil.copyfile(MODEL, "candidate-1.onnx")

    for candidates in ([candidate] * 2, [candidate]):
        assert compare(MODEL, candidates, data=shapes, **HERE).passed
        assert gate(candidate, "reference", save_dir="gated", exist_ok=True, verbose=False).passed

    assert files() >= own | {candidate}
    assert "candidate-2/run.json" not in files()


def test_scoring_never_replaces_the_results_that_it_reads(shapes):
    Model(MODEL).val(shapes, save_json=True, **HERE)

    with pytest.raises(DeployvalError, match="is part of the run"):
        score("predictions.json", shapes, **HERE)

    assert Path("predictions.json").exists() and Run.open(".").record.model.name == MODEL.name
