"""The images of a diagnosis: some to search on, and others that only confirm."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from deployval.core.errors import DatasetError, OptionError, nearest_hint
from deployval.core.truths import Example, ImageRef, InstanceTruth
from deployval.pipeline.plan import Plan, bad_files_error

SEARCH_IMAGES = 32
MOST_IMAGES = 224  # unless `limit` says otherwise
# Held-out images are used in growing blocks, and the later ones only in doubt.
BLOCKS = (48, 96)


@dataclass(frozen=True)
class Sample:
    search: tuple[int, ...]  # those with the most labeled objects first
    held_out: tuple[int, ...]
    refs: dict[int, ImageRef]
    truths: dict[int, Any]  # in the scored classes; None without labels
    load: Callable[[int], Example]
    skipped: int

    @property
    def blocks(self) -> list[tuple[int, ...]]:
        return [self.held_out[:n] for n in BLOCKS if n < len(self.held_out)] + [self.held_out]

    @property
    def usual(self) -> tuple[int, ...]:
        """The images that every diagnosis runs on."""
        return self.blocks[0] + self.search


def draw_sample(plan: Plan, include: Sequence[str] = ()) -> Sample:
    """`include` names images that must be among those searched."""
    options = plan.options
    load = lru_cache(SEARCH_IMAGES)(plan.dataset.load)
    named = [_index_of(name, plan) for name in include]
    shuffled = np.random.RandomState(options.seed).permutation(plan.indices).tolist()
    refs: dict[int, ImageRef] = {}
    truths: dict[int, Any] = {}
    skipped = len(plan.skipped)
    for index in dict.fromkeys(named + shuffled):
        if len(refs) == max(options.limit or MOST_IMAGES, len(named)):
            break
        try:
            example = load(index)
        except DatasetError as error:
            if not options.skip_bad:
                raise bad_files_error(plan.dataset.source, [error]) from None
            skipped += 1
            continue
        truth = plan.scored_truth(example.truth)
        if truth is not None or example.truth is None:
            refs[index], truths[index] = example.ref, truth
    if len(refs) < 2:
        raise DatasetError(
            f"{plan.dataset.source} gives {len(refs)} usable image(s), but a diagnosis needs some "
            "to search on and others to confirm on. Use at least 2, and 100 or more if you can."
        )
    if all(isinstance(truth, InstanceTruth) and not len(truth) for truth in truths.values()):
        raise DatasetError(
            f"None of the {len(refs)} images drawn from {plan.dataset.source} has a labeled "
            "object. Raise limit, or use a dataset with more labels."
        )
    order, count = list(refs), min(max(SEARCH_IMAGES, len(named)), len(refs) // 2)
    search = sorted(order[:count], key=lambda i: -len(getattr(truths[i], "classes", ())))
    return Sample(tuple(search), tuple(order[count:]), refs, truths, load, skipped)


def _index_of(name: str, plan: Plan) -> int:
    entries = plan.dataset.entries
    for index, entry in enumerate(entries):
        if name in (entry.name, entry.path.name, str(entry.path)):
            return index
    hint = nearest_hint(name, (entry.name for entry in entries[:10_000]))
    raise OptionError(f"{plan.dataset.source} has no image {name!r}.{hint}")
