"""What `inspect` prints."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from deployval.datasets.dataset import Problem
from deployval.recipes.serialization import recipe_from_data, recipe_to_yaml
from deployval.report.console import say, table


def print_inspection(facts: Mapping[str, Any]) -> None:
    if "recipe" in facts:
        print(_as_recipe_file(facts), end="")
    else:
        _print_dataset(facts)


def _as_recipe_file(facts: Mapping[str, Any]) -> str:
    """The facts are comments, so the whole can be saved, edited and passed back as --recipe."""
    lines = [f"{facts['model']}: {facts['engine']} on {facts['device']}, {facts['precision']}"]
    for side in ("inputs", "outputs"):
        for spec in facts[side]:
            shape = ", ".join(str(length or "?") for length in spec["shape"] or ("...",))
            lines.append(f"{side[:-1]:<6} {spec['name']}: {spec['dtype']} [{shape}]")
    recipe = facts["recipe"]
    lines.append(
        f"This recipe was chosen because {facts['reason']}." if recipe else facts["reason"]
    )
    lines += [f"Note: {note}" for note in facts["notes"]]
    comments = "".join(f"# {line}\n" for line in "\n".join(lines).splitlines())
    return comments + (recipe_to_yaml(recipe_from_data(recipe, "The recipe")) if recipe else "")


def _print_dataset(facts: Mapping[str, Any]) -> None:
    say(f"{facts['source']} ({facts['format']}), images in {facts['image_root']}", style="bold")
    say(
        "{images} images: {labeled} labeled, {empty} empty, {missing_labels} without a label "
        "file; {missing_images} missing. {objects} objects.".format(**facts)
    )
    if facts["classes"]:
        say(table(("Class", "Objects"), facts["classes"].items()))
    say(*(f"Note: {note} ({count})" for note, count in facts["notes"].items()))
    say(f"Problems: {len(facts['problems']) or 'none'}")
    say(*(f"  {Problem(**problem)}" for problem in facts["problems"]))
