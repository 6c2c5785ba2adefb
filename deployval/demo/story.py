"""The demo: validate a model, compare two exports with it, and diagnose the one that fails."""

from __future__ import annotations

import shutil
from pathlib import Path
from typing import Any

from deployval.api.compare import compare
from deployval.api.convert import convert
from deployval.api.diagnose import diagnose
from deployval.api.report import write_report
from deployval.core.options import Options
from deployval.demo import MODEL
from deployval.demo.damage import swap_channels
from deployval.demo.shapes import draw_dataset
from deployval.model import Model
from deployval.parity.commands import command_line
from deployval.report.console import say
from deployval.runs.folders import choose_folder, make_room

IMAGES = 200
_FILES = (
    "shapes/images/val/shapes_000000.jpg",  # marks the rest as the demo's own
    "broken.onnx",
    "model.onnx",
    "model_fp16.onnx",
    "shapes",
    "baseline",
    "comparison",
    "diagnosis",
)


def run_demo(options: Options) -> dict[str, Any]:
    folder = choose_folder(options, "demo", "shapes")
    make_room(folder, _FILES, options.exist_ok)
    data, model, sound, broken = prepare(folder)

    baseline = folder / "baseline"
    _step("1. Validate the FP32 model.", "val", [model], data=data)
    metrics = Model(model).val(data, save_dir=baseline)

    _step(
        "2. Do its exports match? One is sound, one damaged.", "compare", [baseline, sound, broken]
    )
    comparison = compare(baseline, sound, broken, save_dir=folder / "comparison")

    _step("3. Why did that one fail?", "diagnose", [broken], data=data, reference=model)
    diagnosis = diagnose(broken, data=data, reference=model, save_dir=folder / "diagnosis")

    report = write_report(folder / "comparison", verbose=False)
    say("", f"The comparison's report: {report}", style="bold")
    documents = {**comparison.document, **diagnosis.document}
    return {"folder": str(folder), "report": str(report), "metrics": metrics, **documents}


def prepare(folder: Path) -> tuple[Path, Path, Path, Path]:
    """The dataset, the model, its FP16 export and a damaged export."""
    data = draw_dataset(folder / "shapes", IMAGES)
    model = Path(shutil.copyfile(MODEL, folder / "model.onnx"))
    sound = convert(model, "fp16", output=folder / "model_fp16.onnx", verbose=False)
    return data, model, sound, swap_channels(model, folder / "broken.onnx")


def _step(title: str, command: str, arguments: list[Path], **options: Any) -> None:
    say("", title, style="bold cyan")
    say(f"$ {command_line(command, arguments, options)}", "", style="cyan")
