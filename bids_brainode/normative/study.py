"""The group level: score everyone against the controls, and contrast the groups."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch

from bids_brainode.errors import InputError
from bids_brainode.normative.contrasts import indicators
from bids_brainode.normative.explained import EXPLAINED_COLUMNS, explain
from bids_brainode.normative.fitting import add_sites, fit_reference
from bids_brainode.normative.groups import CONTRAST_COLUMNS, contrast_groups
from bids_brainode.normative.notes import calibration_notes
from bids_brainode.normative.people import Person
from bids_brainode.normative.recording import pool_scans
from bids_brainode.normative.reference import Reference, check_compatible
from bids_brainode.normative.scoring import FEWEST_CONTROLS_FOR_P, HYPEREDGE_COLUMNS, calibrate, examine
from bids_brainode.normative.tables import PERSON_VALUES, REGION_VALUES, blank_scores, participants_table, regions_table
from bids_brainode.progress import progress

FEWEST_CONTROLS = 3


@dataclass(frozen=True)
class StudyResult:
    """The group level's tables, whose columns docs/norms.md lists. `reference` is None under 3 controls."""

    participants: pd.DataFrame
    regions: pd.DataFrame
    hyperedges: pd.DataFrame
    contrasts: pd.DataFrame
    explained: pd.DataFrame
    notes: list[str]
    reference: Reference | None


def analyse_study(
    people: Sequence[Person],
    *,
    control_label: str | None,
    regions: Sequence[str],
    preprocessing: Mapping[str, Any],
    seed: int,
    device: torch.device,
    reference: Reference | None = None,
    learn: bool = True,
) -> StudyResult:
    """Score everyone, each with a model that never saw them.

    Parameters
    ----------
    control_label
        The controls' group. With None, everyone is scored against the rest.
    regions, preprocessing
        The atlas's names, and JSON-able options that later users of the reference must share.
    device
        Where the learned part trains.
    reference
        Score against this instead of fitting one. Local controls recalibrate it for sites that it lacks.
    learn
        False switches the learned part off, to show what it adds.

    Examples
    --------
    >>> result = analyse_study(
    ...     people, control_label="control", regions=names, preprocessing={}, seed=0, device=torch.device("cpu")
    ... )  # doctest: +SKIP
    >>> result.contrasts.query("p_fwe < 0.05")  # doctest: +SKIP
    """
    controls = _find_controls(people, control_label, required=reference is None)
    given, notes = reference, []
    if given is not None:
        check_compatible(given, regions, preprocessing)
        reference, found = add_sites(given, people, controls)
    elif len(controls) < FEWEST_CONTROLS:
        return _without_scores(people, control_label, regions)
    else:
        reference, found = fit_reference(
            people, controls, regions=regions, preprocessing=preprocessing, seed=seed, device=device, learn=learn
        )
        if control_label is None:
            notes.append("The study has no control group, so everyone is scored against the rest.")

    amounts, hyperedges = [], []
    overall, regional = blank_scores(people, regions)
    for number, person in enumerate(progress(people, "Scoring people")):
        findings = found.pop(person.name, None) or examine(reference.fold_for(person.name).detector, person)
        scores = calibrate(reference, person, findings)
        amounts.append(findings.amount)
        overall[number] = [getattr(scores, name) for name in PERSON_VALUES]
        regional[number] = scores.regions[REGION_VALUES]
        hyperedges += [(person.name, *edge) for edge in scores.hyperedges.itertuples(index=False)]
    participants = participants_table(people, control_label, amounts, overall)
    rows = np.array([reference.design.row(person, amount) for person, amount in zip(people, amounts, strict=True)])
    described = participants.assign(acquisition=[person.acquisition for person in people])
    contrasts, refusals = contrast_groups(described, rows, regional[..., 0], regions, seed)
    groups = indicators(participants.group.factorize()[0])
    return StudyResult(
        participants,
        regions_table(people, regions, regional),
        pd.DataFrame(hyperedges, columns=["participant_id", *HYPEREDGE_COLUMNS]),
        contrasts,
        explain(rows, reference.design.terms, groups, participants, regional[..., 1]),
        [*notes, *calibration_notes(reference, participants, given), *refusals],
        reference,
    )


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


def _without_scores(people: Sequence[Person], control_label: str | None, regions: Sequence[str]) -> StudyResult:
    overall, regional = blank_scores(people, regions)
    amounts = [pool_scans(person.name, person.load_scans(), np.ones(len(regions), bool)).amount for person in people]
    return StudyResult(
        participants_table(people, control_label, amounts, overall),
        regions_table(people, regions, regional),
        pd.DataFrame(columns=["participant_id", *HYPEREDGE_COLUMNS]),
        pd.DataFrame(columns=CONTRAST_COLUMNS),
        pd.DataFrame(columns=EXPLAINED_COLUMNS),
        [f"Nobody is scored: that takes {FEWEST_CONTROLS} controls, and p-values take {FEWEST_CONTROLS_FOR_P}."],
        None,
    )
