"""When two spellings name the same class."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Sequence

from deployval.core.coco_names import VOC_SPELLINGS

# Between digits a separator has a meaning: 1.5 is not 15.
_SEPARATORS = re.compile(r"(?<=\d)([\s_.-]+)(?=\d)|[\s_.-]+")


def tidy_name(name: str) -> str:
    """With single plain spaces, and none around it."""
    return " ".join(name.split())


def name_key(name: str) -> str:
    """Equal for names that differ in letter case, separators, Unicode form or VOC's spelling."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    key = _SEPARATORS.sub(lambda match: "." if match[1] else "", folded)
    return VOC_SPELLINGS.get(key, key)


def pair_names(names: Sequence[str], others: Sequence[str]) -> list[int]:
    """Each name's place among `others`, or -1.

    A place that has a namesake to the letter goes to no other spelling, since "a" and "A" may be
    two classes. A name that both sides repeat, as ImageNet does "crane", is paired in order.
    """
    if list(names) == list(others):
        return list(range(len(names)))
    table = [-1] * len(names)
    _pair_the_rest(table, names, others, str)
    if -1 in table:
        _pair_the_rest(table, names, others, name_key)
    return table


def _pair_the_rest(
    table: list[int], names: Sequence[str], others: Sequence[str], key: Callable[[str], str]
) -> None:
    taken = set(table)
    free: dict[str, list[int]] = {}
    for place in reversed(range(len(others))):
        if place not in taken and (spelling := key(others[place])):
            free.setdefault(spelling, []).append(place)
    for index, name in enumerate(names):
        if table[index] < 0 and (places := free.get(key(name))):
            table[index] = places.pop() if len(places) > 1 else places[0]
