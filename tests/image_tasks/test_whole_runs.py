import json

import cv2
import numpy as np
import pytest
import yaml
from scipy.ndimage import sobel

from deployval import Model, compare
from deployval.recipes.recognition import named_recipes
from deployval.recipes.serialization import recipe_from_data, recipe_to_yaml
from deployval.tasks import edge_matching
from tests.image_tasks.helpers import validated
from tests.support.image_peer import libreyolo_val, real_ocr_models, shared_model
from tests.support.task_cases.images import (
    CASES,
    EDGE,
    LETTERS,
    MATTE,
    RESTORE,
    torch_network,
)
from tests.support.task_cases.maps import save_image

each_case = pytest.mark.parametrize("case", CASES, ids=str)

# Where LibreYOLO leaves the published definition. Each has a test of its own.
DEPARTURES = {"metrics/OIS", "metrics/SSIM", "metrics/Smeasure"}
SPEED_KEYS = "preprocess_ms inference_ms postprocess_ms total_ms total_s images_seen"


def assert_same_as_peer(ours, theirs, departures=DEPARTURES):
    theirs = {key: value for key, value in theirs.items() if not key.startswith("speed/")}
    if "metrics/Smeasure" in departures & theirs.keys():
        departures = departures | {"fitness"}
    assert ours.keys() == theirs.keys()
    for key in ours.keys() - departures:
        assert ours[key] == pytest.approx(theirs[key], abs=1e-5), key


def exported(family, size, folder, side):
    """One of LibreYOLO's models, with random weights, and its own ONNX export."""
    libreyolo = pytest.importorskip("libreyolo")
    import torch

    torch.manual_seed(0)
    source = getattr(libreyolo, f"Libre{family}")(None, size=size, device="cpu")
    path = str(folder / "export.onnx")
    return source, source.export("onnx", output_path=path, imgsz=side, simplify=False)


@each_case
def test_a_run_has_fitness_speed_keys_a_config_and_a_gallery(case, tmp_path):
    model = Model(case.model(tmp_path / "model.onnx"), **case.options(tmp_path))
    folder = tmp_path / "run"

    metrics = model.val(case.data(tmp_path, 3), save_dir=folder, verbose=False, plot_samples=2)

    assert metrics["fitness"] > (20 if "metrics/PSNR" in metrics else 0.6)
    assert {f"speed/{key}" for key in SPEED_KEYS.split()} <= metrics.keys()
    assert yaml.safe_load((folder / "config.yaml").read_text())["task"] == case.name
    sheets = [cv2.imread(str(path)) for path in (folder / "plots/worst").iterdir()]
    assert [round(sheet.shape[1] / 320 * case.size[0] / case.size[1]) for sheet in sheets] == [4, 4]


@each_case
def test_a_damaged_copy_fails_compare_and_a_sound_one_passes(case, tmp_path):
    model, data = case.model(tmp_path / "model.onnx"), case.data(tmp_path, 8)
    candidates = case.model(tmp_path / "copy.onnx"), case.damaged(tmp_path)
    options = {"save_dir": tmp_path / "out", "verbose": False}

    result = compare(model, *candidates, data=data, **options, **case.options(tmp_path))

    assert [candidate.verdict for candidate in result.candidates] == ["pass", "fail"]


@each_case
def test_a_damaged_copy_fails_compare_without_labels_too(case, tmp_path):
    model, data = case.model(tmp_path / "model.onnx"), case.data(tmp_path, 4)
    plain = tmp_path / "plain"
    root = data if data.is_dir() else data.parent
    next(path for path in (root / "inputs", root / "images") if path.exists()).rename(plain)
    options = {"save_dir": tmp_path / "out", "verbose": False, **case.options(tmp_path)}

    result = compare(model, model, case.damaged(tmp_path), data=plain, **options)

    assert [candidate.verdict for candidate in result.candidates] == ["pass", "fail"]


@pytest.mark.parametrize("name", ["edge", "restore", "albedo", "birefnet", "ben2", "ppocr"])
def test_named_recipes_survive_yaml(name):
    recipe = named_recipes()[name]

    assert recipe_from_data(yaml.safe_load(recipe_to_yaml(recipe)), name) == recipe


@pytest.mark.full
@each_case
def test_pytorch_and_onnx_runtime_score_alike(case, tmp_path):
    pytest.importorskip("torch")
    model, data = case.model(tmp_path / "model.onnx"), case.data(tmp_path, 6)
    options = {"recipe": case.recipe}
    if case.recognizer:
        head = {**case.recipe["head"], "reading": {"characters": LETTERS}}
        options = {"recipe": {**case.recipe, "head": head}}
        options["recognizer"] = torch_network(case.recognizer)

    expected = validated(model, data, tmp_path, **case.options(tmp_path))

    assert validated(case.module(), data, tmp_path, **options) == pytest.approx(expected, abs=1e-5)


@pytest.mark.full
@each_case
def test_keys_equal_libreyolos_from_the_same_files(case, tmp_path):
    data = case.data(tmp_path, 4, (128, 128))
    model, options = shared_model(case, tmp_path, 128)
    recognizer = options.get("recognizer")

    theirs, _ = libreyolo_val(case.name, model, data, tmp_path / "peer", 128, recognizer)

    assert_same_as_peer(validated(model, data, tmp_path, **options), theirs)


@pytest.mark.full
def test_for_one_image_and_other_options_every_edge_key_equals_libreyolos(tmp_path):
    data, (model, _) = EDGE.data(tmp_path, 1, (96, 96)), shared_model(EDGE, tmp_path, 96)
    save_image(data.parent / "masks/val/0000.png", np.tri(96, dtype=np.uint8))
    options = {"edge_max_dist": 0.02, "edge_thresholds": (0.2, 0.5, 0.8)}

    theirs, _ = libreyolo_val("edge", model, data, tmp_path / "peer", 96, **options)

    assert_same_as_peer(validated(model, data, tmp_path, **options), theirs, departures=set())


@pytest.mark.full
@pytest.mark.parametrize(
    ("family", "size", "case", "side"),
    [("TEED", "t", EDGE, 64), ("QuickSRNet", "m2", RESTORE, 64), ("BiRefNet", "t", MATTE, 512)],
)
def test_libreyolos_own_export_runs_with_no_options(family, size, case, side, tmp_path):
    _, model = exported(family, size, tmp_path, side)  # BiRefNet's export fails at small sizes
    data = case.data(tmp_path, 1, (side, side) if case is EDGE else (48, 80))

    theirs, _ = libreyolo_val(case.name, model, data, tmp_path / "peer", side)

    assert_same_as_peer(validated(model, data, tmp_path, plot_samples=0), theirs)


@pytest.mark.full
def test_libreyolos_live_restorer_and_its_export_score_alike(tmp_path):
    source, model = exported("QuickSRNet", "m2", tmp_path, 64)
    data = RESTORE.data(tmp_path, 2)

    live = validated(source, data, tmp_path)

    assert live == pytest.approx(validated(model, data, tmp_path), abs=1e-5)


def close_calls(edges, error):
    """The pixels that an error of this size in each value could thin or threshold otherwise."""
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(edges, 1), (3, 3))
    is_tied = (np.abs(windows - edges[..., None, None]) <= 2 * error).sum(axis=(2, 3)) > 1
    low, high = np.sort([np.abs(sobel(edges, axis, mode="constant")) for axis in (0, 1)], axis=0)
    between_directions = np.abs(low - np.tan(np.pi / 8) * high) <= 12 * error
    return is_tied | between_directions | (np.abs(edges - edges.round(2)) <= error)


@pytest.mark.full
def test_libreyolos_live_edge_model_and_its_export_score_alike(tmp_path, monkeypatch):
    # Untrained, its map is nearly flat, and the last bit decides which of two pixels is a crest.
    (source, model), error = exported("TEED", "t", tmp_path, 64), 1e-6
    data, maps, thin = EDGE.data(tmp_path, 2), [], edge_matching.thinned
    monkeypatch.setattr(edge_matching, "thinned", lambda edges: maps.append(edges) or thin(edges))
    validated(source, data, tmp_path, imgsz=64, plot_samples=0)
    for index, edges in enumerate(maps):
        counted = ~close_calls(edges.astype(float), error)
        assert counted.mean() > 0.9
        save_image(data.parent / f"masks/val/{index:04d}.png", counted.astype(np.uint8))

    live, export = (validated(m, data, tmp_path, imgsz=64, plot_samples=0) for m in (source, model))

    assert np.abs(np.subtract(maps[:2], maps[-2:])).max() <= error
    assert live == export


def printed_pages(folder):
    words = ["Export", "matches", "Invoice 2048", "total: 17.50", "GATE", "sensor", "No entry"]
    rng, rows = np.random.default_rng(0), []
    for index, (size, angle) in enumerate([((230, 330), 0), ((250, 1100), 3)]):
        page, regions = np.full((*size, 3), 240, np.uint8), []
        turn = cv2.getRotationMatrix2D((150, 120), angle, 1)
        for y, word in zip(range(40, 220, 45), rng.permutation(words).tolist(), strict=False):
            x, font = int(rng.integers(15, 90)), (cv2.FONT_HERSHEY_SIMPLEX, 0.9)
            cv2.putText(page, word, (x, y), *font, (20, 20, 20), 2, cv2.LINE_AA)
            right = x + cv2.getTextSize(word, *font, 2)[0][0] + 3
            corners = [(x - 3, y - 23, 1), (right, y - 23, 1), (right, y + 7, 1), (x - 3, y + 7, 1)]
            regions.append({"polygon": (corners @ turn.T).tolist(), "text": word})
        page = cv2.warpAffine(page, turn, size[::-1], borderMode=cv2.BORDER_REPLICATE)
        save_image(folder / f"images/val/{index}.png", page)
        rows.append(json.dumps({"image": f"{index}.png", "regions": regions}))
    (folder / "labels").mkdir()
    (folder / "labels/val.jsonl").write_text("\n".join(rows))
    return folder


@pytest.mark.full
def test_real_pp_ocr_models_read_print_and_score_as_in_libreyolos_pipeline(tmp_path):
    (detector, recognizer), data = real_ocr_models(), printed_pages(tmp_path / "pages")

    ours = validated(detector, data, tmp_path, recognizer=recognizer, plot_samples=0)

    assert ours["metrics/e2e_f1"] > 0.8
    theirs, _ = libreyolo_val("ocr", detector, data, tmp_path / "peer", 960, recognizer)
    assert_same_as_peer(ours, theirs)
