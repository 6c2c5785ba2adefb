"""A loader, or a dataset on disk, as a dataset's description and a stream of jobs."""

from __future__ import annotations

import hashlib
import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from deployval.core.arrays import Size
from deployval.core.errors import DatasetError, OptionError
from deployval.core.options import DATASET_OPTIONS
from deployval.core.truths import Example, ImageRef
from deployval.datasets import open_dataset
from deployval.datasets.dataset import Dataset, DatasetRequest
from deployval.pipeline.plan import Plan
from deployval.pipeline.runner import Job, dataset_batches
from deployval.recipes.feed import Prepared
from deployval.recipes.serialization import names_by_id
from deployval.training.items import as_array, as_image, as_truth, pairs_in, snapshot
from deployval.training.ranks import rank_and_count, sampled_indices

_SOURCE = Path("val_loader")
_UNNAMED_CLASSES = 1000  # room for the ids of a loader and a model that both lack names


@dataclass(frozen=True)
class _LabelsToCome:
    """The labels arrive with the images, so any class may turn out to be labeled."""

    class_count: int

    def truth(self, index: int, size: Size) -> Any:
        raise AssertionError("a loader's truths come from its items")

    def target_files(self, index: int) -> Sequence[Path]:
        return ()

    def labeled_classes(self) -> frozenset[int]:
        return frozenset(range(self.class_count))

    def digest(self) -> bytes:
        return b""  # each image's digest covers its labels


@dataclass(frozen=True)
class FileSource:
    """A dataset on disk, of which each rank takes its share."""

    dataset: Dataset

    def batches(self, plan: Plan, batch: int) -> Iterable[list[Job]]:
        rank, count = rank_and_count()
        return dataset_batches(plan, plan.indices[rank::count], batch)


@dataclass(frozen=True)
class LoaderSource:
    loader: Any
    task: str
    dataset: Dataset
    names_are_the_models: bool = False

    @staticmethod
    def open(loader: Any, task: str, model_names: Sequence[str]) -> LoaderSource:
        if loader is None or isinstance(loader, (str, Path)):
            raise OptionError(
                f"A loader is needed here, not {loader}. Pass a dataset's path as data, "
                "or to a val_fn that has a recipe."
            )
        inner = getattr(loader, "dataset", None)
        while not hasattr(inner, "coco") and hasattr(inner, "dataset"):  # as in a Subset
            inner = getattr(inner, "dataset")  # noqa: B009
        if hasattr(inner, "coco"):
            return LoaderSource(loader, task, _coco_dataset(inner, task))
        own = _names_of(loader) or _names_of(inner)
        names = own or tuple(model_names) or tuple(map(str, range(_UNNAMED_CLASSES)))
        labels, ids = _LabelsToCome(len(names)), tuple(range(len(names)))
        return LoaderSource(
            loader, task, Dataset(_SOURCE, "loader", _SOURCE, (), labels, names, ids), not own
        )

    def batches(self, plan: Plan, batch: int | None) -> Iterator[list[Job]]:
        """In batches of `batch`, or else in the loader's own."""
        if plan.options.limit or plan.options.shard or plan.options.resume or plan.options.cache:
            raise OptionError("limit, shard, resume and cache need data, not a loader.")
        if plan.options.split != "val" or plan.options.given(("images", *DATASET_OPTIONS)):
            names = ", ".join(("split", "images", *DATASET_OPTIONS))
            raise OptionError(f"A loader brings its own images and labels. Leave out {names}.")
        if batch is None:
            return filter(None, self._jobs(plan, keep=lambda value: value))
        jobs = itertools.chain.from_iterable(self._jobs(plan, keep=snapshot))
        return iter(lambda: list(itertools.islice(jobs, batch)), [])

    def _jobs(self, plan: Plan, keep: Callable[[Any], Any]) -> Iterator[list[Job]]:
        """`keep` is for jobs that are run only after the loader has moved on."""
        indices = sampled_indices(self.loader)
        bad = {str(self.dataset.entries[s.index].id) for s in plan.skipped if s.index is not None}
        for item in self.loader:
            yield [
                (index, partial(self._example, index, keep(image), keep(target)))
                for (image, target), index in zip(pairs_in(item), indices, strict=False)
                if index is not None and not (bad and str(_image_id(target, None)) in bad)
            ]

    def _example(self, index: int, image: Any, target: Any) -> Example:
        fields = target if isinstance(target, Mapping) else {}
        image_id = _image_id(target, index)
        picture: Any
        if "orig_size" in fields:
            width, height = as_array(fields["orig_size"]).astype(int).tolist()
            size, pixels = (height, width), as_array(image)
            picture = Prepared(pixels, size)
        else:
            picture = pixels = as_image(image)
            size = (pixels.shape[0], pixels.shape[1])
        name, truth = self._labels(image_id, target, size)
        digest = hashlib.sha256(np.ascontiguousarray(pixels).data)
        for column in vars(truth).values():
            digest.update(repr(np.asarray(column).tolist()).encode())
        ref = ImageRef(index, image_id, name, size, digest.hexdigest()[:16])
        return Example(ref, picture, truth, target)

    def _labels(self, image_id: Any, target: Any, size: Size) -> tuple[str, Any]:
        if not self.dataset.entries:
            return str(image_id), as_truth(target, size, self.dataset.names, self.task)
        place = self._places.get(str(image_id)) if "image_id" in target else None
        if place is None or self.dataset.labels is None:
            raise DatasetError(f"Each target needs an image_id of dataset.coco; got {image_id!r}.")
        entry = self.dataset.entries[place]
        if entry.size not in (None, size):
            raise DatasetError(
                f"{entry.name} is {entry.size} (height, width) in dataset.coco, but {size} in the "
                "loader. A target's orig_size is width, height; a resized image must have one."
            )
        return entry.name, self.dataset.labels.truth(place, size)

    @cached_property
    def _places(self) -> dict[str, int]:
        return {str(entry.id): place for place, entry in enumerate(self.dataset.entries)}


def _image_id(target: Any, default: Any) -> Any:
    has_one = isinstance(target, Mapping) and "image_id" in target
    return as_array(target["image_id"]).item() if has_one else default


def _names_of(holder: Any) -> tuple[str, ...]:
    lists = (getattr(holder, attribute, None) for attribute in ("names", "classes"))
    names = next((names for names in lists if names is not None and len(names)), ())
    return names_by_id(names.tolist() if hasattr(names, "tolist") else names, "The loader")


def _coco_dataset(holder: Any, task: str) -> Dataset:
    def plain(value: Any) -> Any:
        return value.decode() if isinstance(value, bytes) else value.tolist()

    with TemporaryDirectory() as folder:
        file = Path(folder, "dataset.coco.json")
        file.write_text(json.dumps(holder.coco.dataset, default=plain))
        dataset = open_dataset(DatasetRequest(file, task, needs_images=False))
    root = getattr(holder, "img_folder", None) or getattr(holder, "root", None) or _SOURCE
    return replace(dataset, source=_SOURCE, format="loader", image_root=Path(root))
