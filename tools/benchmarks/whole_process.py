"""Validations and commands as a user starts them. Each function yields a table's rows."""

import shutil

from tools.benchmarks.processes import (
    OUR_PROGRAM,
    PEER_PROGRAMS,
    cli,
    engine_alone,
    median,
    program,
)


def _peer(inputs, name, model, images):
    model = inputs.for_libreyolo(model) if name == "LibreYOLO" else model
    return program(PEER_PROGRAMS[name], model, inputs.yolo(images), inputs.peers)


def detect(inputs):
    real, stored = inputs.model("yolo11n.onnx"), inputs.stored_output_model()
    for name in PEER_PROGRAMS:  # so that no timed run is the first to read its libraries
        _peer(inputs, name, stored, 4)
    cli("val", stored, "--data", inputs.yolo(4))
    for model, images, rounds in ((real, 215, 3), (stored, 1075, 5), (real, 1075, 1)):
        taken = [_detect_round(inputs, model, images, model == real) for _ in range(rounds)]
        costs = {name: median([each[name] for each in taken]) for name in taken[0]}
        ours = costs["deployval"]
        yield {
            "Work": f"{images:,} images, {'yolo11n' if model == real else 'stored output'}",
            **{name: f"{cost} ({cost / ours:.2f}x ours)" for name, cost in costs.items()},
        }


def _detect_round(inputs, model, images, with_engine):
    return {
        "deployval": cli("val", model, "--data", inputs.yolo(images)),
        "From Python": program(OUR_PROGRAM, model, inputs.yolo(images)),
        **{name: _peer(inputs, name, model, images) for name in PEER_PROGRAMS},
        **({"Engine alone": engine_alone(model, images)} if with_engine else {}),
    }


def _beside_engine(work, model, data, images, *options):
    ours, engine = cli("val", model, "--data", data, *options), engine_alone(model, images)
    return {
        "Work": work,
        "deployval": ours,
        "Engine alone": engine,
        "Ratio": f"{ours / engine:.2f}",
    }


def tasks(inputs):
    masks, pose = inputs.model("yolov8n-seg.onnx"), inputs.model("yolov8n-pose.onnx")
    yield _beside_engine("Full-size masks, 215 images, yolov8n-seg", masks, inputs.coco(215), 215)
    people = inputs.coco(1000, "person_keypoints")
    yield _beside_engine("Pose, 1,000 images, yolov8n-pose", pose, people, 1000)
    yield _beside_engine("Oriented boxes, 1,000 images", *inputs.oriented(1000), 1000)
    yield _beside_engine("Classification, 1,000 images, ResNet-18", *inputs.classified(1000), 1000)


def commands(inputs):
    fp32, int8 = inputs.model("yolo11n.onnx"), inputs.model("yolo11n_int8.onnx")
    data, runs = inputs.coco(215), inputs.scratch / "runs"
    shutil.rmtree(runs, ignore_errors=True)
    first, second = (
        cli("val", m, "--data", data, "--save-dir", runs / m.stem) for m in (fp32, int8)
    )
    both = cli("compare", fp32, int8, "--data", data, "--save-dir", runs / "both", statuses=(1,))
    ratio = both.seconds / (first.seconds + second.seconds)
    costs = {
        "`--help`": cli("--help"),
        "`demo`": cli("demo"),
        "`val`, yolo11n": first,
        "`val`, yolo11n INT8": second,
        f"`compare` of the two ({ratio:.2f}x the two `val` runs)": both,
        "`gate` on the two stored runs": cli(
            "gate", runs / int8.stem, "--baseline", runs / fp32.stem, statuses=(1,)
        ),
        "`report` of the comparison": cli("report", runs / "both"),
        "`report --plots` of one run": cli("report", runs / fp32.stem, "--plots"),
        "`diagnose`, yolo11n": cli("diagnose", fp32, "--data", data),
        "`inspect` of the dataset": cli("inspect", data),
    }
    for command, cost in costs.items():
        yield {"Command, on 215 images": command, "Cost": cost}
