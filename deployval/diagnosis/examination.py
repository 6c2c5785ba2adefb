"""A whole diagnosis: load, probe, store."""

from __future__ import annotations

import shlex
import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from msgspec import structs

from deployval.core.errors import DatasetError, DeployvalError, OptionError, RecipeError, RunError
from deployval.core.opencv import single_threaded
from deployval.core.options import Options
from deployval.diagnosis.case import Case
from deployval.diagnosis.findings import DIAGNOSIS_FILE, Diagnosis, Finding, write_diagnosis
from deployval.diagnosis.judges import LabelJudge, ReferenceJudge
from deployval.diagnosis.probe import Probe, Stage, all_probes
from deployval.diagnosis.sample import Sample, draw_sample
from deployval.diagnosis.search import RECIPE_FIX, search
from deployval.diagnosis.subject import Subject
from deployval.diagnosis.trials import Trials
from deployval.pipeline.classes import Side
from deployval.pipeline.loading import LoadedModel, load_model, source_text
from deployval.pipeline.plan import Plan, make_plan, open_data
from deployval.pipeline.progress import Advance, Progress, no_progress
from deployval.recipes.feed import fixed_size
from deployval.recipes.head import BoxHead, Outputs
from deployval.recipes.heads.class_scores import Classifier
from deployval.recipes.recipe import Recipe
from deployval.recipes.serialization import recipe_to_yaml
from deployval.runs.chunks import atomic_file
from deployval.runs.folders import choose_folder, locked, make_room, refuse_if_taken

RECIPE_FILE = "corrected_recipe.yaml"
_FILES = (DIAGNOSIS_FILE, RECIPE_FILE)
_FEW_IMAGES = 60

Source = tuple[Any, Options]


class _Counter:
    """Counts the engines' calls, and shows them on the bar that is open."""

    def __init__(self) -> None:
        self.count = 0
        self.advance: Advance = lambda count: None
        self._lock = threading.Lock()

    def __call__(self) -> None:
        with self._lock:
            self.count += 1
            self.advance(1)


def run_diagnosis(
    model: Source,
    reference: Source | None = None,
    include: Sequence[str] = (),
    progress: Progress = no_progress,
) -> Diagnosis:
    options, counter = model[1], _Counter()
    with ExitStack() as stack:
        stack.enter_context(single_threaded())
        ours, theirs = _load(stack, model, reference)
        plan = _plan(ours, options, has_reference=theirs is not None)
        case = _open_case(ours, theirs, plan, draw_sample(plan, include), counter)
        folder = choose_folder(options, "diagnose", Path(ours.name).stem)
        stack.enter_context(locked(folder))
        _require_room(folder, options, [ours, *filter(None, [theirs])])
        findings = _run_probes(case, counter, progress)
        _check_classes(case, findings)
        make_room(folder, _FILES, options.exist_ok)
        recipe = _write_recipe(case.recipe, folder) if case.changes else None
        diagnosis = Diagnosis(
            findings=tuple(_with_recipe(finding, recipe) for finding in findings),
            model=ours.name,
            model_sha256=ours.digest,
            reference=theirs.name if theirs else None,
            data=str(plan.dataset.source),
            images=len(case.sample.usual),
            key=case.judge.key,
            value=case.judge.score(ours.recipe, case.sample.usual).value,
            recipe=recipe,
            notes=(*ours.match.assumptions, *_sample_notes(case.sample, options), *case.notes),
            inferences=counter.count,
            folder=str(folder),
        )
        write_diagnosis(diagnosis, folder)
    return diagnosis


def _require_room(folder: Path, options: Options, models: Sequence[LoadedModel]) -> None:
    taken = {path.resolve() for path in refuse_if_taken(folder, _FILES, options.exist_ok)}
    for recipe in filter(None, (source_text(model.options.recipe) for model in models)):
        if Path(recipe).expanduser().resolve() in taken:
            raise RunError(
                f"{folder} holds the recipe {recipe}, which would be lost. Choose another save_dir."
            )


def _run_probes(case: Case, counter: _Counter, progress: Progress) -> list[Finding]:
    suggesting = all_probes()

    def search_all(case: Case) -> list[Finding]:
        return search(case, case.judge, lambda c: (x for p in suggesting for x in p.suggest(c)))

    searching = Probe("recipe changes", Stage.SEARCH, search_all)
    examining = [probe for probe in suggesting if probe.stage != Stage.SEARCH]
    findings: list[Finding] = []
    for probe in sorted([*examining, searching], key=lambda probe: probe.stage):
        needless = findings and probe.stage == Stage.LAST_RESORT
        if probe.stage == Stage.RISKS or not (case.unreadable or needless):
            with progress(f"Checking {probe.title}", None) as counter.advance:
                findings += probe.examine(case)
            case.causes = {finding.cause for finding in findings}
    counter.advance = lambda count: None
    return sorted(findings, key=lambda finding: finding.cause != case.likeliest)


def _load(
    stack: ExitStack, model: Source, reference: Source | None
) -> tuple[LoadedModel, LoadedModel | None]:
    """Either model lends its recipe to the other, if that one is not recognized."""
    theirs = None
    if reference is not None:
        with suppress(RecipeError):
            theirs = stack.enter_context(load_model(*reference))
    ours = stack.enter_context(load_model(*model, theirs.recipe if theirs else None))
    if ours.recipe.task == "ocr":
        raise OptionError("diagnose probes one model, and OCR takes two. Use compare on the pair.")
    if reference is None:
        return ours, None
    theirs = theirs or stack.enter_context(load_model(*reference, ours.recipe))
    if theirs.recipe.task != ours.recipe.task:
        raise RecipeError(
            f"{ours.name} is for the task {ours.recipe.task}, but its reference {theirs.name} is "
            f"for {theirs.recipe.task}. Pass the model that it was exported from."
        )
    size = fixed_size(ours.engine.info.inputs, ours.recipe.pixels.layout)
    free = not fixed_size(theirs.engine.info.inputs, theirs.recipe.pixels.layout)
    if size and free and not theirs.options.imgsz and not theirs.recipe.resize.varies:
        sized = structs.replace(
            theirs.recipe, resize=structs.replace(theirs.recipe.resize, size=size)
        )
        theirs = replace(theirs, match=replace(theirs.match, recipe=sized))
    return ours, theirs


def _plan(model: LoadedModel, options: Options, has_reference: bool) -> Plan:
    """For the dataset's own classes, since the model's may be the very fault."""
    dataset = open_data(model.recipe.task, options, allow_unlabeled=True)
    if dataset.labels is None and not has_reference:
        raise DatasetError(
            f"{dataset.source} has no labels, so nothing says what the model should find. "
            "Pass a labeled dataset, or the model that it was exported from as reference."
        )
    side = Side(model.name, dataset.names or model.recipe.names or ())
    plain = structs.replace(options, class_map=None)
    return make_plan(model.recipe.task, dataset, side, plain)


def _open_case(
    ours: LoadedModel, theirs: LoadedModel | None, plan: Plan, sample: Sample, counter: _Counter
) -> Case:
    labels = plan.dataset.labels
    classes = Side(str(plan.dataset.source), plan.dataset.names) if plan.classes else None

    def subject(model: LoadedModel) -> Subject:
        trials = Trials(model, sample, replace(plan.limits, groups=None), counter)
        example = _first_outputs(trials, sample.search[0])
        labeled = labels.labeled_classes() if labels and classes else frozenset()
        made = Subject(trials, model.recipe, classes, labeled, example)
        if classes and (model.options.single_cls or model.options.class_map):
            trials.limits = replace(trials.limits, groups=made.nms_groups())
        return made

    reference = subject(theirs) if theirs else None
    if reference and isinstance(reference.recipe.head, (BoxHead, Classifier)):
        reference.trials.stored_feed = None  # it is read in one way, and those predictions are kept
    if reference and labels is None:
        count = reference.class_count(reference.recipe) or 0
        if names := reference.recipe.names or tuple(map(str, range(count))):
            classes = Side(reference.name, names)
    model = subject(ours)
    agreement = ReferenceJudge(plan.task, sample, model, reference) if reference else None
    judge = agreement if agreement and labels is None else LabelJudge(plan.task, sample, model)
    return Case(sample, model, judge, agreement)


def _first_outputs(trials: Trials, index: int) -> Outputs:
    """A graph that was traced at a larger batch may refuse one image; it is then given copies."""
    try:
        return trials.raw(trials.model.recipe, index)[0]
    except DeployvalError:
        for copies in filter(None, (trials.model.options.batch, 2, 4, 8)):
            trials.copies = copies
            with suppress(DeployvalError):
                return trials.raw(trials.model.recipe, index)[0]
        raise


def _check_classes(case: Case, findings: Sequence[Finding]) -> None:
    """Classes that `val` cannot pair are an error here too, unless a probe has more to say."""
    if case.subject.classes is None or any(f.cause == "class_map" for f in findings):
        return
    try:
        case.subject.table_of_val(case.recipe)
    except RecipeError as error:
        if all(finding.cause == "unexplained" for finding in findings):
            raise
        case.notes.append(str(error))


def _sample_notes(sample: Sample, options: Options) -> list[str]:
    notes = [f"{sample.skipped} bad file(s) were left out."] if sample.skipped else []
    if options.augment:
        notes.append("augment is left out: a fault of an export shows without it.")
    if len(sample.refs) < _FEW_IMAGES:
        notes.append(
            f"{len(sample.refs)} images show only gross faults. "
            "One that costs a tenth of the accuracy takes 100 or more."
        )
    return notes


def _write_recipe(recipe: Recipe, folder: Path) -> str:
    named = structs.replace(recipe, name=f"{recipe.name.removesuffix('-corrected')}-corrected")
    with atomic_file(folder / RECIPE_FILE) as file:
        file.write(recipe_to_yaml(named).encode())
    return str(folder / RECIPE_FILE)


def _with_recipe(finding: Finding, recipe: str | None) -> Finding:
    spelled = RECIPE_FIX.format(recipe=shlex.quote(recipe or ""))
    return structs.replace(finding, fix=finding.fix.replace(RECIPE_FIX, spelled))
