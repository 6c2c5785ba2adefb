"""Give the models of a comparison the same data, settings and pixels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from msgspec import structs

from deployval.core.arrays import Size
from deployval.core.errors import DeployvalError, OptionError, RecipeError, RunError
from deployval.core.option_parsing import checked_values, parse_options
from deployval.core.options import DATA_OPTIONS, LIMIT_OPTIONS, TASK_OPTIONS, Options
from deployval.model import Model, as_model
from deployval.parity.difference import require_alike
from deployval.pipeline.loading import LoadedModel, load_model, model_name
from deployval.pipeline.plan import open_data, plan_validation, select_images
from deployval.pipeline.progress import Progress
from deployval.pipeline.recording import dataset_fingerprint
from deployval.pipeline.validation import planned_record, validate
from deployval.recipes.feed import fixed_size
from deployval.recipes.recipe import Recipe
from deployval.recipes.recognition import resolve_recipe
from deployval.recipes.serialization import recipe_from_data
from deployval.runs.run import Run
from deployval_engines.errors import EngineError

# These must be equal for all, so a reference passes them on.
_SETTINGS = (*DATA_OPTIONS, *LIMIT_OPTIONS, *TASK_OPTIONS, "augment", "crop_pct")
# These are what is being tried out, so the reference does not get them.
_FOR_CANDIDATES = (
    *("engine", "half", "amp_dtype", "fast_math", "provider", "provider_options", "cuda_graph"),
    *("plugins", "recipe"),
)
_PATHS = ("images", "keypoints_json", "recognizer")


@dataclass(frozen=True)
class Entrant:
    model: Model
    options: Options
    fallback: Recipe | None = None
    # As found by opening the model:
    recipe: Recipe | None = None
    is_fixed: bool = False

    @property
    def name(self) -> str:
        return model_name(self.model.source)

    def given(self, **options: Any) -> Entrant:
        return replace(self, options=structs.replace(self.options, **options))

    def run(self, folder: Path, progress: Progress) -> Run:
        place = self.given(save_dir=str(folder), project=None, name=None, exist_ok=True)
        self.model.last_run = validate(
            self.model.source, place.options, progress, fallback=self.fallback, allow_unlabeled=True
        )
        return self.model.last_run


def prepare(
    sources: Sequence[Any], has_reference: bool, given: Mapping[str, Any]
) -> tuple[list[Run | Entrant], list[str]]:
    """Each model as an entrant, and notes on what was decided. A reference comes first."""
    stored = next((source for source in sources if isinstance(source, Run)), None)
    shared = _stored_settings(stored, given) if stored else {}
    if isinstance(sources[0], Model):
        shared |= {name: v for name, v in sources[0].options.items() if name in _SETTINGS}
    shared |= given
    notes: list[str] = []
    entries: list[Run | Entrant] = []
    for source in sources:
        if isinstance(source, Run):
            entries.append(source)
        elif entries:
            entries.append(_candidate(_entrant(source, shared), entries[0], stored))
        elif has_reference and not all(isinstance(other, Run) for other in sources[1:]):
            entries.append(_reference(source, shared, stored, notes))
        elif stored:
            entries.append(_opened(_entrant(source, shared), stored))
        else:
            return [_entrant(source, shared)], notes
    return _at_one_size(entries, notes), notes


def require_made_on(run: Run, data: str) -> None:
    """A stored run must not be judged in the name of another dataset."""
    record = run.record
    options = parse_options(_stored_settings(run, {"data": data}) | {"data": data})
    needs = dict(needs_images=bool(record.timings), allow_unlabeled=not record.dataset.labeled)
    dataset = open_data(record.scoring.task, options, **needs)
    if (
        dataset_fingerprint(dataset, select_images(dataset, options)[0])
        != record.fingerprints.dataset
    ):
        raise RunError(
            f"The run {run.folder} was made on {record.dataset.source}, and {data} has other "
            "images, labels or classes. Pass the model to validate it there, or leave data out."
        )


def _entrant(source: Any, shared: Mapping[str, Any]) -> Entrant:
    """A Model's own options say what it is, so they win over the call's, save for the settings."""
    model = as_model(source)
    settings = {name: value for name, value in shared.items() if name in _SETTINGS}
    return Entrant(model, parse_options({**shared, **model.options, **settings}))


def _reference(
    source: Any, shared: Mapping[str, Any], stored: Run | None, notes: list[str]
) -> Entrant:
    entrant = _entrant(source, {k: v for k, v in shared.items() if k not in _FOR_CANDIDATES})
    if "recipe" in shared:
        entrant = _lent(entrant, resolve_recipe(shared["recipe"]))
    try:
        entrant = _opened(entrant, stored)
    except EngineError as error:
        if shared.get("device", "cpu") == "cpu" or "device" in entrant.model.options:
            raise
        entrant = _opened(entrant.given(device=None), stored)
        notes.append(f"The reference did not run on {shared['device']}: {error}")
    if entrant.fallback and _is_borrowed(entrant.recipe, entrant.fallback):
        return entrant.given(recipe=shared["recipe"])
    if entrant.fallback:
        notes.append("The reference keeps its own recipe; the given one is for the candidates.")
    return entrant


def _candidate(entrant: Entrant, reference: Run | Entrant, stored: Run | None) -> Entrant:
    theirs = _recipe_of(reference)
    try:
        entrant = _opened(_lent(entrant, theirs), stored)
    except RecipeError:
        # A model of another family does not fit the reference's recipe, but may be recognized.
        with suppress(DeployvalError):
            return _opened(entrant, stored)
        raise
    if theirs and entrant.recipe and theirs.task != entrant.recipe.task:
        raise RecipeError(
            f"{entrant.name} does the task {entrant.recipe.task}, and the reference {theirs.task}."
        )
    # A recipe that was asked for in a stored run is one of its settings.
    asked = isinstance(reference, Run) and "recipe" in reference.record.options
    same_head = theirs and entrant.recipe and theirs.head == entrant.recipe.head
    if asked and same_head and entrant.options.recipe is None:
        return _opened(entrant.given(recipe=theirs), stored)
    return entrant


def _opened(entrant: Entrant, stored: Run | None) -> Entrant:
    """Learn its recipe, and whether it can be compared with a stored run, before any long work."""
    with load_model(entrant.model.source, entrant.options, entrant.fallback) as model:
        if _is_borrowed(model.recipe, entrant.fallback):
            _require_fit(model)
        if stored and stored.record.scoring.task == model.recipe.task:
            plan = plan_validation(model, entrant.options, allow_unlabeled=True)
            require_alike(stored, planned_record(model, plan), images=False)
        fixed = fixed_size(model.engine.info.inputs, model.recipe.pixels.layout)
        return replace(entrant, recipe=model.recipe, is_fixed=bool(fixed or entrant.options.imgsz))


def _lent(entrant: Entrant, recipe: Recipe | None) -> Entrant:
    """With a head of its own, by which a borrower is known: named recipes share theirs."""
    return replace(entrant, fallback=recipe and structs.replace(recipe, head=copy(recipe.head)))


def _is_borrowed(recipe: Recipe | None, fallback: Recipe | None) -> bool:
    return recipe is not None and fallback is not None and recipe.head is fallback.head


def _require_fit(model: LoadedModel) -> None:
    count, names = model.class_count, model.recipe.names
    if count and names and abs(count - len(names)) > 1:
        raise RecipeError(
            f"{model.name} has no metadata, and read by the recipe {model.recipe.name!r} it would "
            f"score {count} classes in place of {len(names)}. Pass its own recipe."
        )


def _at_one_size(entries: list[Run | Entrant], notes: list[str]) -> list[Run | Entrant]:
    """A model that takes any size follows the first that does not, or else the reference."""
    leaders = sorted(entries, key=lambda entry: isinstance(entry, Entrant) and not entry.is_fixed)
    settled: list[Run | Entrant] = []
    for entry in entries:
        if isinstance(entry, Entrant) and entry.recipe and not entry.is_fixed:
            # A candidate follows only the reference, which is settled first.
            sizes = (_size_for(entry.recipe, _recipe_of(other)) for other in settled[:1] or leaders)
            size = next(filter(None, sizes), None)
            if size and size != entry.recipe.resize.size:
                notes.append("{} ran at {}x{}, to see the same pixels.".format(entry.name, *size))
                resize = structs.replace(entry.recipe.resize, size=size)
                recipe = structs.replace(entry.recipe, resize=resize)
                entry = replace(entry.given(imgsz=size), recipe=recipe)
        settled.append(entry)
    return settled


def _size_for(recipe: Recipe, leader: Recipe | None) -> Size | None:
    """Under another resize rule, an equal size would not give equal pixels."""
    return leader.resize.size if leader and type(leader.resize) is type(recipe.resize) else None


def _recipe_of(entry: Run | Entrant) -> Recipe | None:
    if isinstance(entry, Entrant):
        return entry.recipe
    data = entry.record.model.recipe
    return recipe_from_data(data, f"The recipe in {entry.folder}") if data else None


def _stored_settings(run: Run, given: Mapping[str, Any]) -> dict[str, Any]:
    """Its paths serve only where they exist: the run may come from another machine."""
    record = run.record
    names = {*_SETTINGS, *_PATHS, "class_map"} - ({"images"} if "data" in given else set())
    settings = {
        name: value
        for name, value in record.options.items()
        if name in names and (name not in _PATHS or Path(str(value)).exists())
    }
    settings |= {name: getattr(record.scoring, name) for name in LIMIT_OPTIONS}
    places = (record.dataset.source, record.options.get("data"))
    settings["data"] = next((place for place in places if place and Path(place).exists()), None)
    if settings["data"] is None and "data" not in given:
        raise OptionError(
            f"The dataset of {run.folder} was at {record.dataset.source}, which is not on this "
            "machine. Pass its place here as data."
        )
    return checked_values(settings)
