"""Who made a model, and so which recipe it takes. A module here may define any of:

NAMED: Mapping[str, Recipe]                    for `recipe="yolox"`
from_metadata(model: Subject) -> list[Match]   asked first
from_signature(model: Subject) -> list[Match]  asked if no metadata is recognized
"""
