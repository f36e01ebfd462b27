"""The group level: score everyone in a study against its controls."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch

from bids_brainode.arrays import ParallelMap
from bids_brainode.errors import InputError
from bids_brainode.hyperbrain.controls import FEWEST_IN_MEAN
from bids_brainode.hyperbrain.model import HyperBrain
from bids_brainode.hyperbrain.recording import Amount, pool_runs
from bids_brainode.hyperbrain.training import FEWEST_CONTROLS
from bids_brainode.learning.devices import CPU
from bids_brainode.messages import progress_of
from bids_brainode.normative.coding import named_amounts
from bids_brainode.normative.contrasts import CONTRAST_COLUMNS, contrast_groups
from bids_brainode.normative.covariates import (
    SITE,
    Person,
    count_families,
    level_of,
    relatives_among,
)
from bids_brainode.normative.examination import Examined, examine
from bids_brainode.normative.explained import EXPLAINED_COLUMNS, explain
from bids_brainode.normative.fitting import Fit, add_sites, fit_reference
from bids_brainode.normative.notes import reference_cautions
from bids_brainode.normative.reference import ControlGroup, Reference, check_compatible
from bids_brainode.normative.scoring import PersonScores, calibrate
from bids_brainode.normative.study_notes import NOT_RECALIBRATED, study_notes
from bids_brainode.normative.tables import CONNECTION_COLUMNS, HYPEREDGE_COLUMNS, NETWORK_COLUMNS, REGION_VALUES
from bids_brainode.stats.families import FAMILY

PERSON_VALUES = ["score", "z", "p", "rank"]
PERSON_TABLES = ("regions", "networks", "hyperedges", "connections")
COVARIATE_COLUMNS = ["participant_id", "covariate", "value", "controls_lowest", "controls_highest"]


@dataclass(frozen=True)
class StudyResult:
    """The group level's tables, whose columns docs/outputs.md lists.

    `reference` is None under 3 controls. So it is for borrowed ones, who may be the very people it would score.
    """

    participants: pd.DataFrame
    regions: pd.DataFrame
    networks: pd.DataFrame
    hyperedges: pd.DataFrame
    connections: pd.DataFrame
    covariates: pd.DataFrame
    contrasts: pd.DataFrame
    explained: pd.DataFrame
    notes: list[str]
    reference: Reference | None
    unadjusted: Sequence[str] = ()


def analyse_study(
    people: Sequence[Person],
    *,
    control_label: str | None,
    atlas: pd.DataFrame,
    network: HyperBrain,
    preprocessing: Mapping[str, Any],
    seed: int,
    reference: Reference | None = None,
    borrowed: Sequence[Person] = (),
    remark: str = "",
    parallel_map: ParallelMap = map,
    device: torch.device = CPU,
) -> StudyResult:
    """Score everyone, each against controls who include neither them nor their relatives.

    Parameters
    ----------
    control_label
        The controls' group. With None, everyone is scored against the rest.
    atlas, preprocessing
        The table of regions, and JSON-able options that later users of the reference must share.
    seed
        Of the contrasts' permutations. No score depends on it.
    reference
        Score against this instead of fitting one. Local controls recalibrate it for sites that it lacks.
    borrowed
        Controls from another session, to use instead of this one's. They may be the same people.
    remark
        A note for everyone.
    parallel_map, device
        What shares the people out among cores, which changes no result, and where the network runs.
    """
    controls = _find_controls(people, control_label, required=reference is None and not borrowed)
    controls = list(borrowed) or controls
    given = reference
    fit = None
    if given is not None:
        check_compatible(given, list(atlas["region"]), preprocessing)
        reference = add_sites(given, controls, parallel_map, device)
    elif _fewest_families(controls, people, are_borrowed=bool(borrowed)) < FEWEST_CONTROLS:
        return _without_scores(people, control_label, atlas)
    else:
        group = ControlGroup("everyone" if control_label is None else "label", control_label)
        fit = fit_reference(
            controls, atlas, network, preprocessing, people, group=group, parallel_map=parallel_map, device=device
        )
        reference = fit.reference

    held_out = {each.person.name: each for each in fit.controls} if fit and not borrowed else {}
    relatives = [[people[place] for place in places] for places in relatives_among(people)]
    needs_fit = bool(borrowed) or any(relatives)
    score = partial(_score, reference, fit if needs_fit else None, device, saved=given is not None)
    scored = parallel_map(
        score, [(held_out.get(each.name, each), kin) for each, kin in zip(people, relatives, strict=True)]
    )
    amounts, scores, cautions = zip(*progress_of(scored, len(people), "Scoring people"), strict=True)
    remarks = [[remark, *each.notes, *more] for each, more in zip(scores, cautions, strict=True)]

    participants = _participants(people, control_label, amounts)
    participants[PERSON_VALUES] = [[getattr(each, name) for name in PERSON_VALUES] for each in scores]
    participants["extrapolated"] = [each.extrapolated for each in scores]
    participants["notes"] = [" ".join(each).strip() or np.nan for each in remarks]
    tables = {name: _stacked(people, scores, name) for name in PERSON_TABLES}
    raw, z = (tables["regions"][name].to_numpy().reshape(len(people), -1) for name in ("score", "z"))
    rows = np.array([reference.coding.place(*each, clip=False).row for each in zip(people, amounts, strict=True)])
    described = participants.assign(acquisition=[person.acquisition for person in people])
    if any(relatives):
        described[FAMILY] = [f"alone {each.name}" if each.family is None else f"of {each.family}" for each in people]
    contrasts, refusals = contrast_groups(described, rows, reference.coding.terms, raw, reference.regions, seed)
    explained = explain(
        rows, reference.coding.terms, pd.get_dummies(participants.group).to_numpy(float), participants, z
    )
    notes = [*filter(None, [remark]), *study_notes(reference, people, participants, given), *refusals]
    if control_label is None and given is None:
        notes.insert(0, "The study has no control group, so everyone is scored against the rest.")
    ranges = _covariates(reference, people, amounts)
    kept = None if fit and borrowed else reference
    if given is not None:
        added = len(reference.members.local) - len(given.members.local)
        if added and 0 < len(controls) - added < FEWEST_IN_MEAN:
            kept = given
            notes.append(NOT_RECALIBRATED)
    return StudyResult(
        participants=participants,
        **tables,
        covariates=ranges,
        contrasts=contrasts,
        explained=explained,
        notes=notes,
        reference=kept,
        unadjusted=reference.coding.unadjusted,
    )


def _fewest_families(controls: Sequence[Person], people: Sequence[Person], *, are_borrowed: bool) -> int:
    """Count the controls' families, less one if the model must be fitted again without one for somebody."""
    names = {control.name for control in controls}
    others = [person for person in people if are_borrowed or person.name not in names]
    families = {control.family for control in controls} - {None}
    loses_one = any(person.name in names or person.family in families for person in others)
    count = count_families(controls)
    return count - 1 if loses_one else count


def _score(
    reference: Reference,
    fit: Fit | None,
    device: torch.device,
    case: tuple[Person | Examined, Sequence[Person]],
    *,
    saved: bool,
) -> tuple[Amount, PersonScores, list[str]]:
    """Score someone, given with their relatives, against the controls who are not of their family."""
    who, relatives = case
    if isinstance(who, Examined):
        reference = fit.for_control(who) if fit else reference
    elif fit:
        reference, who = fit.examine_without_family(who, device)
    else:
        who = examine(reference, who, device, relatives)
    return who.findings.amount, calibrate(reference, who), reference_cautions(reference, saved=saved)


def _find_controls(people: Sequence[Person], label: str | None, *, required: bool) -> list[Person]:
    if not people:
        raise InputError("The study has nobody to score. Run the participant level first.")
    if repeated := [name for name, count in Counter(person.name for person in people).items() if count > 1]:
        raise InputError(f"{', '.join(repeated)} occur(s) more than once. Pool each person's runs under one name.")
    controls = [person for person in people if label in (None, person.group)]
    if required and not controls:
        labels = ", ".join(sorted({person.group for person in people}))
        raise InputError(f"Nobody is in the control group {label!r}. Set --control-label to one of: {labels}.")
    return controls


def _without_scores(people: Sequence[Person], control_label: str | None, atlas: pd.DataFrame) -> StudyResult:
    amounts = [pool_runs(person.name, person.load_runs(), 0, atlas).amount for person in people]
    participants = _participants(people, control_label, amounts)
    regions = participants[["participant_id"]].merge(atlas[["region"]], how="cross")
    columns = (
        ["participant_id", *NETWORK_COLUMNS],
        ["participant_id", *HYPEREDGE_COLUMNS],
        ["participant_id", *CONNECTION_COLUMNS],
        COVARIATE_COLUMNS,
        CONTRAST_COLUMNS,
        EXPLAINED_COLUMNS,
    )
    networks, hyperedges, connections, covariates, contrasts, explained = (
        pd.DataFrame(columns=names) for names in columns
    )
    participants[PERSON_VALUES] = np.nan
    participants["extrapolated"] = False
    participants["notes"] = np.nan
    regions[REGION_VALUES] = np.nan
    notes = [f"Nobody is scored, because that takes {FEWEST_CONTROLS} controls."]
    if any(person.family is not None for person in people):
        notes.append("Relatives count as one control, and as none for a patient of their family.")
    return StudyResult(
        participants, regions, networks, hyperedges, connections, covariates, contrasts, explained, notes, None
    )


def _participants(people: Sequence[Person], control_label: str | None, amounts: Sequence[Amount]) -> pd.DataFrame:
    described = {
        "participant_id": [person.name for person in people],
        "group": [person.group for person in people],
        "control": [control_label in (None, person.group) for person in people],
        "site": [level_of(person, SITE) if SITE in person.covariates else person.site for person in people],
    }
    return pd.concat([pd.DataFrame(described), pd.DataFrame(amounts)], axis=1)


def _stacked(people: Sequence[Person], scores: Sequence[PersonScores], name: str) -> pd.DataFrame:
    tables = {person.name: getattr(each, name) for person, each in zip(people, scores, strict=True)}
    return pd.concat(tables, names=["participant_id", None]).reset_index(level=0).reset_index(drop=True)


def _covariates(reference: Reference, people: Sequence[Person], amounts: Sequence[Amount]) -> pd.DataFrame:
    """List each person's continuous covariates and amount of data, beside the range of the controls that they met."""
    coding = reference.coding
    ranges = coding.ranges
    rows = [
        (person.name, name, value, *ranges.get(name, (np.nan, np.nan)))
        for person, amount in zip(people, amounts, strict=True)
        for name, value in [
            *((name, person.covariates[name]) for name in coding.numbers),
            *named_amounts(amount).items(),
        ]
    ]
    return pd.DataFrame(rows, columns=COVARIATE_COLUMNS)
