"""A run that format version 1 stored. Never make it again: later releases must open it as it is."""

import json
import shutil
from pathlib import Path

import msgspec
import pytest

from deployval import DeployvalError, Model, Run, gate
from deployval.demo.damage import swap_channels
from tests.support.demo import MAP, MODEL, accuracy

FIXTURE = Path(__file__).parents[1] / "fixtures" / "format_1"
STORED, DATA = FIXTURE / "run", FIXTURE / "shapes" / "data.yaml"


def _holds(found, stored):
    if isinstance(stored, dict):
        return all(name in found and _holds(found[name], value) for name, value in stored.items())
    if isinstance(stored, list):
        return len(found) == len(stored) and all(map(_holds, found, stored))
    return found == stored


def test_a_run_of_format_version_1_opens_whole():
    run, stored = Run.open(STORED), json.loads((STORED / "run.json").read_text())

    assert (stored["format_version"], stored["status"]) == (1, "complete")
    assert _holds(json.loads(msgspec.json.encode(run.record)), stored)
    labels = [len(path.read_text().splitlines()) for path in sorted(FIXTURE.glob("**/val/*.txt"))]
    assert len(labels) == 12 and run.evidence.count("truth_boxes").tolist() == labels


def test_its_evidence_reduces_to_its_stored_metrics():
    run = Run.open(STORED)

    assert run.task.reduce(run.evidence).metrics == pytest.approx(accuracy(run.metrics), abs=1e-12)


def test_it_gates_the_model_on_the_same_dataset_at_another_path(tmp_path):
    sound = gate(MODEL, STORED, data=DATA, verbose=False)
    broken = gate(swap_channels(MODEL, tmp_path / "broken.onnx"), STORED, data=DATA, verbose=False)

    assert sound.passed and not broken.passed
    assert sound.difference.value == pytest.approx(Run.open(STORED).metrics[MAP], abs=1e-3)


def test_the_evidence_of_another_run_on_the_same_images_is_refused():
    Model(MODEL).val(DATA, save_dir="mixed", verbose=False)
    shutil.copyfile(STORED / "evidence.npz", "mixed/evidence.npz")

    with pytest.raises(DeployvalError, match="belongs to another run"):
        gate("mixed", STORED)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda record: record["metrics"].update({MAP: 0.2}), "its evidence gives"),
        (lambda record: record["metrics"].pop(MAP), "its evidence gives"),
        (lambda record: record["scoring"].update(conf=0.5), "conf: 0.5 and 0.001"),
    ],
)
def test_an_edited_baseline_is_refused(tmp_path, edit, cause):
    path = shutil.copytree(STORED, tmp_path / "edited") / "run.json"
    record = json.loads(path.read_text())
    edit(record)
    path.write_text(json.dumps(record))

    with pytest.raises(DeployvalError, match=cause):
        gate(STORED, path.parent)


def test_a_stored_run_is_not_judged_in_the_name_of_another_dataset(shapes):
    rules = {MAP: {"min": 0.5}}

    assert gate(STORED, rules=rules, data=DATA, verbose=False).passed
    with pytest.raises(DeployvalError, match="has other images"):
        gate(STORED, rules=rules, data=shapes)
