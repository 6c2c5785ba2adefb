"""The demo's trained detector and drawings, which most tests run on."""

import json
from dataclasses import dataclass

from deployval.cli import main
from deployval.demo import MODEL

__all__ = ["MAP", "MODEL", "accuracy", "run_cli"]

MAP = "metrics/mAP50-95"


def accuracy(metrics):
    return {key: value for key, value in metrics.items() if not key.startswith("speed/")}


@dataclass(frozen=True)
class Finished:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def run_cli(capsys, *arguments):
    capsys.readouterr()
    status = main([str(argument) for argument in arguments])
    return Finished(status, *capsys.readouterr())
