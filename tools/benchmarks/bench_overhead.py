"""`bench`'s median beside that of a bare loop around ONNX Runtime. Run it on a quiet machine.

python tools/benchmarks/bench_overhead.py [MODEL.onnx] [--threads 1] [--rounds 5]
"""

from __future__ import annotations

import argparse
import json
import os
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import deployval
from deployval.demo import MODEL

TARGET = 0.05


def measure(model: str | Path = MODEL, threads: int = 1, rounds: int = 5) -> dict[str, Any]:
    """The two take turns, so that a machine that changes its pace changes both."""
    ours, bare = [], []
    for _ in range(rounds):
        with TemporaryDirectory() as folder:
            result = deployval.bench(model, threads=threads, save_dir=folder, verbose=False)
        row = result.document["rows"][0]
        ours.append(row["metrics"]["latency/p50_ms"])
        bare.append(_bare_median_ms(model, threads, row))
    overhead = median(ours) / median(bare) - 1
    return {
        "model": Path(model).name,
        "hardware": result.hardware(result.rows[0]),
        "engine": f"{row['engine']} {row['engine_version']}",
        **{key: row[key] for key in ("precision", "batch", "threads")},
        "bench_p50_ms": median(ours),
        "bare_p50_ms": median(bare),
        "overhead": overhead,
        "within_target": abs(overhead) <= TARGET,
        "rounds": {"bench_p50_ms": ours, "bare_p50_ms": bare},
    }


def _bare_median_ms(model: str | Path, threads: int, row: dict[str, Any]) -> float:
    """For a model whose inputs are float32, with the shapes and counts that `bench` used."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(str(model), options, ["CPUExecutionProvider"])
    random = np.random.default_rng(0)
    feed = {name: random.random(shape, np.float32) for name, shape in row["input_shapes"].items()}
    warm_up, samples = (int(row["metrics"][f"latency/{k}"]) for k in ("warmup_calls", "samples"))
    seconds = []
    for _ in range(warm_up + samples):
        start = time.perf_counter()
        session.run(None, feed)
        seconds.append(time.perf_counter() - start)
    return 1000 * median(seconds[warm_up:])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=MODEL)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=5)
    print(json.dumps(measure(**vars(parser.parse_args())), indent=2))
