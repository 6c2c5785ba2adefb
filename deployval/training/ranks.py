"""Share a validation between the ranks of torch.distributed, if there are any."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterator, Sized
from typing import Any

from deployval.core.errors import DatasetError


def _distributed() -> Any:
    module = sys.modules.get("torch.distributed")
    return module if module and module.is_available() and module.is_initialized() else None


def rank_and_count() -> tuple[int, int]:
    group = _distributed()
    return (group.get_rank(), group.get_world_size()) if group else (0, 1)


def gathered(value: Any) -> list[Any]:
    """Every rank's value, on every rank."""
    values = [value] * rank_and_count()[1]
    if len(values) > 1:
        _distributed().all_gather_object(values, value)
    return values


def is_divided(loader: Any) -> bool:
    return hasattr(_sampler(loader), "num_replicas")


def sampled_indices(loader: Any) -> Iterator[int | None]:
    """A number for each sample that this rank will see; None for one that only pads its share."""
    batches = getattr(loader, "batch_sampler", None)
    if getattr(batches, "drop_last", False) and _may_fall_short(batches):
        raise DatasetError("The loader has drop_last, so its last images would go unscored.")
    if not is_divided(loader):
        yield from itertools.count()
        return
    sampler = _sampler(loader)
    total = len(sampler.dataset)
    if getattr(sampler, "drop_last", False) and total % sampler.num_replicas:
        raise DatasetError("The loader's sampler has drop_last, so some images would go unscored.")
    for step, index in enumerate(sampler):
        yield index if step * sampler.num_replicas + sampler.rank < total else None


def _may_fall_short(batches: Any) -> bool:
    return not isinstance(batches.sampler, Sized) or len(batches.sampler) % batches.batch_size > 0


def _sampler(loader: Any) -> Any:
    batches = getattr(loader, "batch_sampler", None)
    return getattr(batches, "sampler", None) or getattr(loader, "sampler", None)
