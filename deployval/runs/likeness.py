"""Say in words how two runs differ in what they measured."""

from __future__ import annotations

from typing import Any

from msgspec.structs import asdict

from deployval.runs.record import RunRecord, fingerprint


def differences(first: RunRecord, second: RunRecord, *, model: bool, images: bool) -> list[str]:
    """Empty if the labels and scoring settings, and if asked the model and pixels, are equal."""
    ours, theirs = first.fingerprints, second.fingerprints
    found = []
    if fingerprint(_settings(first)) != fingerprint(_settings(second)):
        found.append(
            f"the scoring settings differ ({_unlike(_settings(first), _settings(second))})"
        )
    if ours.dataset != theirs.dataset:
        counts = first.dataset.images, second.dataset.images
        found.append(
            f"the datasets differ ({counts[0]} and {counts[1]} images)"
            if counts[0] != counts[1]
            else "the datasets differ in their labels, classes or choice of images"
        )
    elif images and _left_out(first) != _left_out(second):
        found.append("they left out different images as bad")
    # A results file is scored without its images, so it has only their names and labels.
    elif images and first.timings and second.timings and ours.images != theirs.images:
        found.append("the images differ, though their names and labels are equal")
    if model and ours.model != theirs.model:
        found.append(f"the models differ ({_unlike(_model(first), _model(second))})")
    if model and _provider_options(first) != _provider_options(second):
        unlike = _unlike(_provider_options(first), _provider_options(second))
        found.append(f"the provider's options differ ({unlike})")
    if model and _loss(first) != _loss(second):
        found.append(f"the losses differ ({_unlike(_loss(first), _loss(second))})")
    return found


def same_hardware(first: RunRecord, second: RunRecord) -> bool:
    """Whether timings can be compared. One of the two may have left the machine's GPU idle."""
    if first.setup is None or second.setup is None:
        return False
    setups = first.setup, second.setup
    hosts = {(s.host.cpu, s.host.board, s.host.cores, s.host.machine) for s in setups}
    return len(hosts) == 1 and len({setup.gpu for setup in setups} - {None}) <= 1


def hardware_of(record: RunRecord) -> str:
    return " and ".join(dict.fromkeys(t.setup.hardware for t in record.timings)) or "none"


def _left_out(record: RunRecord) -> set[int | None]:
    return {entry.index for entry in record.skipped} - {None}


def _settings(record: RunRecord) -> dict[str, Any]:
    settings = asdict(record.scoring)
    del settings["names"], settings["traits"]
    return {**settings.pop("options"), **settings}


def _model(record: RunRecord) -> dict[str, Any]:
    model, setup = record.model, record.setup
    ran = ("engine", "device", "provider", "precision")
    return {
        "weights": (model.sha256 or "")[:12],
        "augment": model.augment,
        "class mapping": model.class_table,
        **{f"recipe's {part}": value for part, value in (model.recipe or {}).items()},
        **{name: getattr(setup, name, None) for name in ran},
    }


def _provider_options(record: RunRecord) -> dict[str, str]:
    """Any may change the arithmetic, except those that name a machine's own GPU or cache."""
    given = record.options.get("provider_options") or {}
    return {
        name: str(value).lower()
        for name, value in given.items()
        if name != "device_id" and "cache" not in name.lower()
    }


def _loss(record: RunRecord) -> dict[str, Any]:
    """A loss is a mean over batches, so their size is part of it."""
    if not record.options.get("val_loss"):
        return {"val_loss": False}
    batch = record.setup.batch if record.setup else record.timings[0].setup.batch
    return {"val_loss": True, "loss_fn": record.options.get("loss_fn"), "batch": batch}


def _unlike(first: dict[str, Any], second: dict[str, Any]) -> str:
    def told(name: str) -> str:
        values = f"{first.get(name)} and {second.get(name)}"
        return f"{name}: {values}" if len(values) < 80 else name

    return ", ".join(told(name) for name in first | second if first.get(name) != second.get(name))
