"""The base of a recipe's exchangeable parts."""

from __future__ import annotations

from msgspec import Struct


class Part(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, tag_field="kind"):
    """A subclass's `tag` is its `kind` in YAML."""
