"""Time one case in this process."""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import astuple

import numpy as np
from msgspec.structs import asdict

from deployval.benchmark.case import Case
from deployval.benchmark.gpu_sensors import MEMORY
from deployval.benchmark.loop import Budget, WarmUp, latency_figures, time_calls, warm_up
from deployval.benchmark.result import Row
from deployval.benchmark.watch import Machine, Watch, timing_warnings
from deployval.benchmark.workloads import Waited, Workload, open_workload
from deployval.pipeline.clock import Clock
from deployval.pipeline.loading import engine_settings, setup_of
from deployval.runs.host import peak_memory_mb
from deployval.tasks.task import UNDEFINED
from deployval_engines.device_timing import DeviceTimed
from deployval_engines.protocol import Arrays, Engine
from deployval_engines.registry import open_engine

_MOST_STORED_SAMPLES = 100_000
_DEVICE_SAMPLES = 20
_THIS_MACHINE = Machine()


def time_case(case: Case, machine: Machine = _THIS_MACHINE) -> Row:
    with ExitStack() as stack:
        watch = stack.enter_context(closing(Watch(machine)))
        settings = engine_settings(case.source, case.serial_options)
        start = machine.now()
        engine = open_engine(case.source, case.options.engine, settings)
        load_ms = UNDEFINED if engine is case.source else 1000 * (machine.now() - start)
        if engine is not case.source:
            stack.callback(engine.close)
        waited = Waited(engine, machine.now)
        workload = stack.enter_context(open_workload(waited, case))
        warmed = _warmed_up(waited, workload, machine)
        shapes = {name: tuple(fed.shape) for name, fed in waited.last_feed.items()}
        gpu_notes = watch.gpu.attach() if engine.info.device != "cpu" else []
        samples, metrics = _timed(workload, case.budget, machine, watch)
        metrics |= {
            "latency/warmup_calls": warmed.calls,
            "startup/load_ms": load_ms,
            "startup/first_inference_ms": waited.first_ms or 0.0,
            "memory/peak_host_mb": peak_memory_mb(),
            "memory/peak_gpu_mb": getattr(watch.ranges.get(MEMORY), "most", UNDEFINED),
            **_device_figures(engine, waited.last_feed),
        }
        info, stride = engine.info, -(-len(samples) // _MOST_STORED_SAMPLES)
        setup = asdict(setup_of(info, workload.batch, workers=0))
        return Row(
            **{name: value for name, value in setup.items() if name in Row.__struct_fields__},
            model=case.name,
            metrics=metrics,
            warnings=(*timing_warnings(metrics, warmed), *watch.warnings()),
            notes=(*workload.notes, *info.notes, *gpu_notes),
            timed=workload.timed,
            input_shapes=shapes,
            main_key=workload.main_key,
            sensors=dict(sorted(watch.ranges.items())),
            power_mode=watch.power_mode(),
            samples_ms=tuple(round(sample, 5) for sample in samples[::stride]),
            sample_stride=stride,
        )


def _warmed_up(engine: Waited, workload: Workload, machine: Machine) -> WarmUp:
    # Runtimes plan memory and choose kernels for each new shape.
    for number in reversed(range(workload.period if workload.varies else 1)):
        workload.call(number)
    with engine.checked_for_late_writes():
        return warm_up(lambda: workload.call(0), machine.now)


def _timed(
    workload: Workload, budget: Budget, machine: Machine, watch: Watch
) -> tuple[Sequence[float], dict[str, float]]:
    stages = {name: array("d") for name in Clock().seconds}

    def call_by_stage(number: int) -> None:
        for name, seconds in getattr(workload.call(number), "seconds", {}).items():
            stages[name].append(1000 * seconds)

    whole = workload.timed == "pipeline"
    watch.look()
    samples = time_calls(call_by_stage if whole else workload.call, budget, machine.now, watch.look)
    watch.look()
    times = stages if whole else {"inference": samples}
    images, total_ms = len(samples) * workload.batch, sum(samples)
    return samples, {
        **latency_figures(samples, workload.period),
        "latency/engine_p50_ms": float(np.median(times["inference"])),
        "throughput/images_per_s": 1000 * images / total_ms if total_ms else UNDEFINED,
        **{f"speed/{s}_ms": sum(times[s]) / images if s in times else UNDEFINED for s in stages},
        "speed/total_ms": total_ms / images,
        "speed/total_s": total_ms / 1000,
        "speed/images_seen": images,
    }


def _device_figures(engine: Engine, feed: Arrays) -> dict[str, float]:
    """From calls of their own, since telling the parts apart adds waits to a call."""
    keys = ("gpu/upload_ms", "gpu/compute_ms", "gpu/download_ms")
    if not isinstance(engine, DeviceTimed):
        return dict.fromkeys(keys, UNDEFINED)
    times = [astuple(engine.timed_infer(feed)) for _ in range(_DEVICE_SAMPLES)]
    return dict(zip(keys, np.median(times, axis=0).tolist(), strict=True))
