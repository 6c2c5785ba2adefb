"""Text spotting: whether lines of text are found, and whether they are read exactly."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from deployval.core.arrays import Array, Image, Size
from deployval.core.errors import RecipeError
from deployval.core.evidence import Evidence, Row, pack_bytes, unpack_bytes
from deployval.core.opencv import cv2
from deployval.core.texts import UNREADABLE, Texts
from deployval.tasks.maps import MapTask
from deployval.tasks.task import Agreement
from deployval_engines.packages import require

MATCH_IOU = 0.5

_GREEN, _RED, _BLUE, _GRAY = (0, 255, 0), (80, 80, 255), (255, 160, 0), (150, 150, 150)


@dataclass(frozen=True)
class Matching:
    """Places in the prediction and in the truth."""

    counted: Array  # predictions that are not on an unreadable region
    wanted: Array  # regions that are to be found
    pairs: list[tuple[int, int]]


class Ocr(MapTask):
    main_key = "metrics/e2e_f1"
    headline = ("metrics/e2e_f1", "metrics/det_hmean", "metrics/rec_1-NED")
    agreement_meaning = "of lines of text are found by both and read alike"

    def prepare(self) -> None:
        for module in ("shapely", "rapidfuzz.distance", "scipy.optimize"):
            _package(module)

    def measure(self, prediction: Any, truth: Texts | None, size: Size) -> Row:
        if not isinstance(prediction, Texts):
            raise RecipeError("The task ocr needs a head of the kind text_regions in its recipe.")
        row = {"quads": prediction.quads.astype(np.float32)}
        row |= pack_bytes("texts", [text.encode() for text in prediction.texts])
        return row if truth is None else {**row, **self.statistics(prediction, truth)}

    def sums(self, prediction: Texts, truth: Texts) -> Array:
        matching = match(prediction, truth)
        readings = _readings(prediction, truth, matching.pairs)
        similarity = _package("rapidfuzz.distance").Levenshtein.normalized_similarity
        exact = sum(read == written for read, written in readings)
        closeness = sum(similarity(read, written) for read, written in readings)
        counts = len(matching.counted), len(matching.wanted), len(readings), exact, closeness
        return np.array(counts, np.float64)

    def metrics(self, totals: Array) -> dict[str, float]:
        predicted, labeled, found, exact, closeness = totals
        quotients = {
            "det_precision": (found, predicted),
            "det_recall": (found, labeled),
            "det_hmean": (2 * found, predicted + labeled),
            "e2e_precision": (exact, predicted),
            "e2e_recall": (exact, labeled),
            "e2e_f1": (2 * exact, predicted + labeled),
            "rec_1-NED": (closeness, found),
        }
        return {f"metrics/{key}": a / b if b else 0.0 for key, (a, b) in quotients.items()}

    def alike(self, reference: Array, candidate: Array) -> Array:
        """Not of pixels, but of what two models read in the same places."""
        return reference == candidate

    def agreement(self, reference: Evidence, candidate: Evidence) -> Agreement:
        agreed = np.zeros(len(reference), np.int64)
        for place in range(len(reference)):
            first, second = _stored(reference.row(place)), _stored(candidate.row(place))
            pairs = _assigned(overlaps(first.quads, second.quads))
            readings = np.array(_readings(first, second, pairs), object).reshape(-1, 2)
            agreed[place] = 2 * self.alike(*readings.T).sum()
        total = reference.count("quads") + candidate.count("quads")
        return Agreement(agreed, total, self.agreement_meaning)

    def badness(self, row: Row) -> float:
        predicted, labeled, _, exact, _ = row["sums"][0]
        return float(predicted + labeled - 2 * exact)

    def panels(self, image: Image, prediction: Texts, truth: Texts) -> dict[str, Image]:
        matching = match(prediction, truth)
        readings = _readings(prediction, truth, matching.pairs)
        right = [pair for pair, (a, b) in zip(matching.pairs, readings, strict=True) if a == b]
        wrong = np.setdiff1d(matching.counted, [found for found, _ in right])
        missed = np.setdiff1d(matching.wanted, [labeled for _, labeled in matching.pairs])
        ignored = np.setdiff1d(np.arange(len(truth)), matching.wanted)
        return {
            "truth": _drawn(image, (truth, matching.wanted, _GREEN), (truth, ignored, _GRAY)),
            "prediction": _drawn(image, (prediction, np.arange(len(prediction)), _GREEN)),
            "error": _drawn(image, (truth, missed, _BLUE), (prediction, wrong, _RED)),
        }


def match(prediction: Texts, truth: Texts) -> Matching:
    ious = overlaps(prediction.quads, truth.quads)
    unreadable = np.array([text == UNREADABLE for text in truth.texts], bool)
    counted = np.flatnonzero(~(ious[:, unreadable] > MATCH_IOU).any(axis=1))
    wanted = np.flatnonzero(~unreadable)
    pairs = _assigned(ious[np.ix_(counted, wanted)])
    return Matching(counted, wanted, [(int(counted[a]), int(wanted[b])) for a, b in pairs])


def overlaps(first: Array, second: Array) -> Array:
    """The IoU of each of the first quadrilaterals with each of the second."""
    ious = np.zeros((len(first), len(second)))
    if not ious.size:
        return ious
    shapely = _package("shapely")
    ours, theirs = (shapely.polygons(quads.astype(np.float64)) for quads in (first, second))
    for shapes in (ours, theirs):
        crossed = ~shapely.is_valid(shapes)  # as when corners are listed row by row
        shapes[crossed] = shapely.convex_hull(shapes[crossed])
    rows, columns = shapely.STRtree(theirs).query(ours)
    shared = shapely.area(shapely.intersection(ours[rows], theirs[columns]))
    union = shapely.area(ours)[rows] + shapely.area(theirs)[columns] - shared
    ious[rows, columns] = shared / np.maximum(union, 1e-12)
    return ious


def _assigned(ious: Array) -> list[tuple[int, int]]:
    """The pairs above the threshold for which the sum of 1 + IoU is highest."""
    allowed = ious > MATCH_IOU
    rows, columns = allowed.nonzero()
    if len(set(rows)) < len(rows) or len(set(columns)) < len(columns):
        solve = _package("scipy.optimize").linear_sum_assignment
        rows, columns = solve((1 + ious) * allowed, maximize=True)
    return [pair for pair in zip(rows.tolist(), columns.tolist(), strict=True) if allowed[pair]]


def _readings(
    first: Texts, second: Texts, pairs: Sequence[tuple[int, int]]
) -> list[tuple[str, str]]:
    return [(_plain(first.texts[ours]), _plain(second.texts[theirs])) for ours, theirs in pairs]


def _plain(text: str) -> str:
    return "".join(unicodedata.normalize("NFKC", text).split())


def _stored(row: Row) -> Texts:
    return Texts(row["quads"], tuple(text.decode() for text in unpack_bytes("texts", row)))


def _drawn(image: Image, *groups: tuple[Texts, Array, tuple[int, int, int]]) -> Image:
    shown, scale = image // 4, max(len(image) / 320, 0.5)
    thickness, font = max(round(scale), 1), cv2.FONT_HERSHEY_SIMPLEX
    for lines, places, color in groups:
        for place in places:
            corners = lines.quads[place].round().astype(np.int32)
            cv2.polylines(shown, [corners], True, color, thickness)
            x, y = corners.min(axis=0).tolist()
            text = lines.texts[place][:80]
            cv2.putText(shown, text, (x, y - 2), font, 0.4 * scale, color, thickness, cv2.LINE_AA)
    return shown


def _package(module: str) -> Any:
    return require(module, purpose="Scoring text", install="scipy shapely rapidfuzz")


TASK = Ocr
