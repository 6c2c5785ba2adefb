"""The promises of the Engine protocol. Each check takes a newly opened engine on the network of
`network.py`, and raises AssertionError if the promise is broken."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deployval_engines.conformance.network import images, right_answers
from deployval_engines.device_timing import DeviceTimed
from deployval_engines.errors import EngineError
from deployval_engines.protocol import Arrays, Engine

LARGEST_BATCH = 4
# Shares of the largest output. TF32 errs by about 3e-4, so it cannot pass as FP32.
TOLERANCES = {"fp32": 2e-5, "tf32": 5e-3, "fp16": 5e-3, "fp16-as-fp32": 5e-3, "bf16": 4e-2}


def relative_error(found: NDArray[Any], right: NDArray[Any]) -> float:
    """The largest difference, as a share of the largest right value."""
    if found.shape != right.shape:
        return float("inf")
    difference = np.abs(found.astype(np.float64) - right).max(initial=0)
    return float(difference / (np.abs(right).max(initial=0) or 1))


def answers_are_right_for_the_reported_precision(engine: Engine) -> None:
    batch = _images(engine, seed=1)
    _expect_right(engine, batch, engine.infer({"images": batch}))


def describes_itself(engine: Engine) -> None:
    info = engine.info
    _expect(bool(info.name and info.version), "no name or version")
    _expect([spec.name for spec in info.inputs] == ["images"], f"the inputs are {info.inputs}")
    _expect(bool(info.files or info.weights_digest), "neither files nor a digest of the weights")
    _expect(all(Path(name).is_file() for name in info.files), f"not all of {info.files} exist")
    _expect(bool(info.device_name) or not info.device.startswith("cuda"), "the GPU has no name")


def batches_may_grow_and_shrink(engine: Engine) -> None:
    for seed, size in enumerate((1, LARGEST_BATCH, 3, 1)):
        batch = _images(engine, seed, size)
        _expect_right(engine, batch, engine.infer({"images": batch}))


def the_caller_owns_the_outputs_and_may_reuse_the_feed(engine: Engine) -> None:
    batch, calls = _images(engine, seed=0), []
    for seed in range(4):
        batch[:] = _images(engine, seed)
        calls.append(engine.infer({"images": batch}))
        _expect(np.array_equal(batch, _images(engine, seed)), "the feed was changed")
    engine.close()
    for seed, outputs in enumerate(calls):
        _expect_right(engine, _images(engine, seed), outputs)
        _expect(all(array.flags.writeable for array in outputs.values()), "read-only outputs")


def strided_and_read_only_feeds_work(engine: Engine) -> None:
    batch = _images(engine, seed=2)
    batch.flags.writeable = False
    for view in (batch, batch[:, ::-1], batch.transpose(0, 1, 3, 2)):
        _expect_right(engine, view, engine.infer({"images": view}))


def streams_do_not_mix_their_results(engine: Engine) -> None:
    batches = [_images(engine, seed, size=1 + seed % LARGEST_BATCH) for seed in range(24)]
    with ThreadPoolExecutor(engine.info.streams) as pool:
        calls = list(pool.map(lambda batch: engine.infer({"images": batch}), batches))
    for batch, outputs in zip(batches, calls, strict=True):
        _expect_right(engine, batch, outputs)


def a_bad_feed_is_refused_and_does_no_harm(engine: Engine) -> None:
    batch = _images(engine, seed=3)
    for feed in ({}, {"images": batch[:, :2]}, {"images": batch, "extra": batch}):
        _expect_refusal(engine, feed, f"the feed { {k: v.shape for k, v in feed.items()} }")
    _expect_right(engine, batch, engine.infer({"images": batch}))


def only_a_gpu_engine_times_its_stages(engine: Engine) -> None:
    if isinstance(engine, DeviceTimed):
        _expect(engine.info.device != "cpu", "device timings on a CPU")
        times = engine.timed_infer({"images": _images(engine, seed=4)})
        _expect(min(times.upload_ms, times.compute_ms, times.download_ms) >= 0, f"{times}")
    answers_are_right_for_the_reported_precision(engine)


def a_closed_engine_refuses_to_run(engine: Engine) -> None:
    batch = _images(engine, seed=5)
    engine.close()
    engine.close()
    _expect_refusal(engine, {"images": batch}, "a call after close")


CHECKS: tuple[Callable[[Engine], None], ...] = (
    answers_are_right_for_the_reported_precision,
    describes_itself,
    batches_may_grow_and_shrink,
    the_caller_owns_the_outputs_and_may_reuse_the_feed,
    strided_and_read_only_feeds_work,
    streams_do_not_mix_their_results,
    a_bad_feed_is_refused_and_does_no_harm,
    only_a_gpu_engine_times_its_stages,
    a_closed_engine_refuses_to_run,
)


def _images(engine: Engine, seed: int, size: int = 2) -> NDArray[Any]:
    """A batch of `size`, unless the model fixes another."""
    spec = engine.info.inputs[0]
    fixed = spec.shape[0] if spec.shape else None
    return images(fixed or min(size, engine.info.max_batch or size), seed).astype(spec.dtype)


def _expect_right(engine: Engine, batch: NDArray[Any], outputs: Arrays) -> None:
    right, precision = right_answers(batch), engine.info.precision
    _expect(list(outputs) == list(right), f"the outputs are {list(outputs)}, not {list(right)}")
    tolerance = TOLERANCES.get(precision, TOLERANCES["bf16"])
    for name, array in outputs.items():
        error = relative_error(array, right[name])
        _expect(error <= tolerance, f"{name} is off by {error:.1e}; {precision} allows {tolerance}")


def _expect_refusal(engine: Engine, feed: Arrays, what: str) -> None:
    try:
        engine.infer(feed)
    except EngineError:
        return
    raise AssertionError(f"{what} was accepted")


def _expect(holds: bool, otherwise: str) -> None:
    if not holds:
        raise AssertionError(otherwise)
