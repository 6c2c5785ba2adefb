import functools

import pytest

from deployval import Model
from tests.recipes.conftest import torch
from tests.support.task_cases.instances import CASES

__all__ = ["torch"]

BY_NAME = {case.name: case for case in CASES}


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """built("pose") is that case's model and dataset."""
    return functools.cache(lambda task: BY_NAME[task].build(tmp_path_factory.mktemp(task)))


@pytest.fixture(scope="session")
def run_of(built, tmp_path_factory):
    @functools.cache
    def run(task, damaged=False, **options):
        path, data = built(task)
        model = Model(BY_NAME[task].damaged(path.parent) if damaged else path)
        folder = tmp_path_factory.mktemp("run")
        model.val(data, save_dir=folder, save_json=True, verbose=False, **options)
        return model.last_run

    return run
