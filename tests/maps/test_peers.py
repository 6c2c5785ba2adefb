"""The dense tasks beside LibreYOLO's validators, other libraries and the makers' own exports."""

from dataclasses import replace

import numpy as np
import pytest

from deployval import Model
from deployval.core.maps import LabelMap
from tests.maps.scoring import instances, labeled_points, scored, task_for
from tests.support import dense_exports
from tests.support.demo import accuracy
from tests.support.dense_peer import libreyolo_val, shared_model
from tests.support.task_cases import maps

pytestmark = pytest.mark.full


def validated(model, data, folder, **options):
    return accuracy(Model(model).val(data, save_dir=folder, verbose=False, **options))


def assert_same(ours, theirs):
    theirs = accuracy(theirs)
    for key in ("metrics/MLE", "metrics/grid_mean_distance"):
        if ours.get(key) == -1 and theirs[key] == 0:  # LibreYOLO's distance without a match
            theirs[key] = -1
    assert ours == pytest.approx(theirs, rel=0, abs=1e-5)


def muddled(case):
    """Far from perfect, so that every key has something to show."""
    weights, biases = (np.asarray(part, float) for part in case.layer)
    noise = np.random.default_rng(1).normal(size=weights.shape) * np.abs(weights).max()
    return replace(case, layer=(weights + noise * 0.12, biases))


@pytest.mark.parametrize("case", maps.CASES, ids=str)
def test_every_key_equals_libreyolos_on_the_same_model_and_files(case, tmp_path):
    model, data = shared_model(muddled(case), tmp_path, 64), case.data(tmp_path, count=12)
    ours = validated(model, data, tmp_path / "ours")
    assert 0.05 < ours["fitness"] < 0.999
    assert_same(ours, libreyolo_val(case, model, data, tmp_path / "peer", 64)[0])


@pytest.mark.parametrize("case", [maps.SEMANTIC, maps.DEPTH, maps.NORMAL], ids=str)
def test_padding_is_left_out_as_libreyolo_leaves_it_out(case, tmp_path):
    model, data = shared_model(muddled(case), tmp_path, 64), case.data(tmp_path, 6, size=(43, 64))
    theirs = libreyolo_val(case, model, data, tmp_path / "peer", 64)[0]
    assert_same(validated(model, data, tmp_path / "ours"), theirs)


def test_polygons_are_painted_as_libreyolo_paints_them(tmp_path):
    data = maps.POINT.data(tmp_path, count=4)
    (data.parent / "labels/val/0001.txt").write_text("0 .1 .1 .9 .2 .5 .8\n2 .5 .5 .3 .4\n")
    layer = maps.nearest_color(maps.COLORS[[2, 3, 4, 0]])
    case = replace(maps.SEMANTIC, layer=layer, names=(*maps.DOTS, "background"))
    model = shared_model(case, tmp_path, 64)
    theirs = libreyolo_val(case, model, data, tmp_path / "peer", 64)[0]
    assert_same(validated(model, data, tmp_path / "ours"), theirs)


def test_the_mirrored_pass_equals_libreyolos(tmp_path):
    torch = pytest.importorskip("torch")
    from libreyolo.utils.tta import average_flip_softmax

    plain, mirrored = np.random.default_rng(0).normal(0, 3, (2, 5, 20, 30)).astype(np.float32)
    views = [LabelMap(None, np.arange(5), logits=lambda v=v: v) for v in (plain, mirrored)]
    merged = task_for("semantic", 5).merge_mirrored(*views, (20, 30), None)
    theirs = average_flip_softmax(torch.tensor(plain[None]), torch.tensor(mirrored[None]).flip(-1))
    assert (merged.regions == theirs.argmax(dim=1)[0].numpy()).all()


@pytest.mark.parametrize("encoding", ["inverse_depth", "depth", "log_depth"])
@pytest.mark.parametrize("slope", [1, -1, 0], ids=["upright", "inverted", "flat"])
def test_depth_is_aligned_as_libreyolo_aligns_it(encoding, slope):
    torch = pytest.importorskip("torch")
    from libreyolo.validation.depth_validator import align_depth_prediction

    from deployval.tasks.depth import ENCODINGS, fit

    rng = np.random.default_rng(0)
    depths = rng.uniform(1, 9, 500).astype(np.float32)
    values = (slope * (ENCODINGS[encoding].from_depth(depths) + rng.normal(0, 0.1, 500))).astype(
        "f"
    )
    theirs = align_depth_prediction(torch.tensor(values), torch.tensor(depths), encoding=encoding)
    assert fit(values, depths, encoding).depths(values) == pytest.approx(theirs.numpy(), rel=1e-9)


def test_crowded_points_score_as_in_libreyolo():
    module = pytest.importorskip("libreyolo.validation.point_validator")
    rng, pairs, radii = np.random.default_rng(0), [], (0.03, 0.05, 0.2)
    peer = object.__new__(module.PointValidator)
    peer._dist_thresholds, peer._primary_threshold, peer._records = radii, radii[0], []
    for found, labeled in rng.integers(0, 25, (30, 2)):
        ours, theirs = (rng.integers(0, 300, (n, 2)) / 7 for n in (found, labeled))
        scores = np.sort(rng.random(found, np.float32))[::-1]
        classes, labels = rng.integers(0, 3, found), rng.integers(0, 2, labeled)
        pairs.append((instances(ours, scores, classes), labeled_points(theirs, labels)))
        peer._records.append(module._ImageRecord(ours / 100, scores, classes, theirs / 100, labels))
    ours = scored(task_for("point", 3, dist_thresholds=radii), pairs, size=(100, 100))
    assert_same(ours, peer._compute_metrics())


def test_a_crowded_grid_over_an_oblong_image_scores_as_in_libreyolo(tmp_path):
    rng, data = np.random.default_rng(0), maps.POINT.data(tmp_path, count=8, size=(75, 130))
    for labels in data.parent.glob("labels/val/*.txt"):
        rows = [f"{rng.integers(3)} {x} {y} .05 .05" for x, y in rng.uniform(0.03, 0.97, (25, 2))]
        labels.write_text("\n".join(rows))
    case = replace(maps.POINT, layer=(rng.normal(0, 4, (4, 3)), np.zeros(4)))
    model = shared_model(case, tmp_path, 96)
    ours = validated(model, data, tmp_path / "ours")
    assert min(ours[f"metrics/grid_{count}"] for count in ("TP", "FP", "FN")) > 10
    assert_same(ours, libreyolo_val(case, model, data, tmp_path / "peer", 96)[0])


def random_segments(rng, count=8, classes=4):
    """Blocks of segments with void and crowds, and a prediction that shifts and mislabels them."""
    regions = rng.integers(0, count, (4, 4)).repeat(8, 0).repeat(8, 1)
    labels = np.append(-1, rng.integers(0, classes, count - 1))
    guesses = np.where(rng.random(count) < 0.25, rng.integers(0, classes, count), labels)
    labels[~np.isin(np.arange(count), regions)] = -1
    truth = LabelMap(regions, labels, rng.random(count) < 0.2)
    return LabelMap(np.roll(regions, rng.integers(0, 4, 2), (0, 1)), guesses), truth


def test_void_and_crowds_count_as_in_libreyolo():
    module = pytest.importorskip("libreyolo.validation.panoptic_quality")
    rng = np.random.default_rng(0)
    pairs, peer = [random_segments(rng) for _ in range(40)], module.PanopticQuality({0, 1})

    def listed(segments):
        crowd = np.zeros(8, int) if segments.crowd is None else segments.crowd
        ids = np.where(segments.classes < 0, 0, np.arange(8) + 1)
        rows = zip(ids, segments.classes, crowd, strict=True)
        info = [{"id": i, "category_id": c, "iscrowd": k} for i, c, k in rows if i]
        return ids[segments.regions], info

    for prediction, truth in pairs:
        peer.update(*listed(truth), *listed(prediction))
    assert_same(scored(task_for("panoptic", 4, traits={"things": [0, 1]}), pairs), peer.compute())


def test_panoptic_quality_equals_torchmetrics():
    torch, detection = pytest.importorskip("torch"), pytest.importorskip("torchmetrics.detection")
    rng = np.random.default_rng(1)
    pairs = [(p, replace(t, crowd=None)) for p, t in (random_segments(rng) for _ in range(20))]
    pairs = [(replace(p, classes=np.maximum(p.classes, 0)), t) for p, t in pairs]
    other = detection.PanopticQuality({0, 1, 2, 3}, set(), return_sq_and_rq=True)
    for pair in pairs:
        other.update(
            *(torch.tensor(np.dstack([m.classes[m.regions], m.regions])[None]) for m in pair)
        )
    ours = scored(task_for("panoptic", 4), pairs)
    found = [ours[f"metrics/{key}"] for key in ("PQ", "SQ", "RQ")]
    assert found == pytest.approx(other.compute().tolist(), abs=1e-6)


def test_mean_iou_equals_torchmetrics():
    torch, torchmetrics = pytest.importorskip("torch"), pytest.importorskip("torchmetrics")
    rng = np.random.default_rng(2)
    pairs = [random_segments(rng) for _ in range(10)]
    pairs = [(replace(p, classes=np.maximum(p.classes, 0)), t) for p, t in pairs]
    pixels = [
        torch.tensor(np.stack([m.classes[m.regions] for m in side]))
        for side in zip(*pairs, strict=True)
    ]
    settings = {"task": "multiclass", "num_classes": 4, "ignore_index": -1}
    ours = scored(task_for("semantic", 4), pairs)
    iou, right = torchmetrics.functional.jaccard_index, torchmetrics.functional.accuracy
    assert ours["metrics/mIoU"] == pytest.approx(float(iou(*pixels, **settings)), abs=1e-6)
    assert ours["metrics/pixel_accuracy"] == pytest.approx(float(right(*pixels, **settings)))


@pytest.mark.parametrize("case", maps.CASES, ids=str)
def test_pytorch_and_onnx_runtime_give_equal_keys_and_values(case, tmp_path):
    pytest.importorskip("torch")
    model, data = case.build(tmp_path)
    in_torch = Model(case.module(), recipe=case.recipe()).val(data, save_dir=tmp_path / "torch")
    in_onnx = Model(model).val(data, save_dir=tmp_path / "onnx")
    assert list(in_torch) == list(in_onnx)
    assert_same(accuracy(in_torch), in_onnx)


@pytest.mark.parametrize(
    ("case", "side"),
    [(maps.SEMANTIC, 64), (maps.DEPTH, 64), (maps.NORMAL, 56), (maps.POINT, 96)],
    ids=str,
)
def test_libreyolos_export_runs_with_no_options_and_scores_as_there(case, side, tmp_path):
    model = dense_exports.libreyolo_export(case.name, tmp_path, case.names, side)
    data = case.data(tmp_path, count=3, size=(side, side))
    ours = validated(model, data, tmp_path / "ours")
    live = dense_exports.libreyolo_model(case.name, case.names)
    assert validated(live, data, tmp_path / "live", imgsz=side) == pytest.approx(ours, abs=2e-3)
    theirs = libreyolo_val(case, model, data, tmp_path / "peer", side)[0]
    assert_same(ours, theirs)


@pytest.mark.parametrize(("kind", "case"), [("sem", maps.SEMANTIC), ("depth", maps.DEPTH)], ids=str)
def test_ultralytics_checkpoint_and_export_run_with_no_options_and_agree(kind, case, tmp_path):
    checkpoint, export = dense_exports.ultralytics_export(kind, tmp_path, case.names, 64)
    data = case.data(tmp_path, count=3, size=(70, 100))
    ours = validated(export, data, tmp_path / "onnx")
    assert 0 < ours["fitness"] < 1
    assert validated(checkpoint, data, tmp_path / "torch") == pytest.approx(ours, rel=1e-3)


def test_ultralytics_semantic_export_scores_as_in_its_own_validator(tmp_path):
    _, export = dense_exports.ultralytics_export("sem", tmp_path, maps.REGIONS, 64)
    import ultralytics

    folder = maps.SEMANTIC.data(tmp_path, count=4, size=(48, 64)).parent
    data = maps.save_yaml(folder, train="images/val", names=list(maps.REGIONS))
    ours = validated(export, data, tmp_path / "ours")
    settings = {"imgsz": 64, "plots": False, "workers": 0, "project": tmp_path}
    theirs = ultralytics.YOLO(export, task="semantic").val(data=data, **settings).results_dict
    assert ours["metrics/mIoU"] == pytest.approx(theirs["metrics/mIoU"], abs=1e-5)


def test_pydfines_export_runs_with_no_options(tmp_path):
    model = dense_exports.pydfine_export(tmp_path, len(maps.REGIONS), 64)
    ours = validated(model, maps.SEMANTIC.data(tmp_path, count=3), tmp_path / "ours")
    assert 0 < ours["metrics/pixel_accuracy"] < 1
