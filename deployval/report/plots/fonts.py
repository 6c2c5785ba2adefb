"""Fonts for names in any script. matplotlib brings one without Chinese, Thai or Devanagari."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from deployval_engines.errors import MissingPackageError
from deployval_engines.packages import require


def font_manager() -> Any:
    return require("matplotlib.font_manager", purpose="Drawing plots", install="matplotlib")


def fonts_for(texts: Iterable[str]) -> list[Any]:
    """matplotlib's own font, and then installed ones for as long as they add a character."""
    missing = {ord(character) for text in texts for character in text}
    chosen: list[Any] = []
    for font in _installed():
        if not chosen or missing & _characters(font.fname):
            chosen.append(font)
            missing -= _characters(font.fname)
        if not missing:
            break
    return chosen


def font_file_for(text: str) -> str:
    """For Pillow, which draws a text in one font: the first that has the most of it."""
    wanted = set(map(ord, text))
    return max((f.fname for f in fonts_for([text])), key=lambda f: len(wanted & _characters(f)))


def drawable(names: Sequence[str], longest: int = 26) -> list[str]:
    """Each on one short line, or its number if no installed font can write it."""
    lines = [" ".join(name.split()) for name in names]
    # Long names often differ only at the end.
    lines = [t if len(t) <= longest else f"{t[: longest - 11]}...{t[-8:]}" for t in lines]
    known = set(range(32, 127))
    if not known.issuperset(map(ord, "".join(lines))):
        with suppress(MissingPackageError):  # images can be drawn without matplotlib
            known.update(*(_characters(font.fname) for font in fonts_for(lines)))
    return [
        line if known.issuperset(map(ord, line)) else f"#{index}"
        for index, line in enumerate(lines)
    ]


@cache
def _installed() -> list[Any]:
    """One face of each family: sans-serif before others, and regular before bold."""
    faces = sorted(
        (
            font
            for font in font_manager().fontManager.ttflist
            if not any(word in font.name for word in ("Last Resort", "LastResort", "Color Emoji"))
        ),
        key=lambda font: (
            font.name != "DejaVu Sans",
            "Sans" not in font.name,
            font.name,
            (font.style, font.stretch, font.weight) != ("normal", "normal", 400),
        ),
    )
    families: dict[str, Any] = {}
    for font in faces:
        families.setdefault(font.name, font)
    return list(families.values())


@cache
def _characters(path: str) -> frozenset[int]:
    try:
        return frozenset(font_manager().get_font(path).get_charmap())
    except (OSError, RuntimeError):  # listed in matplotlib's cache, but gone or unreadable
        return frozenset()
