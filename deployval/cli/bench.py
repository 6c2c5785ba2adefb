from __future__ import annotations

from typing import Annotated, Any

from cyclopts import Parameter

import deployval
from deployval.benchmark.request import BENCH_OPTIONS
from deployval.cli.parsing import Outcome, with_options

_Values = Annotated[list[str] | None, Parameter(json_list=False)]


@with_options(BENCH_OPTIONS)
def bench(
    *models: str,
    engine: _Values = None,
    batch: Annotated[_Values, Parameter(alias="--batch-size")] = None,
    threads: _Values = None,
    samples: str | None = None,
    duration: str | None = None,
    shapes: str | None = None,
    **options: Any,
) -> Outcome:
    """Measure latency, throughput and memory, each combination in a process of its own.

    With --data, real images go the whole way to predictions, and accuracy is added. Without it,
    the engine is timed alone.

    Args:
        models: ONNX files, checkpoints, engines, folders, or hf:org/name.
        engine: One or several, as onnxruntime,openvino. Default: each model's own.
        batch: Images a call, as 1,8. Default: 1, or the model's own.
        threads: CPU threads inside a call, as 1,4. Default: all cores.
        samples: Calls to time. Default: at least 100 and a second, within 30 seconds.
        duration: Soak each row for this long, as 90, 10m or 1h.
        shapes: For free axes without --data, as images:1x3x640x640,ids:1x8.
    """
    lists = {"engine": engine, "batch": batch, "threads": threads}
    options |= {name: ",".join(values) for name, values in lists.items() if values}
    result = deployval.bench(*models, samples=samples, duration=duration, shapes=shapes, **options)
    return Outcome(result.document)
