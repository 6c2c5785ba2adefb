"""Good boxes under wrong names: ids that are shifted, permuted or sparse."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

import numpy as np
from msgspec.structs import replace

from deployval.core.coco_names import COCO_91
from deployval.core.errors import DeployvalError, RecipeError, abridged
from deployval.core.predictions import ClassScores, Instances
from deployval.diagnosis.case import Case, Change
from deployval.diagnosis.pairs import best_partners
from deployval.diagnosis.probe import Probe
from deployval.diagnosis.readings import is_transposed
from deployval.recipes.recipe import Recipe

CAUSE = "class_map"
Names = tuple[str, ...]
Votes = Counter[tuple[int, str]]  # how often a model's id lay on an object of a name


def suggest(case: Case) -> Iterator[Change]:
    classes, recipe = case.subject.classes, case.without(CAUSE)
    if classes is None or case.subject.trials.model.options.single_cls:
        return
    votes: Votes = Counter()
    with suppress(DeployvalError):
        if not is_transposed(case, recipe):
            votes = _votes(case, recipe, classes.names)
    if not votes:
        return
    count = case.subject.class_count(recipe)
    names = _current_names(case, recipe, classes.names, count)
    patterns = sorted(_patterns(names, count, votes), key=lambda p: -_support(p[1], votes))
    free = _assigned(names, votes)
    # A pattern also names the classes that the sample lacks, so it needs less support.
    if patterns and _support(patterns[0][1], votes) >= 0.8 * _support(free, votes):
        words, renamed = patterns[0]
        caveat = ""
    else:
        words, renamed = "the ids paired as the overlaps suggest", free
        seen = len({name for _, name in votes})
        caveat = (
            f" The sample shows only {seen} of {len(classes.names)} classes, so check the others."
            if seen < len(classes.names)
            else ""
        )
    if _support(renamed, votes) > _support(names, votes):
        yield _change(case, words, names, renamed, caveat)


def _votes(case: Case, recipe: Recipe, scored: Sequence[str]) -> Votes:
    votes: Votes = Counter()
    images = case.sample.search
    for index, found in zip(images, case.subject.predictions(recipe, images), strict=True):
        if isinstance(found, Instances):
            expected = case.expected(index)
            objects, rows = best_partners(found, expected, same_class=False)
            strong = rows < 3 * len(expected) + 3  # some weak box lies on almost everything
            pairs = zip(found.classes[rows[strong]], expected.classes[objects[strong]], strict=True)
            votes.update((int(ours), scored[theirs]) for ours, theirs in pairs)
        elif isinstance(found, ClassScores):
            expected = case.expected(index)
            label = expected.label if case.labeled else expected.classes[expected.scores.argmax()]
            if label >= 0:
                votes[int(found.scores.argmax()), scored[label]] += 1
    return Counter({pair: n for pair, n in votes.items() if pair[0] < 100_000})


def _current_names(case: Case, recipe: Recipe, scored: Sequence[str], count: int | None) -> Names:
    """What each id stands for now, in the dataset's words where it has any."""
    table, own = case.subject.table(recipe), recipe.names or ()
    width = max(len(own), int(np.flatnonzero(table >= 0).max(initial=-1)) + 1)
    padded = (*own, *[""] * width)
    names = tuple(scored[table[i]] if table[i] >= 0 else padded[i] for i in range(width))
    return names + ("",) * ((count or 0) - width)


def _patterns(names: Names, count: int | None, votes: Votes) -> Iterator[tuple[str, Names]]:
    used = tuple(filter(None, names))
    places = {name: place for place, name in enumerate(names)}
    shifts: Counter[int] = Counter()
    for (ours, name), times in votes.items():
        shifts[ours - places.get(name, ours)] += times
    guesses = {
        "the names in alphabetical order": tuple(sorted(used)),
        "the ids reversed": used[::-1],
    }
    if len(used) < len(names):
        guesses["ids without gaps"] = used
    if len(used) == sum(map(bool, COCO_91)):
        dense = iter(used)
        guesses["COCO's sparse ids, 1 to 90"] = tuple(name and next(dense) for name in COCO_91)
    for shift in (shift for shift, _ in shifts.most_common(3) if shift):
        if count is None and shift > 0:
            guesses[f"the ids counted from {shift}"] = ("",) * shift + names
        cut = -shift % len(names)
        guesses[f"the ids shifted by {shift:+d}"] = names[cut:] + names[:cut]
    for words, guess in guesses.items():
        if count is None or len(guess) <= count:
            yield words, guess + ("",) * ((count or 0) - len(guess))


def _assigned(names: Names, votes: Votes) -> Names:
    """Pairs by falling votes. What no vote moves stays, and what is displaced fills the gaps."""
    width = max(len(names), max(ours for ours, _ in votes) + 1)
    names += ("",) * (width - len(names))
    mostly_right = _support(names, votes) > votes.total() / 2
    taken: dict[int, str] = {}
    for (ours, name), times in votes.most_common():
        # A sound model confuses a truck with a car now and then.
        doubtful = mostly_right and (times < 2 or times <= 2 * votes[ours, names[ours]])
        if (
            ours not in taken
            and name not in taken.values()
            and (name == names[ours] or not doubtful)
        ):
            taken[ours] = name
    moved, kept = set(taken.values()), set(names)
    for place, name in enumerate(names):
        if name and name not in moved:
            taken.setdefault(place, name)
    left = iter(sorted(kept - set(taken.values()) - {""}, key=names.index))
    gaps = sorted(set(range(width)) - taken.keys(), key=lambda place: not names[place])
    taken |= {place: next(left, "") for place in gaps}
    return tuple(taken[place] for place in range(width))


def _support(names: Names, votes: Votes) -> int:
    return sum(n for (ours, name), n in votes.items() if names[ours : ours + 1] == (name,))


def _change(case: Case, words: str, names: Names, renamed: Names, caveat: str) -> Change:
    moved = {i: name for i, name in enumerate(renamed) if name and names[i : i + 1] != (name,)}
    rename = partial(_renamed, names=renamed)
    advice = f"Name the ids so: {abridged((f'{i} is {name}' for i, name in moved.items()), 8)}."
    if not _names_suffice(case, rename(case.recipe)):
        scored = {name: i for i, name in enumerate(case.subject.classes.names)}  # type: ignore[union-attr]
        entries = ", ".join(f"{i}: {scored.get(name, 'null')}" for i, name in enumerate(renamed))
        caveat += f" Names alone do not pair them here, so pass --class-map {shlex.quote(entries)}."
    # Where color tells classes apart, swapped channels look like swapped ids.
    details = {"class_map": moved}
    return Change(CAUSE, words, rename, mimics=True, details=details, advice=advice + caveat)


def _names_suffice(case: Case, recipe: Recipe) -> bool:
    try:
        table = case.subject.table_of_val(recipe)
    except RecipeError:
        return False
    ours = case.subject.table(recipe)[: len(table)]
    return bool(((table == ours) | (table < 0)).all())


def _renamed(recipe: Recipe, names: Names) -> Recipe:
    return replace(recipe, names=names)


PROBE = Probe("class ids", suggest=suggest)
