"""Score each person of a study against the controls."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

import pandas as pd

from bids_brainode.arrays import ParallelMap
from bids_brainode.atomic import as_scratch
from bids_brainode.engine.group_workers import Scorers
from bids_brainode.group.borrowing import borrowing_note, nearest_sessions
from bids_brainode.group.building import StudyBuilder
from bids_brainode.group.exclusions import exclusion_methods
from bids_brainode.group.membership import withdrawn_analyses
from bids_brainode.group.selection import (
    check_alike,
)
from bids_brainode.group.study import Study
from bids_brainode.hyperbrain.model import load_model
from bids_brainode.hyperbrain.training import FEWEST_CONTROLS
from bids_brainode.inputs.bids.names import entities_of
from bids_brainode.inputs.participants.table import find_participants_file
from bids_brainode.messages import logger
from bids_brainode.normative.model import open_reference
from bids_brainode.normative.reference import Reference
from bids_brainode.normative.storage import reference_checksum, save_reference
from bids_brainode.normative.study_scores import StudyResult, analyse_study
from bids_brainode.outputs import methods
from bids_brainode.outputs.controls import Controls, Source
from bids_brainode.outputs.derivatives import common_regions, write_hyperedges, write_scores
from bids_brainode.outputs.files import group_file, own_uri, person_map, reference_folder
from bids_brainode.outputs.records import Record, usable_by_person
from bids_brainode.outputs.statmaps import write_z_map
from bids_brainode.outputs.summaries import (
    Summary,
)
from bids_brainode.settings import BUNDLED, Settings
from bids_brainode.timeseries import region_table
from bids_brainode.workflows.references import find_reference
from bids_brainode.workflows.tasks import preprocessing_of

OWN_WEIGHTS_UNUSED = (
    "The HyperBrain weights in --models were not trained to compare with controls, so the bundled ones are used. "
    "Train them again with the default preset to use them here."
)


@dataclass(frozen=True)
class Norm:
    """What the people of a `study` are scored against.

    That is a saved `reference`, or the controls of the session that they are `borrowed_from`, or else the study's own.
    `reference_source` has the saved reference's address and checksum.
    """

    study: Study
    reference: Reference | None = None
    reference_source: Mapping[str, str] = field(default_factory=dict)
    borrowed_from: Study | None = None

    @property
    def obstacle(self) -> str | None:
        """Why nobody can be scored, if so."""
        study = self.study
        if not study.scored:
            reasons = Counter(study.reasons.values()).most_common(3)
            return "; ".join(f"{reason} ({count} of {len(study.values)} people)" for reason, count in reasons)
        controls = len((self.borrowed_from or study).control_families)
        if controls < FEWEST_CONTROLS and not self.reference:
            who = "unrelated controls" if study.families else "controls"
            return f"that takes {FEWEST_CONTROLS} {who}, and there are {controls}"
        return None

    @property
    def runs(self) -> list[Record]:
        """The study's usable runs, and those of the session that it borrows from."""
        return self.study.all_runs + (self.borrowed_from.all_runs if self.borrowed_from else [])


def choose_norms(builder: StudyBuilder, analyses: Mapping[str, list[Record]]) -> list[Norm]:
    """Build the study of each of the `analyses`, and settle what it is scored against. Nothing is fitted yet."""
    if builder.settings.reference:
        return [_with_reference(builder, builder.settings.reference, name, runs) for name, runs in analyses.items()]
    studies = [builder.study(name, runs) for name, runs in analyses.items()]
    sessions = _OtherSessions(builder)
    norms = []
    for study in studies:
        if study.control_label and len(study.control_families) < FEWEST_CONTROLS:
            norms.append(_with_borrowed_controls(builder, study, analyses[study.name], sessions))
        else:
            norms.append(Norm(study))
    return norms


def detector_weights(settings: Settings) -> Path:
    """Choose HyperBrain's weights: the user's if they were trained to compare with controls, or else the bundled."""
    path = settings.weights("hyperbrain")
    return path if load_model(path).config.knows_controls else BUNDLED / path.name


def score(settings: Settings, norm: Norm, stage: Path, summary: Summary, weights: Path, scorers: Scorers) -> Summary:
    """Score a study's people, write their tables under `stage`, and add the notes and methods to `summary`."""
    study = norm.study
    logger.info("%s: scoring %d of %d people.", study.name, len(study.scored), len(study.values))
    covariates = ", ".join(study.covariates) or "none"
    logger.info("Covariates: %s. Participants table: %s.", covariates, find_participants_file(settings))
    if not study.scored:
        return summary
    result = _fit(settings, norm, weights, scorers)
    _write_scores(stage, norm, result)
    _write_maps(stage, study, result, scorers.parallel_map)
    text = methods.group_analysis(
        _against(norm) if result.participants["z"].notna().any() else None,
        study.covariates,
        result.unadjusted,
        own_weights=weights.parent != BUNDLED,
        p_values=bool(result.participants["p"].notna().any()),
        contrasts=not result.contrasts.empty,
        families=bool(study.families) and not norm.reference,
        saved_reference=bool(norm.reference),
    )
    text += exclusion_methods(settings, study.records)
    return replace(summary, notes=summary.notes + list(result.notes), methods=text)


def _with_reference(builder: StudyBuilder, references: Path, name: str, stored: list[Record]) -> Norm:
    if not usable_by_person(builder.current(stored)):
        return Norm(builder.study(name, stored))
    folder = find_reference(references, name)
    reference = open_reference(folder)[0].reference
    study = builder.study(name, stored, reference.covariates if reference else None)
    return Norm(study, reference, {(folder / "reference.json").as_uri(): reference_checksum(folder)})


def listed_analyses(builder: StudyBuilder) -> dict[str, list[Record]]:
    """Split the selected people's runs into analyses, whether or not their session or task is selected."""
    labels = builder.settings.participant_label
    analyses = builder.timeline.analyses([run for run in builder.records if not labels or run.label in labels])
    withdrawn = withdrawn_analyses(builder.settings, analyses)
    return {name: runs for name, runs in analyses.items() if name not in withdrawn}


class _OtherSessions:
    """The studies whose controls might be borrowed, selected or not. Each is built once, when it is first needed."""

    def __init__(self, builder: StudyBuilder) -> None:
        self._builder = builder
        self._built: dict[str, Study] = {}

    @cached_property
    def _records(self) -> dict[str, list[Record]]:
        return listed_analyses(self._builder)

    @cached_property
    def _large_enough(self) -> set[str]:
        return {name for name, runs in self._records.items() if len(runs) >= FEWEST_CONTROLS}

    def nearest_to(self, analysis: str) -> Iterator[Study]:
        """Yield the other sessions that may have enough controls, the nearest in time first."""
        # Where sessions are named by date there are very many, and none is worth putting in order.
        if not self._large_enough:
            return
        for name in nearest_sessions(analysis, self._records, self._builder.timeline):
            if name in self._large_enough:
                if name not in self._built:
                    self._built[name] = self._builder.study(name, self._records[name])
                yield self._built[name]


def _with_borrowed_controls(builder: StudyBuilder, study: Study, stored: list[Record], others: _OtherSessions) -> Norm:
    """Give a session with too few controls those of the nearest one that has enough, if there is one."""
    for other in others.nearest_to(study.name):
        families = other.control_families
        # Someone who is among them leaves one fewer.
        overlaps = any(study.family_of(label) in families for label in study.runs)
        needed = FEWEST_CONTROLS + 1 if overlaps else FEWEST_CONTROLS
        if len(families) >= needed:
            check_alike(builder.settings, [*other.all_runs, *study.all_runs])
            borrower = builder.study(study.name, stored, borrows=True)
            shared = [covariate for covariate in borrower.covariates if covariate in other.covariates]
            return Norm(replace(borrower, covariates=shared), borrowed_from=replace(other, covariates=shared))
    return Norm(study)


def _against(norm: Norm) -> str:
    if norm.reference:
        return "a saved reference"
    if norm.borrowed_from:
        return "the controls of the nearest session that had enough"
    return "the controls" if norm.study.control_label else "everyone else"


def _fit(settings: Settings, norm: Norm, weights: Path, scorers: Scorers) -> StudyResult:
    study = norm.study
    other = norm.borrowed_from
    if other:
        # This refuses two sessions whose regions differ.
        common_regions(study.output, [other.all_runs[0], study.all_runs[0]])
    return analyse_study(
        [study.person(label) for label in study.scored],
        control_label=study.control_label,
        atlas=region_table(study.regions),
        network=load_model(weights),
        preprocessing=preprocessing_of(study.all_runs, norm.reference.preprocessing if norm.reference else None),
        seed=settings.random_seed,
        reference=norm.reference,
        borrowed=[other.person(label) for label in other.controls] if other else (),
        remark=borrowing_note(other.name) if other else "",
        parallel_map=scorers.parallel_map,
        device=scorers.device,
    )


def _controls(norm: Norm, result: StudyResult) -> Controls:
    """Describe who the study's people were set against."""
    if norm.reference:
        return Controls.of_reference(norm.reference)
    lending = norm.borrowed_from or norm.study
    return Controls(
        Source.BORROWED if norm.borrowed_from else Source.STUDY,
        people=len(lending.controls),
        families=len(lending.control_families),
        label=lending.control_label,
        everyone=lending.control_label is None,
        session=entities_of(lending.name).get("ses"),
        covariates=[name for name in norm.study.covariates if name not in result.unadjusted],
    )


def _controls_met(norm: Norm) -> list[int]:
    """Count the controls of each scored person. They are never set against their own family."""
    study = norm.study
    if norm.reference:
        return [norm.reference.controls] * len(study.scored)
    lending = norm.borrowed_from or study
    sizes = Counter(lending.family_of(label) for label in lending.controls)
    return [sizes.total() - sizes[study.family_of(label)] for label in study.scored]


def _write_maps(stage: Path, study: Study, result: StudyResult, parallel_map: ParallelMap) -> None:
    maps = []
    for person, z in result.regions.groupby("participant_id")["z"]:
        sources = [own_uri(run.file("reconstructed")) for run in study.runs[person.removeprefix("sub-")]]
        maps.append((stage / person_map(study.name, person), z, sources))
    list(parallel_map(partial(_write_map, study.output, study.all_runs[0].atlas, study.regions), maps))


def _write_map(output: Path, atlas: str, regions: pd.DataFrame, person: tuple[Path, pd.Series, list[str]]) -> None:
    path, z, sources = person
    with as_scratch():
        write_z_map(path, output, atlas, regions, z, sources)


def _write_scores(stage: Path, norm: Norm, result: StudyResult) -> None:
    study = norm.study
    runs = {person: study.runs[person.removeprefix("sub-")] for person in result.participants["participant_id"]}
    sources = [own_uri(run.file("reconstructed")) for visit in runs.values() for run in visit]
    people = result.participants.astype({"control": int, "extrapolated": int}).assign(controls=_controls_met(norm))
    controls = _controls(norm, result).as_sidecar()
    write_scores(stage / group_file(study.name, "participants"), "participants", people, sources, **controls)
    tables = {
        "regions": result.regions,
        "networks": result.networks,
        "connections": result.connections,
        "covariates": result.covariates,
        "contrasts": result.contrasts,
        "explained": result.explained,
    }
    for kind, table in tables.items():
        write_scores(stage / group_file(study.name, kind), kind, table, sources)
    places = zip(result.hyperedges["participant_id"], result.hyperedges["run"], strict=True)
    hyperedges = result.hyperedges.assign(run=[runs[person][number].name for person, number in places])
    write_hyperedges(stage / group_file(study.name, "hyperedges"), hyperedges, list(study.regions["region"]), sources)
    if result.reference and result.reference.can_be_shared:
        save_reference(result.reference, stage / reference_folder(study.name))
