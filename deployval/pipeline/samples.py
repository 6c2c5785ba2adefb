"""A seeded sample of a dataset's images, for work that needs no labels."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import msgspec

from deployval.core.arrays import Image
from deployval.core.errors import DatasetError
from deployval.core.options import Options
from deployval.datasets.dataset import Dataset
from deployval.pipeline.classes import Side
from deployval.pipeline.loading import LoadedModel
from deployval.pipeline.plan import Plan, bad_files_error, make_plan


def plan_sample(model: LoadedModel, dataset: Dataset, options: Options, most: int) -> Plan:
    """At most `most` images, chosen as `limit` chooses them."""
    unlabeled = msgspec.structs.replace(
        options, limit=most, classes=None, class_map=None, single_cls=False
    )
    side = Side(model.name, model.recipe.names or ())
    return make_plan(model.recipe.task, replace(dataset, labels=None), side, unlabeled)


def sample_images(plan: Plan) -> Iterator[Image]:
    """Read one at a time. There is at least one."""
    found = False
    for index in plan.indices:
        try:
            image = plan.dataset.load(index).image
        except DatasetError as error:
            if not plan.options.skip_bad:
                raise bad_files_error(plan.dataset.source, [error]) from None
        else:
            found = True
            yield image
    if not found:
        raise DatasetError(f"{plan.dataset.source} has no image that can be read.")
