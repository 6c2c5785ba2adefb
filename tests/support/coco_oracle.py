"""Random detection problems, and what pycocotools alone makes of them."""

import contextlib
import copy
import io
import json

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

STAT_KEYS = [
    f"metrics/{name}"
    for name in (
        *("mAP50-95", "mAP50", "mAP75", "mAP_small", "mAP_medium", "mAP_large"),
        *("AR1", "AR10", "AR100", "AR_small", "AR_medium", "AR_large"),
    )
]


def random_problem(seed, images=12, categories=(3, 7, 8, 20)):
    """With crowds, tied scores, empty images, and one image over the cap of 100."""
    rng = np.random.default_rng(seed)
    annotations, results = [], []
    for image in range(1, images + 1):
        for _ in range(rng.integers(0, 7)):
            box = np.round([*rng.uniform(0, 200, 2), *rng.uniform(4, 180, 2)], 2)
            ids = {"image_id": image, "category_id": int(rng.choice(categories))}
            crowd, area = int(rng.random() < 0.15), box[2] * box[3] * 0.8
            annotation = {"bbox": box.tolist(), "area": area, "iscrowd": crowd, **ids}
            annotations.append({"id": len(annotations) + 1, **annotation})
            for _ in range(120 if len(annotations) == 3 else rng.integers(0, 4)):
                moved = np.round(np.abs(box + rng.normal(0, 0.08, 4) * box[[2, 3, 2, 3]]), 2)
                results.append({**ids, "bbox": moved.tolist(), "score": round(rng.random(), 2)})
    return document_of(annotations, images, categories), results


def document_of(annotations, images=1, categories=(1,)):
    return {
        "images": [
            {"id": i, "file_name": f"{i}.jpg", "width": 400, "height": 400}
            for i in range(1, images + 1)
        ],
        "categories": [{"id": i, "name": f"kind {chr(97 + i)}"} for i in categories],
        "annotations": annotations,
    }


def write_problem(folder, document, results):
    (folder / "annotations.json").write_text(json.dumps(document))
    (folder / "results.json").write_text(json.dumps(results))
    return folder / "results.json", folder / "annotations.json"


def pycocotools_evaluation(document, results):
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO()
        truth.dataset = {"info": {}, **copy.deepcopy(document)}
        truth.createIndex()
        evaluation = COCOeval(truth, truth.loadRes(copy.deepcopy(results)), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return evaluation
