"""Whether two sets of found objects are the same, in any order."""

import numpy as np
from pycocotools import mask as coco_mask

from deployval.core.masks import as_coco
from deployval.core.rotated import rotated_iou


def partners(ours, scores, classes, distances):
    """For each of theirs, the nearest of ours with its class and score."""
    scores, classes = np.asarray(scores), np.asarray(classes)
    assert len(ours) == len(scores) > 0
    alike = np.isclose(ours.scores[:, None], scores, rtol=1e-4, atol=1e-6)
    alike &= ours.classes[:, None] == classes
    assert alike.any(axis=0).all()
    return np.where(alike, distances, np.inf).argmin(axis=0)


def assert_same_keypoints(ours, scores, classes, points):
    points = np.asarray(points)
    distances = np.abs(ours.keypoints[:, None] - points).max(axis=(2, 3))
    rows = partners(ours, scores, classes, distances)
    np.testing.assert_allclose(ours.keypoints[rows], points, atol=0.01)


def assert_same_rectangles(ours, scores, classes, rectangles):
    ious = rotated_iou(ours.rotated, np.asarray(rectangles))
    rows = partners(ours, scores, classes, 1 - ious)
    assert ious[rows, np.arange(len(rows))].min() > 0.999


def mask_difference(ours, scores, classes, boxes, masks):
    """The pixels that differ, as a share of those that are on."""
    masks = np.asarray(masks).astype(bool)
    distances = np.abs(ours.boxes[:, None] - np.asarray(boxes)).max(axis=2)
    rows = partners(ours, scores, classes, distances)
    assert distances[rows, np.arange(len(rows))].max() < 0.01
    assert masks.sum() > 300
    drawn = coco_mask.decode(as_coco(ours.masks[rows], masks.shape[1:])).transpose(2, 0, 1)
    return (drawn != masks).sum() / masks.sum()
