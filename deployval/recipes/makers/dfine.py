"""D-FINE, RT-DETR and DEIM, which share an export; and pydfine, which adds masks and maps."""

from __future__ import annotations

from msgspec.structs import replace

from deployval.recipes.heads.dense_boxes import Count
from deployval.recipes.heads.final_boxes import BoxLists
from deployval.recipes.heads.label_map import LabelMapHead
from deployval.recipes.heads.masks import RowMasks
from deployval.recipes.pixels import IMAGENET
from deployval.recipes.recipe import Recipe
from deployval.recipes.resize import Stretch
from deployval.recipes.subject import Match, Subject

_BOXES = BoxLists(clip=False)
_MASKS = RowMasks(boxes=_BOXES, values="probabilities", crop="rounded_box")

DFINE = Recipe(name="dfine", resize=Stretch(size=(640, 640), filter="pil-bilinear"), head=_BOXES)
SEGMENT = replace(DFINE, name="dfine_segment", task="segment", head=_MASKS)
SEMANTIC = replace(DFINE, name="dfine-semantic", task="semantic", head=LabelMapHead())
NAMED = {
    **{recipe.name: recipe for recipe in (DFINE, SEGMENT, SEMANTIC)},
    **{name: replace(DFINE, name=name) for name in ("rtdetr", "deim")},
    "deimv2": replace(DFINE, name="deimv2", pixels=IMAGENET),
}

_NO_MEAN = (
    "Pixels are fed as 0-1 with no mean, as D-FINE, RT-DETR and DEIM take them. DEIMv2 from size "
    "s up looks the same, and needs --recipe deimv2."
)


def from_metadata(model: Subject) -> list[Match]:
    metadata = model.info.metadata
    if metadata.get("author") != "pydfine":
        return []
    boxes = replace(_BOXES, classes=model.literal("num_classes", kind=Count))
    recipe = {
        "detect": replace(DFINE, head=boxes),
        "segment": replace(SEGMENT, head=replace(_MASKS, boxes=boxes)),
    }.get(metadata.get("task", ""))
    return [Match(recipe, "the model is pydfine's")] if recipe else []


def from_signature(model: Subject) -> list[Match]:
    if model.input_names == ("images",) and model.output_names == ("sem_seg",):
        return [Match(SEMANTIC, "its input `images` and output `sem_seg` are pydfine's")]
    if "orig_target_sizes" not in model.input_names:
        return []
    outputs = set(model.output_names)
    if outputs == {"labels", "boxes", "scores", "masks"}:
        return [Match(SEGMENT, "it takes orig_target_sizes and gives masks, as pydfine's do")]
    reason = "it takes orig_target_sizes, as D-FINE's family does"
    if outputs == {"labels", "boxes", "scores"}:
        return [Match(DFINE, reason, (_NO_MEAN,))]
    # TorchScript keeps their order, and not their names.
    kinds = [(output.ndim, output.dtype.kind) for output in model.dry_run.values()]
    if kinds == [(2, "i"), (3, "f"), (2, "f")]:
        head = replace(_BOXES, classes_output=0, boxes_output=1, scores_output=2)
        return [Match(replace(DFINE, head=head), reason, (_NO_MEAN,))]
    return []
