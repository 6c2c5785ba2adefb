"""D-FINE, pydfine, RT-DETR and DEIM, which share an export; and RF-DETR."""

from __future__ import annotations

from msgspec.structs import replace

from deployval.recipes.heads.final_boxes import BoxLists
from deployval.recipes.heads.query_boxes import QueryBoxes
from deployval.recipes.makers import hugging_face
from deployval.recipes.pixels import IMAGENET
from deployval.recipes.recipe import Recipe
from deployval.recipes.resize import Stretch
from deployval.recipes.serialization import names_by_id
from deployval.recipes.subject import Match, Subject

DFINE = Recipe(
    name="dfine",
    resize=Stretch(size=(640, 640), filter="pil-bilinear"),
    head=BoxLists(clip=False),
)
RFDETR = Recipe(
    name="rfdetr",
    resize=Stretch(filter="pil-bilinear"),
    pixels=IMAGENET,
    head=QueryBoxes(logits_output="labels", boxes_output="dets", top_k=300, clip=True),
)
NAMED = {
    **{name: replace(DFINE, name=name) for name in ("dfine", "rtdetr", "deim")},
    "deimv2": replace(DFINE, name="deimv2", pixels=IMAGENET),
    "rfdetr": RFDETR,
}

_RFDETR_KEY = "rfdetr_inference"
_NO_MEAN = (
    "Pixels are fed as 0-1 with no mean, as D-FINE, RT-DETR and DEIM take them. DEIMv2 from size "
    "s up looks the same, and needs --recipe deimv2."
)


def rfdetr_recipe(model: Subject) -> Recipe:
    """The detector's, with the classes and pixels that newer exports record."""
    recorded = model.literal(_RFDETR_KEY, {})
    pixels = hugging_face.pixels_of(
        {"image_mean": recorded.get("means"), "image_std": recorded.get("stds")}
    )
    names = names_by_id(recorded.get("class_id_to_name", {}), f"The metadata {_RFDETR_KEY!r}")
    head = replace(RFDETR.head, top_k=recorded.get("num_select") or 300)
    return replace(RFDETR, pixels=pixels, head=head, names=names or None)


def from_metadata(model: Subject) -> list[Match]:
    metadata = model.info.metadata
    if "deployval_recipe" in metadata:
        return []
    if model.literal(_RFDETR_KEY, {}).get("task") == "detect":
        return [Match(rfdetr_recipe(model), "the metadata is RF-DETR's")]
    if metadata.get("author") != "pydfine" or metadata.get("task") != "detect":
        return []
    head = replace(DFINE.head, classes=model.literal("num_classes"))
    return [Match(replace(DFINE, head=head), "the model is pydfine's")]


def from_signature(model: Subject) -> list[Match]:
    outputs = set(model.output_names)
    if "orig_target_sizes" in model.input_names and len(outputs) == 3:
        reason = "it takes orig_target_sizes, as D-FINE's family does"
        if outputs == {"labels", "boxes", "scores"}:
            return [Match(DFINE, reason, (_NO_MEAN,))]
        # TorchScript keeps their order, and not their names.
        kinds = [(output.ndim, output.dtype.kind) for output in model.dry_run.values()]
        if kinds == [(2, "i"), (3, "f"), (2, "f")]:
            head = replace(DFINE.head, classes_output=0, boxes_output=1, scores_output=2)
            return [Match(replace(DFINE, head=head), reason, (_NO_MEAN,))]
    if outputs == {"dets", "labels"} and model.output_ranks == [3, 3]:
        assumed = ("RF-DETR's preprocessing is assumed: stretched, RGB, with ImageNet's mean.",)
        return [Match(RFDETR, "it gives dets and labels, as RF-DETR does", assumed)]
    return []
