import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import cv2
import pytest

import deployval
from deployval import DeployvalError, Run
from deployval.parity.results import GateResult
from deployval.parity.rules import Rule, read_rules
from tests.support.demo import MAP, MODEL, run_cli
from tests.support.parity import altered, run_of


def gate(*arguments, **options):
    return deployval.gate(*arguments, verbose=False, **options)


def outcomes(result):
    return [(check.key, check.passed) for check in result.checks]


@pytest.fixture
def data_copy(shapes, tmp_path):
    return shutil.copytree(shapes.parent, tmp_path / "elsewhere") / "data.yaml"


def test_a_baseline_works_with_its_dataset_at_another_path(data_copy, tmp_path, capsys):
    run_of(MODEL, data_copy, "made", conf=0.2, limit=12, seed=4)
    shutil.move("made", "baseline")
    data = Path(shutil.move(data_copy.parent, tmp_path / "device")) / "data.yaml"

    lost = run_cli(capsys, "gate", MODEL, "--baseline", "baseline")
    found = run_cli(capsys, "gate", MODEL, "--baseline", "baseline", "--data", data, "--json")

    assert (lost.status, "not on this machine" in lost.err) == (2, True)
    assert (found.status, found.json["verdict"]) == (0, "pass")
    first, value = found.json["checks"][0], Run.open("baseline").metrics[MAP]
    assert (first["key"], first["value"], first["passed"]) == (MAP, value, True)
    assert first["limit"] == pytest.approx(0.99 * value)
    assert GateResult.open(found.json["folder"]).document == found.json


def test_a_fail_exits_1_and_is_in_every_report(baseline, blind, capsys, monkeypatch, tmp_path):
    summary = tmp_path / "step.md"
    summary.write_text("earlier step\n")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(summary))
    files = "--junit", "out/gate.xml", "--markdown", "out/gate.md"

    finished = run_cli(capsys, "gate", blind.folder, "--baseline", baseline.folder, *files)

    assert finished.status == 1
    assert "deployval diagnose" in finished.out.splitlines()[-1]
    suite = ElementTree.parse("out/gate.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures"), suite.get("errors")) == ("2", "2", "0")
    text = Path("out/gate.md").read_text()
    assert "**FAIL** blind.onnx fails 2 of 2 checks" in text
    assert summary.read_text() == f"earlier step\n{text}\n"


def test_a_refusal_exits_2_and_replaces_an_earlier_pass(baseline, capsys):
    gate(baseline, baseline, junit="gate.xml", markdown="gate.md")

    finished = run_cli(capsys, "gate", MODEL, "--junit", "gate.xml", "--markdown", "gate.md")

    assert (finished.status, "nothing to check" in finished.err) == (2, True)
    assert "nothing to check" in ElementTree.parse("gate.xml").find(".//error").get("message")
    assert "PASS" not in Path("gate.md").read_text()


def test_names_stay_text_in_xml_and_markdown(baseline, tmp_path):
    name = "<img src=x> | *a* [b](c) @team \x01\n# d"
    run = altered(baseline, tmp_path / "odd", lambda record: record["model"].update(name=name))

    gate(run, baseline, junit="gate.xml", markdown="gate.md", save_dir="out")

    case = ElementTree.parse("gate.xml").find(".//testcase")
    assert case.get("classname") == "deployval." + name.replace("\x01", "\ufffd")
    text = Path("gate.md").read_text()
    assert r"\<img src=x\> \| \*a\* \[b\](c) @" in text
    assert not any(raw in text for raw in (" <img", "@team", "\n# d"))


@pytest.mark.parametrize(
    ("key", "bound", "passing", "failing"),
    [
        (MAP, "min", 0.6, 0.8),
        (MAP, "max", 0.8, 0.6),
        (MAP, "min_ratio", 0.7, 0.8),
        (MAP, "max_drop", 0.3, 0.2),
        ("class/red circle/AP", "min", 0.8, 1),
        ("class/green triangle/AP", "max_drop", 0.999, 0.5),
        ("speed/total_ms", "max", 1e6, 1e-6),
        ("memory/peak_mb", "max", 1e6, 10),
        ("model/size_mb", "max", 0.3, 0.25),
        ("model/size_mb", "max_ratio", 1.01, 0.5),
        ("model/size_mb", "max_rise", 0.01, 0),
        ("agreement", "min", 0.6, 0.9),
        ("recall_at_best_conf", "min_ratio", 0.6, 0.9),
    ],
)
def test_each_kind_of_limit_can_pass_and_fail(baseline, blind, key, bound, passing, failing):
    for amount, expected in ((passing, True), (failing, False)):
        rules = {key: {bound: amount}, "default_rules": False}

        result = gate(blind, baseline, rules, resamples=100)

        assert (outcomes(result), result.passed) == ([(key, expected)], expected)


def test_a_value_on_its_limit_passes(baseline):
    value = baseline.metrics[MAP]
    rules = {MAP: {"min": value, "max": value, "min_ratio": 1, "max_drop": 0}}

    assert gate(baseline, baseline, rules).passed


def test_a_baselines_accuracy_is_checked_unless_the_rules_do_so(baseline, blind):
    size = {"model/size_mb": {"max_ratio": 2}}

    assert not gate(blind, baseline, size).passed
    assert gate(blind, baseline, {**size, "metrics/mAP50": {"min_ratio": 0.5}}).passed


@pytest.mark.parametrize(
    ("name", "right", "wrong"),
    [
        ("engine", "ORT", "tensorrt"),
        ("device", "cpu", "cuda"),
        ("precision", ["fp16", "float32"], "fp16, int8"),
        ("provider", "cpu", "CUDAExecutionProvider"),
    ],
)
def test_what_really_ran_can_be_required(baseline, name, right, wrong):
    assert gate(baseline, rules={name: right}).passed
    assert outcomes(gate(baseline, rules={name: wrong})) == [(name, False)]


def test_require_conclusive_fails_a_pass_that_may_be_luck(baseline, blind):
    near = blind.metrics[MAP] - 0.001
    loose = {MAP: {"min": 0.5, "min_ratio": 0.5}, "require_conclusive": True}

    assert gate(blind, baseline, loose).passed
    for limit in ({"min": near}, {"max_drop": baseline.metrics[MAP] - near}):
        result = gate(blind, baseline, {**loose, MAP: {**loose[MAP], **limit}}, resamples=100)
        assert [key for key, passed in outcomes(result) if not passed] == ["conclusive"]


def test_latency_is_measured_for_its_rule_and_kept_for_the_next_gate(shapes, monkeypatch):
    timings = iter([10.0, 12.0])
    monkeypatch.setattr(
        "deployval.benchmark.latency_metrics", lambda *_: {"latency/p95_ms": next(timings)}
    )

    first = gate(MODEL, rules={"latency/p95_ms": {"max": 11}}, data=shapes, limit=5)
    second = gate(MODEL, first.folder, {"latency/p95_ms": {"max_ratio": 1.1}})

    assert first.passed
    assert (second.checks[-1].value, second.checks[-1].limit) == (12, pytest.approx(11))
    assert (second.passed, second.diagnose) == (False, None)


@pytest.mark.full
def test_latency_comes_from_a_real_serial_pass(baseline):
    result = gate(MODEL, baseline, {"latency/p50_ms": {"max": 1e-6}})

    metrics = result.open_run(result.run).metrics
    assert outcomes(result)[-1] == ("latency/p50_ms", False)
    assert 0 < result.checks[-1].value == metrics["latency/p50_ms"] <= metrics["latency/p99_ms"]


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        (None, "nothing to check"),
        ({}, "is empty"),
        ({"require_conclusive": True}, "nothing to check"),
        ({"metrics/mAP_50x": {"min": 0.1}}, "Did you mean 'metrics/mAP50'"),
        ({"class/zebra/AP": {"min": 0.1}}, "no key 'class/zebra/AP'"),
        ({"metrics/precision": {"min": 0.1}}, "not what its name says"),
        ({"latency/p95_ms": {"max": 10}}, "holds no latency"),
        ({"agreement": {"min": 0.5}}, "needs a baseline"),
        ({MAP: {"min_ratio": 0.9}}, "against a baseline"),
        ({MAP: {"min": float("nan")}}, "finite number"),
        ({MAP: {"min": None}}, "finite number"),
        ({MAP: {"min": True}}, "finite number"),
        ({MAP: {"min": "1,000"}}, "thousands mark"),
        ({MAP: {"max_drop": "1%"}}, "points or a share"),
        ({MAP: {"max": 40}}, "Did you mean 0.4"),
        ({MAP: {"mim": 0.1}}, "Did you mean 'min'"),
        ({MAP: {}}, "needs limits"),
        ({MAP: 0.4}, "needs limits"),
        ({MAP: {"min": 0.1}, "require_conclusiv": True}, "Did you mean 'require_conclusive'"),
        ({MAP: {"min": 0.1}, "engine": None}, "must be a name"),
        ({"metrics/mAP50": {"min": 0.1}, "require_conclusive": True}, "has no rule"),
    ],
)
def test_rules_that_could_pass_by_accident_are_refused(baseline, rules, cause):
    with pytest.raises(DeployvalError, match=cause):
        gate(baseline, rules=rules)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda record: record["metrics"].update({MAP: -1}), "its evidence gives"),
        (lambda record: record["metrics"].update({MAP: float("nan")}), "NaN"),
        (lambda record: record["metrics"].update({"speed/total_ms": -1}), "undefined"),
        (lambda record: record.update(status="incomplete"), "incomplete"),
        (lambda record: record.update(shard=[1, 2]), "only shard 1/2"),
        (lambda record: record.update(skipped=[{"index": 1, "problem": "cut"}]), "skipped: cut"),
        (lambda record: record["setup"]["host"].update(cores=999), "other hardware"),
    ],
)
def test_a_faulty_run_is_refused_on_either_side(baseline, tmp_path, change, cause):
    rules = {"speed/total_ms": {"max_ratio": 2}}
    for side in range(2):
        with pytest.raises(DeployvalError, match=cause):
            pair = baseline, altered(baseline, tmp_path / str(side), change)
            gate(pair[side], pair[1 - side], rules)


def test_a_baseline_that_scores_zero_is_refused(baseline, blind, dead):
    with pytest.raises(DeployvalError, match="itself scores 0"):
        gate(dead, dead)
    with pytest.raises(DeployvalError, match="itself scores 0 for class/green triangle/AP"):
        gate(baseline, blind, {"class/green triangle/AP": {"min_ratio": 0.9}})


def test_other_images_labels_or_settings_are_refused(baseline, data_copy):
    with pytest.raises(DeployvalError, match=r"conf: 0.001 and 0.25"):
        gate(MODEL, baseline, conf=0.25)
    with pytest.raises(DeployvalError, match="60 and 10 images"):
        gate(MODEL, baseline, limit=10)
    assert not Path("runs").exists()

    image = str(min(data_copy.parent.glob("images/val/*")))
    cv2.imwrite(image, cv2.imread(image) // 2)
    with pytest.raises(DeployvalError, match="the images differ"):
        gate(MODEL, baseline, data=data_copy)

    min(data_copy.parent.glob("labels/val/*")).write_text("0 0.5 0.5 0.1 0.1\n")
    with pytest.raises(DeployvalError, match="differ in their labels"):
        gate(MODEL, baseline, data=data_copy)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffmetrics/mAP50: {min_ratio: 0.5}\r\nrequire_conclusive: true\r\n",
        "# CI\n\nmetrics/mAP50:\n  Min-Ratio: 50 %\nRequire Conclusive: yes\n",
        "'metrics/mAP50':\n    min ratio: 0,5\nrequire-conclusive: 'True'\n",
        '{"metrics/mAP50": {"min_ratio": "5e-1"}, "require_conclusive": 1}',
    ],
)
def test_rules_are_read_as_people_write_them(text, tmp_path):
    (tmp_path / "rules.yaml").write_bytes(text.encode())

    rules = read_rules(tmp_path / "rules.yaml")

    assert rules.limits == (Rule("metrics/mAP50", "min_ratio", 0.5),)
    assert rules.require_conclusive


def test_keys_may_differ_in_case_and_lack_their_prefix(baseline):
    rules = {"map50-95": {"min": 0.1}, "Class/Red_Circle/ap": {"min": 0.1}}

    assert outcomes(gate(baseline, rules=rules)) == [(MAP, True), ("class/red circle/AP", True)]


def test_judging_stored_runs_needs_no_runtime(baseline, blind):
    blocked = "import sys; sys.modules.update(torch=None, onnxruntime=None, cv2=None, onnx=None)"
    code = f"{blocked}; from deployval.cli import main; sys.exit(main())"
    arguments = "gate", blind.folder, "--baseline", baseline.folder

    finished = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True)

    assert (finished.returncode, finished.stderr) == (1, b"")
