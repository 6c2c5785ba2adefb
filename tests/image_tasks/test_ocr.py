import json

import numpy as np
import pytest

from deployval import Model
from deployval.core.errors import DatasetError, OptionError, OutputError, RecipeError
from deployval.core.texts import Texts
from deployval.recipes.line_reading import cut_line, spelled
from tests.image_tasks.helpers import evidence_of, make_task, opened, scores, validated
from tests.support.task_cases.images import EDGE, OCR, RECOGNIZER, Conv, save_network
from tests.support.task_cases.maps import save_image


def box(left, width=10, top=0):
    return [[left, top], [left + width, top], [left + width, top + 10], [left, top + 10]]


def lines(*regions):
    quads = np.array([quad for quad, _ in regions], np.float32).reshape(-1, 4, 2)
    return Texts(quads, tuple(text for _, text in regions))


def test_a_worked_example():
    truth = lines((box(0), "Ab 1"), (box(20), "word"), (box(40), "###"), (box(60), "lost"))
    found = lines(
        (box(1), "Ａb1"), (box(20), "Word"), (box(40), "free"), (box(80), "x"), (box(60, 5), "lost")
    )

    assert scores("ocr", (found, truth), (lines(), lines())) == pytest.approx(
        {
            "det_precision": 2 / 4,
            "det_recall": 2 / 3,
            "det_hmean": 4 / 7,
            "e2e_precision": 1 / 4,
            "e2e_recall": 1 / 3,
            "e2e_f1": 2 / 7,
            "rec_1-NED": (1 + 3 / 4) / 2,
            "fitness": 2 / 7,
        }
    )


def test_the_best_overlap_gives_way_when_that_matches_one_more():
    truth = lines((box(0), "a"), (box(3), "b"))
    found = lines((box(1), "b"), (box(-2), "a"))

    assert scores("ocr", (found, truth))["e2e_f1"] == 1


def test_corners_in_any_order_and_regions_without_area_are_scored():
    crossed = [box(0)[corner] for corner in (0, 1, 3, 2)]
    truth = lines((crossed, "a"), (box(20)[::-1], "b"), ([[40, 0]] * 4, "c"))
    found = lines((box(0), "a"), (box(20), "b"), ([[40, 0]] * 4, "c"))

    assert scores("ocr", (found, truth))["e2e_f1"] == pytest.approx(2 / 3)


def test_two_models_agree_on_lines_that_both_find_and_read_alike():
    task = make_task("ocr")
    first, second = lines((box(0), "é"), (box(20), "b")), lines((box(20), "B"), (box(1), "é"))
    runs = [evidence_of(task, [(each, None), (lines(), None)]) for each in (first, second)]

    assert task.agreement(*runs).share == 0.5


def test_ctc_joins_repeats_unless_a_blank_parts_them():
    classes, chances = np.array([1, 1, 0, 1, 2, 2, 0]), np.array([0.9, 0, 0, 0.6, 0.3, 0, 0])

    assert spelled(classes, chances, "ab") == ("aab", pytest.approx(0.6))


def test_a_vertical_line_is_laid_level_with_its_top_first():
    image = np.zeros((40, 20, 3), np.uint8)
    image[:10] = 255

    line = cut_line(image, np.array([[0, 0], [10, 0], [10, 40], [0, 40]], np.float32))

    assert line.shape == (10, 40, 3)
    assert (line[5, 0, 0], line[5, -1, 0]) == (255, 0)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ocr")
    detector, data = OCR.model(folder / "detector.onnx"), OCR.data(folder, count=4)
    return detector, data, validated(detector, data, folder, **OCR.options(folder))


@pytest.mark.parametrize("shape", [(1, 3, 48, "width"), (4, 3, 48, 400)])
def test_a_recognizer_of_fixed_shape_reads_the_same(built, tmp_path, shape):
    detector, data, expected = built
    recognizer = save_network(tmp_path / "r.onnx", RECOGNIZER, {"character": "a\nb\nc"}, shape)

    assert validated(detector, data, tmp_path, recognizer=recognizer) == expected
    assert expected["metrics/e2e_f1"] > 0.5


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("r.txt", "\ufeffa\r\nb\r\nc\r\n\r\n"),
        ("inference.yml", "PostProcess:\n  character_dict:\n  - a\n  - b\n  - c\n"),
    ],
)
def test_characters_are_read_from_beside_the_recognizer(built, tmp_path, name, content):
    detector, data, expected = built
    (tmp_path / name).write_bytes(content.encode())
    recognizer = save_network(tmp_path / "r.onnx", RECOGNIZER, {})

    assert validated(detector, data, tmp_path, recognizer=recognizer) == expected


@pytest.mark.parametrize(
    ("layers", "metadata", "error", "message"),
    [
        (RECOGNIZER, {}, RecipeError, "characters are not known"),
        (RECOGNIZER, {"character": "a\nb\nc\nd"}, RecipeError, "its 4 characters"),
        (OCR.layers, {"character": "a"}, RecipeError, "lines x steps x classes"),
        (
            (Conv(RECOGNIZER[0].weights, np.nan, 4, "Softmax"),),
            {"character": "a\nb\nc"},
            OutputError,
            "recognizer gives NaN",
        ),
    ],
)
def test_a_recognizer_that_does_not_fit_is_refused(
    built, tmp_path, layers, metadata, error, message
):
    recognizer = save_network(tmp_path / "r.onnx", layers, metadata)

    with pytest.raises(error, match=message):
        validated(*built[:2], tmp_path, recognizer=recognizer)


def test_a_text_detector_needs_a_recognizer_and_no_other_model_takes_one(built, tmp_path):
    with pytest.raises(OptionError, match="only finds text"):
        validated(*built[:2], tmp_path)
    with pytest.raises(OptionError, match="has no second stage"):
        validated(EDGE.model(tmp_path / "e.onnx"), built[1], tmp_path, **OCR.options(tmp_path))


def test_the_recognizer_and_its_characters_are_part_of_the_models_identity(built, tmp_path):
    detector, data, _ = built
    records = []
    for number, (bias, characters) in enumerate([(-6, "abc"), (-6, "bac"), (-5, "abc")]):
        layers = (Conv(RECOGNIZER[0].weights, [0, bias, bias, bias], 4, "Softmax"),)
        recognizer = save_network(tmp_path / "r.onnx", layers, {})
        (tmp_path / "r.txt").write_text("\n".join(characters))
        model = Model(detector, recognizer=recognizer)
        model.val(data, save_dir=tmp_path / str(number), verbose=False, plot_samples=0)
        records.append(model.last_run.record.model)

    assert len({record.sha256 for record in records}) == 3
    assert records[-1].bytes == detector.stat().st_size + recognizer.stat().st_size


def labeled(folder, *rows, file="labels/val.jsonl", images="images/val"):
    for name in "ab":
        save_image(folder / images / f"{name}.jpg", np.zeros((16, 16, 3), np.uint8))
    (folder / file).parent.mkdir(exist_ok=True)
    texts = [row if isinstance(row, str) else json.dumps(row, ensure_ascii=False) for row in rows]
    (folder / file).write_bytes("\r\n".join(texts).encode("utf-8-sig"))
    return folder


def row(image="a.jpg", **region):
    return {"image": image, "regions": [{"polygon": box(0), "text": "x", **region}]}


def test_labels_are_read_as_people_save_them(tmp_path):
    rows = "", row("B.JPG", text=12), "  ", row(text="a\u2028b"), ""
    labeled(tmp_path, *rows, file="Gt/valid.jsonl", images="pictures/valid")
    (tmp_path / "data.yaml").write_text("images: pictures\nlabels: gt\n")

    dataset = opened("ocr", tmp_path)

    assert not dataset.problems
    assert [dataset.load(index).truth.texts for index in (0, 1)] == [("a\u2028b",), ("12",)]


def test_only_listed_images_are_scored(tmp_path):
    dataset = opened("ocr", labeled(tmp_path, {"image": "b.jpg", "regions": []}))

    assert [entry.name for entry in dataset.entries] == ["b.jpg"]


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (row("b.jpg", polygon=box(0)[:3]), "line 2: .*four"),
        (row("b.jpg", text=None), "line 2: .*text"),
        (row("b.jpg", polygon=(np.array(box(0)) / 16).tolist()), "expected pixels"),
        (row("b.jpg", polygon=[["nan", 0]] * 4), "not a number"),
        (row("a.jpg"), "already labeled in line 1"),
        (row("c.jpg"), "c.jpg: the image is listed but does not exist"),
        ('{"image": "b.jpg"', "line 2: "),
    ],
)
def test_a_bad_line_is_reported_with_its_cause(built, tmp_path, bad, message):
    with pytest.raises(DatasetError, match=message):
        validated(built[0], labeled(tmp_path, row(), bad), tmp_path, **OCR.options(tmp_path))


@pytest.mark.full
@pytest.mark.parametrize("seed", range(8))
def test_crowded_rotated_lines_score_as_in_libreyolo(seed):
    peer = pytest.importorskip("libreyolo.validation.ocr_validator")
    import cv2

    rng = np.random.default_rng(seed)
    places = rng.uniform((0, 0, 30, 10, -15), (40, 25, 50, 20, 15), (14, 5))

    def drawn(words):
        moved = (places + rng.normal(0, 2, places.shape)).tolist()
        quads = [cv2.boxPoints((each[:2], each[2:4], each[4])) for each in moved]
        return lines(*zip(quads, rng.choice(words, len(quads)).tolist(), strict=True))

    found, truth = drawn(["ab", "a b", "Abc", ""]), drawn(["ab", "ab", "abc", "", "###"])
    regions = [{"polygon": q, "text": t} for q, t in zip(truth.quads, truth.texts, strict=True)]
    counts = peer.match_image(found.quads, found.texts, regions)

    expected = [counts[key] for key in ("num_pred", "num_gt", "det_matches", "e2e_matches")]
    expected.append(sum(counts["ned_scores"]))
    assert make_task("ocr").sums(found, truth).tolist() == pytest.approx(expected)
