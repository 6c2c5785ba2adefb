"""COCO's twelve figures under LibreYOLO's names, and under pydfine's."""

from __future__ import annotations

from collections.abc import Mapping

from deployval.tasks.coco.evaluation import CocoTables

_SIZES = ("small", "medium", "large")

COCO_STYLE = {
    "AP": "metrics/mAP50-95",
    "AP50": "metrics/mAP50",
    "AP75": "metrics/mAP75",
    **{f"AP_{size}": f"metrics/mAP_{size}" for size in _SIZES},
    **{f"AR_{cap}": f"metrics/AR{cap}" for cap in (1, 10, 100)},
    **{f"AR_{size}": f"metrics/AR_{size}" for size in _SIZES},
}


def caps_for(cap: int) -> tuple[int, ...]:
    return tuple(sorted({1, 10, 100, cap}))


def coco_metrics(tables: CocoTables, cap: int) -> dict[str, float]:
    sizes = list(enumerate(_SIZES, start=1))
    return {
        "metrics/mAP50-95": tables.mean_ap(cap),
        "metrics/mAP50": tables.mean_ap(cap, threshold=0),
        "metrics/mAP75": tables.mean_ap(cap, threshold=5),
        **{f"metrics/mAP_{size}": tables.mean_ap(cap, area=area) for area, size in sizes},
        "metrics/AR1": tables.mean_ar(1),
        "metrics/AR10": tables.mean_ar(10),
        "metrics/AR100": max(tables.mean_ar(100), 0.0),
        "metrics/AR_max_det": tables.mean_ar(cap),
        **{f"metrics/AR_{size}": tables.mean_ar(cap, area=area) for area, size in sizes},
        "metrics/max_det": float(cap),
    }


def aliases(metrics: Mapping[str, float], suffix: str) -> dict[str, float]:
    """LibreYOLO's "precision" and "recall", which are mAP50-95 and AR100."""
    return {
        f"metrics/precision{suffix}": max(metrics["metrics/mAP50-95"], 0.0),
        f"metrics/recall{suffix}": metrics["metrics/AR100"],
    }


def in_style(metrics: Mapping[str, float], key_style: str) -> dict[str, float]:
    if key_style != "coco":
        return dict(metrics)
    losses = {key: value for key, value in metrics.items() if key.startswith("metrics/loss")}
    return {**{name: metrics[key] for name, key in COCO_STYLE.items()}, **losses}
