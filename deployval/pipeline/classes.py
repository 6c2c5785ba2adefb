"""Which of the dataset's classes each of the model's stands for."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from deployval.core.arrays import Array
from deployval.core.class_names import name_key, pair_names
from deployval.core.coco_names import COCO_80, COCO_91
from deployval.core.errors import OptionError, RecipeError, abridged, nearest_hint
from deployval.core.options import Options
from deployval.pipeline import imagenet

_PLACEHOLDER = re.compile(r"(class|label|cls|item)?(\d+)")


@dataclass(frozen=True)
class Side:
    """The classes of a model or of a dataset."""

    owner: str  # for messages
    names: Sequence[str]
    count: int | None = None  # of a model, what its outputs show


@dataclass(frozen=True)
class ClassMapping:
    model: Array  # for each model class, the scored class, or -1
    truth: Array  # the same for each dataset class
    names: tuple[str, ...]  # of the scored classes
    chosen: tuple[int, ...] | None  # the `classes` option as ids
    assumption: str | None = None

    @property
    def groups(self) -> Array | None:
        """For NMS: model classes that are scored as one must suppress each other."""
        scored = self.model[self.model >= 0]
        if len(np.unique(scored)) == len(scored):
            return None
        return np.where(self.model >= 0, self.model, -1 - np.arange(len(self.model)))


def map_classes(
    model: Side, data: Side, labeled: Collection[int], options: Options
) -> ClassMapping:
    chosen = tuple(sorted({_find(c, data) for c in options.classes or ()}))
    truth = np.arange(len(data.names), dtype=np.int32)
    if chosen:
        truth[~np.isin(truth, chosen)] = -1
    if model.names and model.count and not -1 <= model.count - len(model.names) <= 1:
        raise RecipeError(
            f"{model.owner} scores {model.count} classes, but its recipe names "
            f"{len(model.names)}. The recipe does not fit this model."
        )
    if options.single_cls and not chosen and not options.class_map:
        everything = np.zeros(model.count or max(len(model.names), 10_000), np.int32)
        return ClassMapping(everything, np.zeros_like(truth), ("object",), None)
    model, aligned = _aligned_with_head(model)
    table, assumption = _table(model, data, options.class_map)
    assumption = " ".join(filter(None, (aligned, assumption))) or None
    missing = [data.names[i] for i in sorted(set(labeled) - set(table)) if truth[i] >= 0]
    if missing:
        unless = " or class_map leaves unpaired" if options.class_map else ""
        raise RecipeError(
            f"{data.owner} labels {abridged(missing)}, which {model.owner} does not know{unless} "
            f"(it knows {abridged(filter(None, model.names)) or assumption}). Use the dataset that "
            "the model was trained on; or leave classes out with classes=; or pair them with "
            "class_map=, a mapping from the model's classes to the dataset's, or 'index'."
        )
    table += [-1] * ((model.count or 0) - len(table))
    mapped = np.append(truth, np.int32(-1))[np.array(table, np.intp)]
    if options.single_cls:
        merged = np.minimum(mapped, 0), np.minimum(truth, 0)
        return ClassMapping(*merged, ("object",), chosen or None, assumption)
    return ClassMapping(mapped, truth, tuple(data.names), chosen or None, assumption)


def _aligned_with_head(model: Side) -> tuple[Side, str | None]:
    """ImageNet-1k's lists circulate with and without the background that some heads put first."""
    widths = {model.count, len(model.names)}
    if widths != set(imagenet.HEAD_WIDTHS) or not imagenet.is_whole(imagenet.ids_of(model.names)):
        return model, None
    names = model.names[-imagenet.COUNT :]
    if model.count == imagenet.COUNT:
        return replace(model, names=names), "The model has no output for its first class name."
    return replace(model, names=("", *names)), "The model's first output is taken as background."


def _table(model: Side, data: Side, class_map: Any) -> tuple[list[int], str | None]:
    """Each model class's place in the dataset, or -1; and what had to be assumed."""
    count = model.count or len(model.names)
    by_index = [i if i < len(data.names) else -1 for i in range(count or len(data.names))]
    if class_map == "index":
        return by_index, None
    # Digits may be real names, in which case one side has them in another order.
    covered = set(data.names) <= set(model.names)
    covered &= not (_are_placeholders(model.names) and _are_placeholders(data.names))
    names, assumption = (model.names, None) if covered else _real_names(model, data)
    paired = pair_names(names, data.names) if names else None
    if known := _through_imagenet(names, count, data.names, paired):
        paired, assumption = known
    if isinstance(class_map, Mapping):
        named = Side(model.owner, names or [""] * (count or 10_000))
        table = paired or [-1] * len(named.names)
        for ours, theirs in class_map.items():
            dropped = theirs in (None, "null", "None")
            table[_find(ours, named)] = -1 if dropped else _find(theirs, data)
        return table, assumption
    if paired and (known or covered or not _are_placeholders(data.names)):
        return paired, assumption or _shared_name(names, paired)
    if count in (0, len(data.names)):
        return by_index, "Classes are paired by id, since only one side has real class names."
    raise RecipeError(
        f"The {count} classes of {model.owner} cannot be paired with the {len(data.names)} of "
        f"{data.owner} ({abridged(data.names)}): there are no names to go by. Put the names in "
        "a recipe, or pass class_map=, a mapping from the model's ids to the dataset's, or 'index'."
    )


def _real_names(model: Side, data: Side) -> tuple[Sequence[str], str | None]:
    """The model's own names; COCO's if it has none and the counts and dataset suggest them."""
    if not _are_placeholders(model.names):
        return model.names, None
    count = model.count or len(model.names)
    coco = {0: COCO_80, 80: COCO_80, 91: COCO_91, 92: COCO_91}.get(count, ())
    known = {name_key(name) for name in coco}
    shared = sum(name_key(name) in known for name in data.names)
    # Where the head does not show its width, only a dataset with all of COCO's classes does.
    if shared and (shared > len(data.names) / 2 if count else shared >= 78):
        return coco, f"The model has no class names; COCO's {len(coco)} are assumed."
    return (), None


def _through_imagenet(
    names: Sequence[str], count: int, data_names: Sequence[str], by_name: list[int] | None
) -> tuple[list[int], str | None] | None:
    """Pairs ImageNet-1k's classes, which go by WordNet ids, by numbers and by several names."""
    has_ids = any(map(imagenet.is_wordnet_id, data_names))
    if not has_ids and count not in imagenet.HEAD_WIDTHS:
        return None
    notes = []
    if names:
        ours = imagenet.ids_of(names)
    elif count in (0, *imagenet.HEAD_WIDTHS):
        ours = imagenet.whole_list(count or imagenet.COUNT)
        notes.append("The model has no class names; ImageNet-1k's are assumed.")
    else:
        return None
    theirs = imagenet.ids_of(data_names)
    if imagenet.is_whole(ours) and set(data_names) == set(map(str, range(imagenet.COUNT))):
        theirs = [int(name) for name in data_names]
        notes.append("The dataset's class names are taken as ImageNet-1k's class ids.")
    if sum(index >= 0 for index in theirs) <= len(theirs) / 2:
        return None
    places = {index: place for place, index in enumerate(theirs) if index >= 0}
    table = [places.get(index, -1) for index in ours]
    if by_name and not (imagenet.is_whole(ours) and imagenet.is_whole(theirs)):
        taken = set(by_name)
        pairs = zip(by_name, table, strict=True)
        table = [named if named >= 0 or listed in taken else listed for named, listed in pairs]
    return table, " ".join(notes) or None


def _shared_name(names: Sequence[str], table: list[int]) -> str | None:
    uses = Counter(table)
    shared = {name for name, to in zip(names, table, strict=False) if to >= 0 and uses[to] > 1}
    if not shared:
        return None
    return (
        f"Several of the model's classes are named {abridged(sorted(shared))}, and each counts as "
        "the dataset's. Pass class_map to tell them apart."
    )


def _find(wanted: Any, side: Side) -> int:
    """A class by name or, failing that, by id."""
    text = str(wanted)
    found = -1 if isinstance(wanted, int) else pair_names([text], side.names)[0]
    if found < 0 and text.isdecimal() and int(text) < len(side.names):
        found = int(text)
    if found < 0:
        raise OptionError(
            f"{side.owner} has no class {wanted!r}.{nearest_hint(text, side.names)} Its ids "
            f"go from 0 to {len(side.names) - 1}: {abridged(filter(None, side.names))}."
        )
    return found


def _are_placeholders(names: Sequence[str]) -> bool:
    """As exporters invent them: nothing, or each class's own id."""
    matches = ((i, _PLACEHOLDER.fullmatch(name_key(name))) for i, name in enumerate(names) if name)
    return all(match and match[2].lstrip("0") == str(i).lstrip("0") for i, match in matches)
