"""Datasets as they lie on disk, opened into one shape."""

from __future__ import annotations

import importlib

from deployval.core.errors import OptionError, nearest_hint
from deployval.datasets.dataset import Dataset, DatasetRequest
from deployval.datasets.paths import SPLITS, find_data, is_validation_split

__all__ = ["SPLITS", "Dataset", "DatasetRequest", "open_dataset"]

_DENSE_TASKS = "semantic panoptic depth normal edge restore albedo matte ocr"
# Each module has `read(request) -> Dataset`.
_READERS = {
    **dict.fromkeys(("detect", "segment", "pose", "obb", "point"), "objects"),
    "classify": "class_folders",
    **{task: f"dense.{task}" for task in _DENSE_TASKS.split()},
}


def open_dataset(request: DatasetRequest) -> Dataset:
    """Raises DatasetError if the whole is unusable; faults of single files are in `problems`."""
    if request.split not in SPLITS:
        hint = nearest_hint(str(request.split), SPLITS)
        raise OptionError(f"split is {request.split!r}; expected val, test or train.{hint}")
    if request.split != "val" and is_validation_split(find_data(request.data)):
        raise OptionError(
            f"{request.data} is the validation split, but split is {request.split}. "
            "Pass the whole dataset as data, or leave split out."
        )
    if request.task not in _READERS:
        hint = nearest_hint(request.task, _READERS)
        raise OptionError(f"There is no dataset reader for the task {request.task!r}.{hint}")
    return importlib.import_module(f"{__name__}.{_READERS[request.task]}").read(request)
