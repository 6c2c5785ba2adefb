"""A live module whose outputs the caller's own postprocessor reads."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from deployval.core.arrays import Size
from deployval.core.errors import DatasetError, OutputError, abridged
from deployval.core.options import Options
from deployval.core.predictions import Instances
from deployval.datasets.dataset import Dataset
from deployval.pipeline.classes import Side
from deployval.pipeline.clock import Clock
from deployval.pipeline.loading import setup_of
from deployval.pipeline.predictor import NonFiniteError, OutputsHook
from deployval.pipeline.recording import run_record
from deployval.recipes.feed import Prepared
from deployval.runs.record import ModelRecord
from deployval.runs.run import Run
from deployval.training.items import EXTRA_FIELDS, as_array, encoded_masks
from deployval.training.sources import LoaderSource
from deployval.training.streaming import collect, plan_stream, store
from deployval_engines.protocol import EngineSettings
from deployval_engines.registry import open_engine


@dataclass(frozen=True)
class _Predictor:
    module: Any
    postprocessor: Any
    device: str
    options: Options
    extras: Sequence[str]  # the fields of a result that the task needs besides the boxes

    def __call__(
        self, images: Sequence[Any], clock: Clock, on_outputs: OutputsHook | None = None
    ) -> list[Instances]:
        import torch

        if not all(isinstance(image, Prepared) for image in images):
            raise DatasetError(
                "With a postprocessor, the loader gives preprocessed batches, and each target "
                "has orig_size (width, height). For plain images, pass a recipe."
            )
        sizes = [image.image_size for image in images]
        if len(shapes := {image.tensor.shape for image in images}) > 1:
            raise DatasetError(
                f"A batch has images of the shapes {abridged(shapes)}. Pad them alike."
            )
        half = getattr(torch, self.options.amp_dtype)
        with torch.no_grad():
            with clock.stage("preprocess"):
                batch = torch.from_numpy(np.stack([image.tensor for image in images]))
            with clock.stage("inference"), torch.autocast(self.device[:4], half, self.options.half):
                outputs = self.module(batch.to(self.device))
                if self.device != "cpu":
                    torch.cuda.synchronize(self.device)
            if on_outputs:
                on_outputs(outputs)
            with clock.stage("postprocess"):
                widths_first = torch.tensor([size[::-1] for size in sizes], device=self.device)
                results = self.postprocessor(outputs, widths_first)
                is_list = isinstance(results, Sequence) and len(results) == len(sizes)
                if not (is_list and isinstance(results[0], Mapping)):
                    raise OutputError(
                        "The postprocessor must return one mapping of boxes, scores and labels "
                        "for each image. pydfine's does so unless it is in deploy mode."
                    )
                return [self._instances(results[i], size, i) for i, size in enumerate(sizes)]

    def _instances(self, result: Mapping[str, Any], size: Size, slot: int) -> Instances:
        for name in {"boxes", "scores", "labels", *self.extras} - result.keys():
            raise OutputError(f"The postprocessor returned {list(result)}, without {name}.")
        boxes, scores, labels = (as_array(result[name]) for name in ("boxes", "scores", "labels"))
        counts = {boxes.size / 4, scores.size, labels.size, *(len(result[n]) for n in self.extras)}
        if len(counts) > 1:
            raise OutputError(
                "The postprocessor must return four corners, a score and a label for each object, "
                f"but their shapes are {boxes.shape}, {scores.shape} and {labels.shape}"
                + "".join(f", with {len(result[name])} {name}" for name in self.extras)
                + "."
            )
        boxes, scores = boxes.reshape(-1, 4), scores.reshape(-1)
        if not (np.isfinite(boxes).all() and np.isfinite(scores).all()):
            raise NonFiniteError("postprocessed boxes or scores hold NaN or infinity", slot)
        found = Instances(boxes, scores, labels.reshape(-1).astype(np.int32))
        if "masks" in self.extras:
            found = replace(found, masks=encoded_masks(result["masks"], size))
        if "keypoints" in self.extras:
            found = replace(found, keypoints=as_array(result["keypoints"]))
        order = np.argsort(-scores, kind="stable")
        order = order[found.classes[order] >= 0][: self.options.max_det]  # -1 only pads a result
        return found.take(order[scores[order] > self.options.conf] if self.options.conf else order)


def validate_postprocessed(
    module: Any,
    postprocessor: Any,
    source: LoaderSource,
    task: str,
    names: Sequence[str],
    options: Options,
    folder: Path,
) -> Run:
    # The engine is opened for what it does to the module: its mode and device, and their undoing.
    settings = EngineSettings(
        device=options.device,
        threads=options.threads,
        half=options.half,
        amp_dtype=options.amp_dtype,
        fast_math=options.fast_math,
    )
    with closing(open_engine(module, "pytorch", settings)) as engine:
        name = type(module).__name__
        dataset, labels = _label_space(source.dataset, postprocessor, names)
        source = replace(source, dataset=dataset)
        plan = plan_stream(task, source, Side(name, labels), options)
        setup = setup_of(engine.info, getattr(source.loader, "batch_size", None) or 1, workers=0)
        predictor = _Predictor(
            module, postprocessor, engine.info.device, options, EXTRA_FIELDS[task]
        )
        batches = source.batches(plan, None)
        whole = collect(plan, predictor, setup, batches, lambda count: None, across_ranks=True)
    record = run_record(plan, ModelRecord(name=name, sha256=engine.info.weights_digest), setup)
    return store(plan, record, whole, folder)


def _label_space(
    dataset: Dataset, postprocessor: Any, names: Sequence[str]
) -> tuple[Dataset, Sequence[str]]:
    """The dataset, and the name of each label that the postprocessor may return."""
    remapped = getattr(postprocessor, "remap_mscoco_category", False)
    count = getattr(postprocessor, "num_classes", None) or len(names)
    ids = dataset.category_ids
    if not remapped and set(filter(None, names)) & set(dataset.names):
        return dataset, [*names, *[""] * (count - len(names))]
    # A label is its category's id, unless the head is too narrow for that and has one slot a class.
    labels = range(count) if not remapped and count == len(ids) <= max(ids) else ids
    shown = dict(enumerate(() if remapped else names))
    by_label = {i: shown.get(i) or own for i, own in zip(labels, dataset.names, strict=True)}
    label_names = [by_label.get(label, "") for label in range(max(count, max(labels) + 1))]
    return replace(dataset, names=tuple(by_label.values())), label_names
