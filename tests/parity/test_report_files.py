import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

import deployval
from deployval import DeployvalError
from deployval.parity.results import GateResult
from tests.support.demo import MODEL, run_cli


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def inputs(baseline, shapes):
    folder = Path("in")
    shutil.copytree(baseline.folder, folder / "baseline")
    shutil.copy(MODEL, folder / "model.onnx")
    shutil.copy(shapes, folder / "data.yaml")
    (folder / "rules.yaml").write_text("### The rules of CI\n\nmAP50: {min: 0.1}\n")
    (folder / "labels.xml").write_text('<?xml version="1.0" encoding="utf-8"?>\n<annotation/>\n')
    return folder


@pytest.mark.parametrize("flag", ["gate --junit", "gate --markdown", "compare --markdown"])
@pytest.mark.parametrize(
    "name", ["model.onnx", "rules.yaml", "data.yaml", "labels.xml", "baseline/evidence.npz"]
)
def test_a_report_replaces_nothing_but_a_report(inputs, capsys, flag, name):
    (command, option), run, before = flag.split(), inputs / "baseline", contents(inputs)
    second = ("--baseline", run) if command == "gate" else (run,)

    judged = run_cli(capsys, command, run, *second, option, inputs / name)
    refused = run_cli(capsys, command, "absent.onnx", option, inputs / name)

    assert contents(inputs) == before
    assert (judged.status, refused.status) == (2, 2)
    assert "not an earlier report" in judged.err
    assert not Path("runs").exists()


def test_a_report_does_not_replace_the_gates_own_result(baseline):
    with pytest.raises(DeployvalError, match="not an earlier report"):
        deployval.gate(baseline, baseline, junit="out/gate.json", save_dir="out", verbose=False)

    assert GateResult.open("out").passed


def test_empty_files_and_earlier_reports_are_replaced(baseline, blind):
    Path("gate.xml").touch()
    Path("gate.md").touch()

    for run, failures, word in ((baseline, "0", "**PASS**"), (blind, "2", "**FAIL**")):
        deployval.gate(run, baseline, junit="gate.xml", markdown="gate.md", verbose=False)

        assert ElementTree.parse("gate.xml").getroot().get("failures") == failures
        assert word in Path("gate.md").read_text()


def test_a_refused_comparison_replaces_an_earlier_pass(baseline, dead):
    deployval.compare(baseline, baseline, markdown="summary.md", verbose=False)

    with pytest.raises(DeployvalError):
        deployval.compare(dead, baseline, markdown="summary.md", verbose=False)

    assert "PASS" not in Path("summary.md").read_text()
    assert "itself scores 0" in Path("summary.md").read_text()


def test_a_gate_that_is_killed_leaves_no_earlier_pass(baseline, monkeypatch):
    files = dict(junit="gate.xml", markdown="gate.md", verbose=False)
    deployval.gate(baseline, baseline, **files)

    def killed(*arguments):
        raise SystemExit  # as with SIGKILL, no handler writes anything

    monkeypatch.setattr("deployval.api.gate.judge_run", killed)
    with pytest.raises(SystemExit):
        deployval.gate(baseline, baseline, **files)

    assert ElementTree.parse("gate.xml").getroot().get("errors") == "1"
    assert "PASS" not in Path("gate.md").read_text()
