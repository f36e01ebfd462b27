"""The group level: score everyone against the controls, and say what a reader must know of the result."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.linalg import orth
from scipy.stats import f as f_distribution

from bids_brainode.arrays import Floats
from bids_brainode.errors import InputError
from bids_brainode.hyperbrain.recording import Amount, pool_runs
from bids_brainode.messages import progress
from bids_brainode.normative.contrasts import CONTRAST_COLUMNS, TINY, contrast_groups, indicators, residualise
from bids_brainode.normative.covariates import ACQUISITION, AMOUNTS, MOTION, SITE, Person, level_of
from bids_brainode.normative.model import (
    FEWEST_CONTROLS,
    FEWEST_CONTROLS_FOR_P,
    HYPEREDGE_COLUMNS,
    add_sites,
    calibrate,
    examine,
    fit_reference,
)
from bids_brainode.normative.reference import Reference, check_compatible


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
    amounts = [pool_runs(person.name, person.load_runs(), np.ones(len(regions), bool)).amount for person in people]
    return StudyResult(
        participants_table(people, control_label, amounts, overall),
        regions_table(people, regions, regional),
        pd.DataFrame(columns=["participant_id", *HYPEREDGE_COLUMNS]),
        pd.DataFrame(columns=CONTRAST_COLUMNS),
        pd.DataFrame(columns=EXPLAINED_COLUMNS),
        [f"Nobody is scored: that takes {FEWEST_CONTROLS} controls, and p-values take {FEWEST_CONTROLS_FOR_P}."],
        None,
    )


PERSON_VALUES, REGION_VALUES = ["score", "z", "p", "rank"], ["score", "z", "p", "p_fwe"]


def blank_scores(people: Sequence[Person], regions: Sequence[str]) -> tuple[Floats, Floats]:
    """NaN for (people, PERSON_VALUES) and (people, regions, REGION_VALUES)."""
    shape = (len(people), len(regions), len(REGION_VALUES))
    return np.full((len(people), len(PERSON_VALUES)), np.nan), np.full(shape, np.nan)


def participants_table(
    people: Sequence[Person], control_label: str | None, amounts: Sequence[Amount], overall: Floats
) -> pd.DataFrame:
    described = pd.DataFrame(
        {
            "participant_id": [person.name for person in people],
            "group": [person.group for person in people],
            "control": [control_label in (None, person.group) for person in people],
            "site": [level_of(person, SITE) if SITE in person.covariates else person.site for person in people],
        }
    )
    return pd.concat([described, pd.DataFrame(amounts), pd.DataFrame(overall, columns=PERSON_VALUES)], axis=1)


def regions_table(people: Sequence[Person], regions: Sequence[str], regional: Floats) -> pd.DataFrame:
    table = pd.DataFrame(regional.reshape(-1, len(REGION_VALUES)), columns=REGION_VALUES)
    names = [person.name for person in people]
    table.insert(0, "participant_id", pd.Categorical(names, names).repeat(len(regions)))
    table.insert(1, "region", pd.Categorical(regions, regions)[np.tile(np.arange(len(regions)), len(people))])
    return table


FEW_LOCAL_CONTROLS = 10


def calibration_notes(reference: Reference, participants: pd.DataFrame, given: Reference | None) -> list[str]:
    """`given` is the saved reference that the study started from, if any."""
    count = reference.controls
    notes = [
        f"P-values need {FEWEST_CONTROLS_FOR_P} controls, and there are {count}. Read the ranks; z is a rough guide."
        if count < FEWEST_CONTROLS_FOR_P
        else f"The null holds {count} held-out controls, so a person's p and p_fwe cannot fall below "
        f"1/{count + 1} = {1 / (count + 1):.2g}."
    ]
    local = participants.groupby("site").control.sum()
    if not reference.sites:
        if len(local) > 1:
            notes.append("Site is no covariate, so a person's z and p may reflect it. Contrasts are still within site.")
        local = local.iloc[:0]
    if given is not None:
        local = local.drop([site for site in local.index if given.design.find(SITE, site) is not None])
        notes += _notes_on_given(given, participants, local)
    if scarce := _with_counts(local[local < FEW_LOCAL_CONTROLS]):
        notes.append(f"These sites have few controls or none, so their null is wider and less sure: {scarce}.")
    if unknown := sum(~np.all([fold.detector.known for fold in reference.folds], axis=0)):
        notes.append(f"Too few controls cover {unknown} of the regions, so they are n/a in some people or all.")
    return [*notes, "Finding nothing does not mean that a person is normal: most subtle anomalies go undetected."]


def _notes_on_given(given: Reference, participants: pd.DataFrame, new_sites: pd.Series) -> Sequence[str]:
    notes = ["Everyone was scored against a saved reference."]
    if len(new_sites):
        notes.append(f"Local controls recalibrated it for these new sites: {_with_counts(new_sites)}.")
    if not given.sites:
        notes.append("The reference records no site, so its p-values hold only for the scanner that it came from.")
    if len(p := participants.p[participants.control].dropna()):
        notes.append(f"{(p < 0.05).sum()} of this study's {len(p)} controls have p < 0.05, where 5 % are expected.")
    return notes


def _with_counts(controls: pd.Series) -> str:
    return ", ".join(f"{site} ({count})" for site, count in controls.items())


SOURCES = {"site": [SITE], "acquisition": list(ACQUISITION), "motion": [MOTION], "amount of data": list(AMOUNTS)}
EXPLAINED_COLUMNS = ["source", "before", "after", "p", "regions"]


def explain(rows: Floats, terms: Sequence[str], groups: Floats, people: pd.DataFrame, regions: Floats) -> pd.DataFrame:
    """Each source's adjusted share of the variance that the (people, groups) indicators leave.

    `people` has `score` and `z`, and `regions` is the (people, regions) z.
    """
    values = np.column_stack([people.score, people.z, np.nan_to_num(regions)])
    before = np.square(residualise(values, groups)).sum(0) + TINY
    table = []
    for source, names in SOURCES.items():
        columns = np.column_stack([groups, rows[:, np.isin(terms, names)]])
        added = orth(columns, rcond=TINY).shape[1] - groups.shape[1]
        dof = len(rows) - groups.shape[1] - added
        if added < 1 or dof < 2:
            continue
        after = np.square(residualise(values, columns)).sum(0) + TINY
        shares = 1 - after / before * (dof + added) / dof
        p = f_distribution.sf((before[1] / after[1] - 1) * dof / added, added, dof)
        table.append((source, shares[0], shares[1], p, shares[2:][~np.isnan(regions).all(0)].mean()))
    return pd.DataFrame(table, columns=EXPLAINED_COLUMNS)
