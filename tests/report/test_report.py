import html
import json
import os
import re
import shutil
import subprocess
import sys

import pytest

import deployval
from deployval import DeployvalError, Model, write_report
from deployval.diagnosis.findings import Diagnosis, Finding, write_diagnosis
from deployval.report.html import page
from tests.report.scenes import stored_run
from tests.support.demo import MAP, MODEL, run_cli
from tests.support.parity import altered
from tests.support.task_cases import instances, maps

MARKUP = '"><img src=x onerror=alert(1)>&amp;{{7*7}}'


def text_of(path):
    body = path.read_text(encoding="utf-8").partition("<body>")[2]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())


@pytest.fixture(scope="module")
def runs(tmp_path_factory, shapes):
    folder = tmp_path_factory.mktemp("runs")
    for name, model in (("good", MODEL), ("bad", instances.CASES[0].damaged(folder))):
        Model(model).val(shapes, limit=20, save_dir=folder / name, verbose=False)
    return deployval.Run.open(folder / "good"), deployval.Run.open(folder / "bad")


def test_a_validations_report_opens_with_its_score_and_says_how_to_repeat_it(runs, capsys):
    good = runs[0]
    finished = run_cli(capsys, "report", good.folder, "--json")
    text = text_of(good.folder / "report.html")

    assert (finished.status, finished.json) == (0, {"report": str(good.folder / "report.html")})
    assert f"shapes.onnx scores mAP50-95 {good.metrics[MAP]:.4f} on 20 images" in text[:150]
    for fact in (good.record.setup.hardware, "Precision fp32", "Batch 1", "Recipe shapes"):
        assert fact in text
    command = re.search(r"<pre>(deployval val .*)</pre>", (good.folder / "report.html").read_text())
    assert run_cli(capsys, *command[1].split()[1:], "--json").json[MAP] == good.metrics[MAP]


def test_several_runs_are_judged_as_compare_judges_them(runs, tmp_path):
    comparison = deployval.compare(*runs, verbose=False)
    candidate = comparison.candidates[0]
    for path in (write_report(comparison), write_report(*runs, save_dir=tmp_path / "both")):
        text = text_of(path)

        assert candidate.sentence in text[:600]
        assert "between {:+.4f} and {:+.4f}".format(*candidate.interval) in text
        for title in ("Classes", "Curves", "Kinds of error", "deployval diagnose"):
            assert title in text


def test_the_kind_of_error_that_grew_is_named(tmp_path):
    near, off = (stored_run(tmp_path, ["a"], shift=s, run=f"by{s}") for s in (0, 18))

    assert "“location” grew most" in text_of(write_report(near, off))


def test_runs_that_measured_unlike_things_are_shown_apart_with_the_reason(runs, tmp_path):
    text = text_of(write_report(runs[0], stored_run(tmp_path, ["a"])))

    assert "cannot be compared" in text
    assert "Change" not in text


@pytest.mark.parametrize("with_baseline", [True, False])
def test_a_gates_report_lists_its_checks(runs, with_baseline):
    given = {"baseline": runs[0]} if with_baseline else {"rules": {MAP: {"min": 0.99}}}
    gate = deployval.gate(runs[1], **given, verbose=False)
    text = text_of(write_report(gate))

    assert f"fail {MAP} {runs[1].metrics[MAP]:.4f} at least {gate.checks[0].limit:.4f}" in text
    assert "Precision fp32" in text


def test_a_comparison_whose_runs_are_gone_keeps_its_verdict(tmp_path):
    both = [stored_run(tmp_path, ["a"], shift=s, run=f"by{s}") for s in (0, 18)]
    comparison = deployval.compare(*both, verbose=False)
    shutil.rmtree(both[0].folder)
    text = text_of(write_report(comparison))

    assert comparison.sentence in text
    assert "left out" in text


def test_benchmarks_of_several_machines_share_one_table(tmp_path, shapes):
    here, there = tmp_path / "here", tmp_path / "there"
    deployval.bench(MODEL, data=shapes, limit=8, samples=20, save_dir=here, verbose=False)
    shutil.copytree(here, there)
    stored = json.loads((there / "bench.json").read_text())
    stored["host"]["board"], stored["rows"][0]["metrics"]["latency/p50_ms"] = "Other board", 0.01
    stored["rows"].append({"model": "broken.onnx", "error": "It cannot be opened."})
    (there / "bench.json").write_text(json.dumps(stored))
    path = write_report(here, there)
    text = text_of(path)

    assert re.search("lowest latency: 0.01 ms .* fp32, batch 1, on Other board", text[:300])
    assert path.read_text().count("<table") == 1
    for words in ("Accuracy against latency", "Latency distribution", "Time by stage"):
        assert words in text
    for words in ("It cannot be opened.", "deployval bench", "Recipe shapes"):
        assert words in text


def test_a_diagnosis_shows_each_finding_with_its_fix(tmp_path):
    finding = Finding(cause="The channels are swapped.", evidence=MARKUP, fix="Feed RGB.")
    facts = dict(model="m.onnx", data="d.yaml", images=8, key=MAP, value=0.25)
    write_diagnosis(Diagnosis(findings=(finding,), **facts), tmp_path)

    assert f"are swapped. Evidence {MARKUP} Fix Feed RGB." in text_of(write_report(tmp_path))


@pytest.mark.parametrize("case", [*instances.CASES[1:], maps.DEPTH, maps.POINT], ids=str)
def test_every_kind_of_task_has_a_report(tmp_path, case):
    model, data = case.build(tmp_path)
    comparison = deployval.compare(model, case.damaged(tmp_path), data=data, limit=6, verbose=False)
    candidate = comparison.open_run(comparison.candidates[0].run)

    assert comparison.sentence in text_of(write_report(comparison))
    assert f"{candidate.metrics[candidate.task.main_key]:.4f}" in text_of(write_report(candidate))


def test_models_compared_without_labels_have_a_report(shapes, tmp_path):
    images = shutil.copytree(shapes.parent / "images/val", tmp_path / "unlabeled")
    damaged = instances.CASES[0].damaged(tmp_path)
    comparison = deployval.compare(MODEL, damaged, data=images, limit=8, verbose=False)

    assert comparison.sentence in text_of(write_report(comparison))
    assert "no labels" in text_of(write_report(comparison.open_run(comparison.reference)))


def test_a_report_sheds_images_before_it_passes_its_size(tmp_path, monkeypatch):
    run = stored_run(tmp_path, ["a", "b"])
    monkeypatch.setattr(page, "MAX_BYTES", write_report(run).stat().st_size - 1)
    path = write_report(run, save_dir=tmp_path / "small")

    assert path.stat().st_size <= page.MAX_BYTES
    assert "Images were left out" in text_of(path)


def test_what_is_not_a_result_or_not_our_file_is_refused(runs, tmp_path):
    with pytest.raises(DeployvalError, match="holds no run.json"):
        write_report(tmp_path)
    (tmp_path / "report.html").write_text("my own")
    with pytest.raises(DeployvalError, match="not written by deployval"):
        write_report(runs[0], save_dir=tmp_path)

    assert (tmp_path / "report.html").read_text() == "my own"


def test_plots_are_drawn_later_without_the_model(tmp_path, capsys):
    run = stored_run(tmp_path, ["a"], count=2)

    assert run_cli(capsys, "report", run.folder, "--plots").status == 0
    assert (run.folder / "plots/pr_curve.png").is_file()


@pytest.mark.full
def test_a_report_needs_neither_matplotlib_nor_a_runtime(runs):
    code = (
        "import sys; sys.modules.update(matplotlib=None, onnxruntime=None, torch=None)\n"
        "import deployval; deployval.write_report(*sys.argv[1:], save_dir='out')"
    )
    subprocess.run([sys.executable, "-c", code, *map(os.fspath, runs)], check=True)


@pytest.mark.full
def test_in_a_browser_tables_sort_markup_stays_text_and_nothing_is_fetched(tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on the PATH")
    names = [MARKUP, "</script></td>", "猫", *(f"class {number}" for number in (10, 9))]
    made = dict(names=names, count=30, stem="<b onclick=alert(1)>")
    both = [stored_run(tmp_path, **made, shift=s, run=f"<i>{s}") for s in (0, 25)]
    path = write_report(*both, deployval.compare(*both, verbose=False), save_dir=tmp_path)
    quiet = ("quic", "background-networking", "component-update", "sync", "gpu")
    with playwright.sync_playwright() as driver:
        flags = [f"--disable-{name}" for name in quiet]
        tab = driver.chromium.launch(executable_path=chromium, args=flags).new_page()
        requests, complaints = [], []
        tab.on("request", lambda request: requests.append(request.url))
        for event in ("dialog", "pageerror", "console"):
            tab.on(event, lambda what: complaints.append(what))
        tab.goto(path.as_uri())
        table = tab.locator("section", has=tab.locator("h2:text-is('Classes')")).first

        def sorted_by(column):
            table.locator("th").nth(column).click()
            return table.locator(f"td:nth-child({column + 1})").all_inner_texts()

        labels = sorted(score.instances for score in both[0].record.per_class)
        assert list(map(int, sorted_by(1))) == labels
        assert list(map(int, sorted_by(1))) == labels[::-1]
        changes = list(map(float, sorted_by(4)))
        assert sorted(changes) == changes == list(map(float, sorted_by(4)))[::-1]
        shown = sorted_by(0)
        assert set(shown) == set(names)
        assert shown.index("class 9") + 1 == shown.index("class 10")
        assert "<b onclick=alert(1)>" in tab.locator("figcaption").first.inner_text()
        assert tab.locator("img, [onclick], [onerror], h1 i").count() == 0
        assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
        assert complaints == []
        tab.set_viewport_size({"width": 360, "height": 700})
        assert tab.evaluate("document.documentElement.scrollWidth") == 360


def test_a_gates_report_tells_the_model_from_a_baseline_of_the_same_name(runs, tmp_path):
    good, name = runs[0], runs[0].record.model.name
    bad = altered(runs[1], tmp_path / "bad", lambda record: record["model"].update(name=name))
    result = deployval.gate(bad, good, resamples=100, verbose=False)

    text = text_of(write_report(result, verbose=False))

    assert f"In {name}, “location” grew most" in text
    assert f"{name} (baseline)" in text
    assert good.record.model.sha256[:12] in text
    assert bad.record.model.sha256[:12] in text


def test_the_interval_of_a_value_is_not_drawn_as_that_of_a_difference(runs):
    rules = {MAP: {"min": 0.5}, "require_conclusive": True, "default_rules": False}
    result = deployval.gate(runs[0], runs[0], rules, resamples=100, verbose=False)

    assert "between +0." not in text_of(write_report(result, verbose=False))


def test_no_verdict_is_given_on_edited_metrics(runs, tmp_path):
    bad = altered(runs[1], tmp_path / "bad", lambda record: record["metrics"].update({MAP: 1}))

    with pytest.raises(DeployvalError, match="its evidence gives"):
        write_report(runs[0], bad, verbose=False)
