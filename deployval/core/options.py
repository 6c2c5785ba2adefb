"""The options of a validation, defined once for Python and the command line."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

Backend = Literal["hotcoco", "faster-coco-eval", "pycocotools"]
Count = Annotated[int, Meta(ge=1)]
Share = Annotated[float, Meta(gt=0, le=1)]
Positive = Annotated[float, Meta(gt=0)]
Shares = Annotated[tuple[Share, ...], Meta(min_length=1)]


def _help(text: str, **limits: Any) -> Meta:
    return Meta(description=text, **limits)


class Options(Struct, frozen=True, kw_only=True):
    """Build one from a user's values with `option_parsing.parse_options`."""

    # Data
    data: Annotated[str | None, _help("A dataset YAML, a COCO JSON or a dataset folder.")] = None
    split: Annotated[Literal["val", "test", "train"], _help("val, test or train.")] = "val"
    images: Annotated[str | None, _help("The image folder, if it cannot be told.")] = None
    val_loader: Annotated[Any, _help("In place of data: an iterable of labeled images.")] = None
    limit: Annotated[Count | None, _help("Use a seeded subset of this many images.")] = None
    seed: Annotated[int, _help("Seeds the subset and every resampling.", ge=0, lt=2**32)] = 0
    skip_bad: Annotated[bool, _help("Leave out bad images and labels, and list them.")] = False
    cache: Annotated[bool | Literal["ram", "disk"], _help("Keep images: ram or disk.")] = False

    # Classes
    classes: Annotated[
        tuple[int | str, ...] | None, _help("Score only these dataset classes: ids or names.")
    ] = None
    single_cls: Annotated[bool, _help("Score all classes as one.")] = False
    class_map: Annotated[
        Literal["index"] | dict[Any, int | str | None] | None,
        _help("'index', or a mapping from the model's classes to the dataset's."),
    ] = None
    remap_mscoco_category: Annotated[bool | None, _help("Has no effect: names match.")] = None

    # Model
    recipe: Annotated[Any, _help("A recipe's name or YAML file. Default: recognized.")] = None
    imgsz: Annotated[
        tuple[Count, Count] | None, _help("Side, or height,width. Default: the model's.")
    ] = None
    crop_pct: Annotated[Positive | None, _help("Classify: the center crop's share.")] = None
    recognizer: Annotated[Any, _help("OCR: the model that reads the detected text.")] = None
    augment: Annotated[bool, _help("Also predict on the mirrored image, and merge.")] = False
    trust: Annotated[bool, _help("Open a model format that can run code.")] = False

    # Engine
    engine: Annotated[str | None, _help("onnxruntime, openvino, tensorrt or pytorch.")] = None
    device: Annotated[str | None, _help("cpu or cuda:N.")] = None
    batch: Annotated[
        Annotated[int, Meta(ge=1, le=4096)] | None,
        _help("Images a call. Default: what suits the engine."),
    ] = None
    workers: Annotated[
        Annotated[int, Meta(ge=0, le=1024)] | None, _help("Parallel workers; 0 is strictly serial.")
    ] = None
    threads: Annotated[Count | None, _help("CPU threads inside one engine call.")] = None
    half: Annotated[bool, _help("Run in half precision, on a GPU.")] = False
    amp_dtype: Annotated[
        Literal["float16", "bfloat16"], _help("With half in PyTorch: float16 or bfloat16.")
    ] = "float16"
    fast_math: Annotated[bool, _help("Allow TF32, and BF16 in OpenVINO.")] = False
    provider: Annotated[str | None, _help("An ONNX Runtime execution provider.")] = None
    provider_options: Annotated[dict[str, Any] | None, _help("As {name: value}.")] = None
    cuda_graph: Annotated[bool, _help("Replay the engine call as a CUDA graph.")] = False
    plugins: Annotated[tuple[str, ...], _help("Libraries with custom operators.")] = ()

    # Scoring
    conf: Annotated[float, _help("Keep predictions that score above this.", ge=0, lt=1)] = 0.001
    iou: Annotated[float, _help("The NMS overlap threshold.", gt=0, lt=1)] = 0.6
    max_det: Annotated[int, _help("Predictions kept for an image.", ge=1)] = 300
    eval_max_det: Annotated[Count | None, _help("COCO's cap for each image and class.")] = None
    eval_backend: Annotated[Backend | None, _help("hotcoco, faster-coco-eval, pycocotools.")] = None
    faster_coco_eval: Annotated[bool | None, _help("True: that; False: pycocotools.")] = None
    key_style: Annotated[Literal["libreyolo", "coco"], _help("coco: AP, AP50, ...")] = "libreyolo"
    val_loss: Annotated[bool, _help("Add the losses that loss_fn returns.")] = False
    loss_fn: Annotated[Any, _help("loss_fn(outputs, targets), for val_loss.")] = None

    # For one task each
    keypoints_json: Annotated[str | None, _help("Pose: a COCO keypoints file.")] = None
    oks_sigmas: Annotated[tuple[Positive, ...] | None, _help("Pose: one a keypoint.")] = None
    iou_thresholds: Annotated[Shares | None, _help("Oriented boxes: IoU thresholds.")] = None
    dist_thresholds: Annotated[Shares | None, _help("Point: match distances.")] = None
    edge_max_dist: Annotated[Share | None, _help("Edge: match distance / diagonal.")] = None
    edge_thresholds: Annotated[Shares | None, _help("Edge: probability thresholds.")] = None
    depth_scale: Annotated[Positive | None, _help("Depth: stored units a meter.")] = None

    # Output
    save_dir: Annotated[str | None, _help("The run's folder.")] = None
    project: Annotated[str | None, _help("In place of save_dir: the parent folder.")] = None
    name: Annotated[str | None, _help("In place of save_dir: the folder's name.")] = None
    exist_ok: Annotated[bool, _help("Replace a run that is already there.")] = False
    save_json: Annotated[bool, _help("Write the predictions as JSON.")] = False
    save_plots: Annotated[bool, _help("Draw curves, matrices and the worst images.")] = False
    plot_samples: Annotated[int, _help("Sample images to draw; -1 for all.", ge=-1)] = 8
    visualize: Annotated[bool, _help("Draw every image, sorted by right and wrong.")] = False
    show_labels: Annotated[bool, _help("Write class names on drawn images.")] = True
    show_conf: Annotated[bool, _help("Write scores on drawn images.")] = True
    verbose: Annotated[bool, _help("Show progress and the closing table.")] = True

    # Scale
    shard: Annotated[tuple[Count, Count] | None, _help("One part of the images, as 2/8.")] = None
    resume: Annotated[bool, _help("Continue an interrupted run.")] = False
    ray: Annotated[bool | str, _help("Run on Ray: a cluster's address, or a local one.")] = False

    def given(self, names: tuple[str, ...]) -> dict[str, Any]:
        """Those of the named options that are set."""
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}


# Each is an error for a task that would ignore it.
TASK_OPTIONS = (
    "eval_max_det",
    "oks_sigmas",
    "iou_thresholds",
    "dist_thresholds",
    "edge_max_dist",
    "edge_thresholds",
)
DATASET_OPTION_TASKS = {"keypoints_json": "pose", "depth_scale": "depth"}
DATASET_OPTIONS = tuple(DATASET_OPTION_TASKS)
PYTHON_ONLY = ("val_loader", "val_loss", "loss_fn")

# Groups, for commands that take only some of the options.
DATA_OPTIONS = (
    *("data", "split", "images", "limit", "seed", "skip_bad", "classes", "single_cls"),
    *DATASET_OPTIONS,
)
MODEL_OPTIONS = ("recipe", "imgsz", "crop_pct", "recognizer", "augment", "trust", "class_map")
ENGINE_OPTIONS = (
    *("engine", "device", "batch", "workers", "threads", "half", "amp_dtype", "fast_math"),
    *("provider", "provider_options", "cuda_graph", "plugins"),
)
SCORER_OPTIONS = ("eval_backend", "faster_coco_eval", "key_style")
LIMIT_OPTIONS = ("conf", "iou", "max_det")
RESULTS_OPTIONS = DATA_OPTIONS + TASK_OPTIONS + SCORER_OPTIONS
OUTPUT_FOLDER_OPTIONS = ("save_dir", "project", "name", "exist_ok", "verbose")
MERGE_OPTIONS = (*SCORER_OPTIONS, "save_json", *OUTPUT_FOLDER_OPTIONS)

# pydfine's and LibreYOLO's other spellings.
ALIASES = {
    "batch_size": "batch",
    "num_workers": "workers",
    "output_dir": "save_dir",
    "plots": "save_plots",
    "conf_thres": "conf",
    "iou_thres": "iou",
    "data_dir": "data",
    "images_dir": "images",
}
