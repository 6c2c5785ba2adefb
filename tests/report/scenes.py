"""Seeded boxes that compete for labels, and stored runs made of them."""

import json

import cv2
import numpy as np

import deployval

SIDE = 200


def scenes(count, classes, seed=0):
    """For each image: predicted boxes, scores and classes, and true boxes and classes."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        corners = rng.uniform(10, 100, (rng.integers(0, 9), 2))
        truths = np.hstack([corners, corners + rng.uniform(40, 80, corners.shape)])
        labels = rng.integers(classes, size=len(truths))
        copies = np.repeat(np.arange(len(truths)), rng.integers(0, 4, len(truths)))
        boxes = truths[copies] + rng.uniform(-1, 1, (len(copies), 4)) * 14
        wrong = rng.random(len(copies)) < 0.25
        guesses = np.where(wrong, (labels[copies] + 1) % classes, labels[copies])
        yield boxes, rng.uniform(0.02, 0.99, len(copies)), guesses, truths, labels


def stored_run(folder, names, count=12, seed=0, stem="image", crowds=True, shift=0, run="run"):
    """The class ids have gaps, as stock COCO's have. `shift` moves the predictions."""
    (folder / "images").mkdir(parents=True, exist_ok=True)
    images, labels, results = [], [], []

    def entry(image, box, label):
        xywh = [*box[:2], *(box[2:] - box[:2])]
        return {"image_id": image, "category_id": 2 * int(label) + 1, "bbox": xywh}

    for number, (boxes, scores, guesses, truths, classes) in enumerate(
        scenes(count, len(names), seed), start=1
    ):
        name = f"{stem}{number}.png"
        pixels = np.full((SIDE, SIDE, 3), 90 + number % 100, np.uint8)
        (folder / "images" / name).write_bytes(cv2.imencode(".png", pixels)[1].tobytes())
        images.append({"id": number, "file_name": name, "width": SIDE, "height": SIDE})
        for box, label in zip(truths, classes, strict=True):
            crowd = int(crowds and len(labels) % 7 == 6)
            labels.append({**entry(number, box, label), "id": len(labels) + 1, "iscrowd": crowd})
        for box, score, label in zip(boxes + shift, scores, guesses, strict=True):
            results.append({**entry(number, box, label), "score": score})
    categories = [{"id": 2 * index + 1, "name": name} for index, name in enumerate(names)]
    data, found = folder / "labels.json", folder / f"{run}.json"
    data.write_text(json.dumps({"images": images, "annotations": labels, "categories": categories}))
    found.write_text(json.dumps(results))
    deployval.score(found, data, images=folder / "images", save_dir=folder / run, verbose=False)
    return deployval.Run.open(folder / run)
