"""Time everything but inference beside LibreYOLO, for edge, restore, albedo, matte and ocr.

    python tools/benchmarks/image_tasks.py [IMAGES]

As in map_tasks.py, both tools validate the same small ONNX model on the same generated files,
serially and on one thread. LibreYOLO gets only the first few images where all would take it
minutes; `libreyolo_images` says how many, and `libreyolo_s` is scaled up to the whole count.
"""

import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from tests.support.image_peer import libreyolo_val, shared_model
from tests.support.task_cases import images as cases
from tools.benchmarks.map_tasks import main, our_seconds, use_one_thread

# The case, the size of its targets, the model's input size, and the most images for LibreYOLO.
WORKLOADS = [
    (cases.EDGE, (321, 481), 352, 4),  # as in BSDS500
    (cases.RESTORE, (480, 640), 64, 20),
    (cases.ALBEDO, (480, 640), 512, 20),
    (cases.MATTE, (480, 640), 1024, 50),
    (cases.OCR, (480, 640), 960, 50),
]


def measure(images=200):
    """For each task: the seconds of deployval and of LibreYOLO, and how many times faster."""
    use_one_thread()
    return {workload[0].name: _measure_task(images, *workload) for workload in WORKLOADS}


def _measure_task(images, case, size, side, most):
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        model, options = shared_model(case, folder, side)
        for count in (1, images):  # the first pass pays for imports
            few = min(count, most)
            data = {n: case.data(folder / str(n), n, size) for n in {count, few}}
            ours = our_seconds(model, data[count], folder / "ours", **options)
            arguments = model, data[few], folder / "peer", side, options.get("recognizer")
            peer = libreyolo_val(case.name, *arguments)[1] * count / few
    return dict(deployval_s=ours, libreyolo_s=peer, libreyolo_images=few, speedup=peer / ours)


if __name__ == "__main__":
    main(measure)
