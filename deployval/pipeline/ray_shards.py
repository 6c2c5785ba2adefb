"""Run a validation's shards on a Ray cluster. Ray schedules them, and retries lost ones."""

from __future__ import annotations

import os
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from msgspec.structs import replace

from deployval.core.errors import DeployvalError, OptionError, RunError
from deployval.core.options import Options
from deployval.pipeline.loading import asks_for_gpu, load_model, source_text
from deployval.pipeline.plan import plan_validation
from deployval.pipeline.progress import Progress
from deployval.pipeline.ray_cluster import ray_cluster
from deployval.pipeline.validation import run_label, validate
from deployval.runs.folders import choose_folder
from deployval.runs.merging import merge_shards, require_all_shards
from deployval.runs.run import Run
from deployval.runs.writer import require_room

_SHARDS_A_SLOT = 4  # a lost worker then costs a quarter of its share, and slow nodes do less
_FEWEST_IMAGES_A_SHARD = 8
_PATH_OPTIONS = ("data", "images", "recipe", "recognizer", "keypoints_json")


def validate_on_ray(source: Any, options: Options, progress: Progress) -> Run:
    if source_text(source) is None:
        raise OptionError("ray needs the model as a file or a hub name, which every node can open.")
    resources = {"num_cpus": 1, "num_gpus": int(asks_for_gpu(source, options))}
    source, for_shards = _absolute(source), _shard_options(options, bool(resources["num_gpus"]))
    with ray_cluster(options.ray) as (ray, environment), TemporaryDirectory() as scratch:
        slots = int(ray.cluster_resources().get("GPU" if resources["num_gpus"] else "CPU", 0))
        if not slots:
            raise OptionError("The Ray cluster has no node with the device that is asked for.")
        remote = ray.remote(**resources, max_retries=5)(_answer)
        images, label = _result(ray, remote.remote(environment, _survey, source, for_shards))
        folder = choose_folder(options, "val", label)
        require_room(folder, options.exist_ok)
        count = max(min(slots * _SHARDS_A_SLOT, images // _FEWEST_IMAGES_A_SHARD), 1)
        waiting = [
            remote.remote(
                environment, _run_shard, source, replace(for_shards, shard=(number, count))
            )
            for number in range(1, count + 1)
        ]
        shards = []
        try:
            with progress("shards", count) as advance:
                while waiting:
                    (done,), waiting = ray.wait(waiting)
                    shards.append(_stored(_result(ray, done), Path(scratch, str(len(waiting)))))
                    advance(1)
        finally:
            for task in waiting:
                ray.cancel(task)
        require_all_shards(shards)
        return merge_shards(shards, folder, options)


def _shard_options(options: Options, on_gpu: bool) -> Options:
    """A shard gets one core, or one GPU, which Ray always presents as the first."""
    paths = {name: _absolute(getattr(options, name)) for name in _PATH_OPTIONS}
    paths["plugins"] = tuple(map(_absolute, options.plugins))
    share = {"device": "cuda:0"} if on_gpu else {"workers": 0, "threads": 1}
    return replace(options, **paths, **share, ray=False, project=None, name=None, save_json=False)


def _absolute(value: Any) -> Any:
    """Workers have a working folder of their own."""
    text = source_text(value)
    return str(Path(text).absolute()) if text and Path(text).exists() else value


def _answer(environment: dict[str, str], work: Any, *arguments: Any) -> Any:
    """Our errors come back as values, since Ray would bury them in a traceback."""
    os.environ.update(environment)
    try:
        return work(*arguments)
    except DeployvalError as error:
        return error


def _result(ray: Any, task: Any) -> Any:
    try:
        answer = ray.get(task)
    except ray.exceptions.RayError as error:
        raise RunError(f"Ray could not run a shard: {str(error).strip()[-600:]}") from error
    if isinstance(answer, DeployvalError):
        raise answer
    return answer


def _survey(source: Any, options: Options) -> tuple[int, str]:
    """On a worker, since the caller's machine may lack the GPU."""
    with load_model(source, options) as model:
        return len(plan_validation(model, options).indices), run_label(model)


def _run_shard(source: Any, options: Options) -> dict[str, bytes]:
    with TemporaryDirectory() as folder:
        validate(source, replace(options, save_dir=folder))
        files = filter(Path.is_file, Path(folder).rglob("*"))
        return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


def _stored(files: dict[str, bytes], folder: Path) -> Run:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return Run.open(folder)
