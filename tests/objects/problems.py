"""Random masks and keypoints on the boxes of random detection problems."""

import contextlib
import copy
import io

import numpy as np
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tests.support.coco_oracle import random_problem

POSE_KEYS = [
    f"metrics/keypoints_{kind}{suffix}"
    for kind in ("mAP", "AR")
    for suffix in ("50-95", "50", "75", "_M", "_L")
]


def _diamond(box):
    x, y, w, h = box
    return [[x + w / 2, y, x + w, y + h / 2, x + w / 2, y + h, x, y + h / 2]]


def mask_problem(seed):
    document, results = random_problem(seed)
    for annotation in document["annotations"]:
        annotation["segmentation"] = _diamond(annotation["bbox"])
    for result in results:
        rle = coco_mask.frPyObjects(_diamond(result.pop("bbox")), 400, 400)[0]
        result["segmentation"] = {"size": [400, 400], "counts": rle["counts"].decode()}
    return document, results


def pose_problem(seed, count):
    """With hidden keypoints, and objects that have none."""
    document, results = random_problem(seed, categories=(1, 4))
    rng = np.random.default_rng(seed)
    places = rng.random((count, 2))

    def points(box, third):
        return np.column_stack([np.add(box[:2], places * box[2:]), third]).ravel().tolist()

    for annotation in document["annotations"]:
        visibility = rng.integers(0, 3, count) * (rng.random() > 0.2)
        annotation["keypoints"] = points(annotation["bbox"], visibility)
        annotation["num_keypoints"] = int((visibility > 0).sum())
    for result in results:
        result["keypoints"] = points(result.pop("bbox"), rng.random(count))
    return document, results


def pycocotools_stats(document, results, kind, sigmas=None):
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO()
        truth.dataset = {"info": {}, **copy.deepcopy(document)}
        truth.createIndex()
        evaluation = COCOeval(truth, truth.loadRes(copy.deepcopy(results)), kind)
        if sigmas is not None:
            evaluation.params.kpt_oks_sigmas = np.array(sigmas)
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return list(evaluation.stats)
