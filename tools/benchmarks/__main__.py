"""Repeat the tables of docs/speed.md. Needs DEPLOYVAL_TEST_DATA and an otherwise idle machine."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tools.benchmarks.dense_tasks import dense, dense_serial
from tools.benchmarks.inputs import Inputs
from tools.benchmarks.scale import scale
from tools.benchmarks.whole_process import commands, detect, tasks


def _measured(module, *arguments):
    """A module's `measure()`, in a process of its own."""
    text = (
        f"import json, tools.benchmarks.{module} as m; print(json.dumps(m.measure(*{arguments})))"
    )
    output = subprocess.check_output([sys.executable, "-c", text], text=True)
    return json.loads(output.splitlines()[-1])


def bootstrap(inputs):
    yield _measured("bootstrap", 200)


def bench(inputs):
    yield _measured("bench_overhead", str(inputs.model("yolo11n.onnx")), 1, 3)


SECTIONS = {
    section.__name__: section
    for section in (detect, tasks, dense, dense_serial, commands, bootstrap, bench, scale)
}


def print_table(rows):
    for number, row in enumerate(rows):
        if not number:
            print(f"| {' | '.join(row)} |\n|{'---|' * len(row)}")
        cells = (f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row.values())
        print(f"| {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", required=True, help="a Python that has tools/peers.txt")
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    arguments = parser.parse_args()
    if "DEPLOYVAL_TEST_DATA" not in os.environ:
        parser.error("set DEPLOYVAL_TEST_DATA to the folder of real models and images")
    test_data = Path(os.environ["DEPLOYVAL_TEST_DATA"]).resolve()
    with tempfile.TemporaryDirectory() as scratch:
        inputs = Inputs(test_data, Path(scratch), str(Path(arguments.peers).absolute()))
        for name in arguments.only:
            print(f"\n## {name}\n", flush=True)
            print_table(SECTIONS[name](inputs))


if __name__ == "__main__":
    main()
