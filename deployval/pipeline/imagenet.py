"""Which of ImageNet-1k's classes a list of names stands for."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from importlib.resources import files

COUNT = 1000
HEAD_WIDTHS = (COUNT, COUNT + 1)  # TensorFlow's models put a background class first


def is_wordnet_id(name: str) -> bool:
    return re.fullmatch(r"[nN]\d{8}", name) is not None


def whole_list(width: int) -> list[int]:
    return list(range(COUNT - width, COUNT))


def is_whole(ids: list[int]) -> bool:
    return len(ids) in HEAD_WIDTHS and ids == whole_list(len(ids))


def ids_of(names: Sequence[str]) -> list[int]:
    """Each name's class id; -1 for a name that is unknown or that several classes share."""
    candidates = [_meanings().get(_key(name), ()) for name in names]
    if len(names) in HEAD_WIDTHS:
        # Lists in circulation spell many names their own way; the order then tells the rest.
        whole = whole_list(len(names))
        pairs = [(index, ids) for index, ids in zip(whole, candidates, strict=True) if ids]
        in_place = sum(index in ids for index, ids in pairs)
        if in_place > max(COUNT / 2, 0.95 * len(pairs)):
            return whole
    return [ids[0] if len(ids) == 1 else -1 for ids in candidates]


@cache
def _meanings() -> dict[str, list[int]]:
    """A WordNet id, all of a class's words, or its first word outranks another's synonym."""
    text = (files(__package__) / "imagenet_1k.txt").read_text(encoding="utf-8")
    lines = (line.split(" ", 1) for line in text.splitlines() if not line.startswith("#"))
    main: dict[str, list[int]] = defaultdict(list)
    synonyms: dict[str, list[int]] = defaultdict(list)
    for index, (wordnet_id, words) in enumerate(lines):
        first, *others = map(_key, words.split(","))
        for key in {wordnet_id, _key(words), first}:
            main[key].append(index)
        for key in set(others):
            synonyms[key].append(index)
    return {**synonyms, **main}


def _key(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())
