"""Check the types of what makers write into metadata and configuration files."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any

import msgspec

from deployval.core.errors import RecipeError
from deployval.recipes.resize import Side

Positive = Annotated[float, msgspec.Meta(gt=0)]
Means = float | Annotated[list[float], msgspec.Meta(min_length=1)]
Stds = Positive | Annotated[list[Positive], msgspec.Meta(min_length=1)]
Sides = Side | Annotated[list[Side], msgspec.Meta(min_length=1)]

PREPROCESSOR = "preprocessor_config.json"
PREPROCESSOR_KINDS: dict[str, Any] = {
    **dict.fromkeys(("size", "crop_size", "pad_size"), Sides | dict[str, Side | None]),
    **dict.fromkeys(("do_resize", "do_rescale", "do_normalize", "do_center_crop", "do_pad"), bool),
    **dict.fromkeys(("image_processor_type", "feature_extractor_type"), str),
    **dict.fromkeys(("rescale_factor", "crop_pct"), Positive),
    "image_mean": Means,
    "image_std": Stds,
    "max_size": Side,
    "resample": Annotated[int, msgspec.Meta(ge=0, le=5)],
}


def typed(settings: Mapping[str, Any], kinds: Mapping[str, Any], source: str) -> dict[str, Any]:
    """A maker's settings without the empty ones, and those in `kinds` as the types it gives."""
    return {
        key: as_type(kinds.get(key, Any), value, f"The setting {key!r} in {source}")
        for key, value in settings.items()
        if value is not None
    }


def as_type(kind: Any, value: Any, where: str) -> Any:
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        raise RecipeError(
            f"{where} cannot be {value!r:.80}: {error}. Correct it, or pass --recipe."
        ) from None
