"""Fit a reference on the controls by cross-fitting, or extend one to new sites."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from bids_brainode.arrays import Integers
from bids_brainode.errors import InputError
from bids_brainode.normative.calibration import adjust, calibrate_site, fit_calibration, pool_nulls
from bids_brainode.normative.design import amount_terms, fit_design, level_of, levels_of
from bids_brainode.normative.detector import Detector, Findings, fit_detector
from bids_brainode.normative.folds import FOLDS, choose_salt, fold_of
from bids_brainode.normative.people import ACQUISITION, SITE, Person
from bids_brainode.normative.recording import Recording, pool_scans
from bids_brainode.normative.reference import Fold, Reference
from bids_brainode.normative.scoring import examine
from bids_brainode.progress import progress

# Every control enters the typical correlations. The rest of a detector is learned from a sample kept in memory.
MOST_SAMPLED_CONTROLS, MOST_SAMPLED_BYTES = 250, 500_000_000


def fit_reference(
    people: Sequence[Person],
    controls: Sequence[Person],
    *,
    regions: Sequence[str],
    preprocessing: Mapping[str, Any],
    seed: int,
    device: torch.device,
    learn: bool = True,
) -> tuple[Reference, dict[str, Findings]]:
    """Return the reference and the controls' held-out findings. Of other `people`, only covariates are read."""
    rng = np.random.default_rng(seed)
    controls = sorted(controls, key=lambda person: person.name)
    design = fit_design(people)
    count = min(FOLDS, len(controls))
    salt = choose_salt([person.name for person in controls], count, rng)
    folds = np.array([fold_of(person.name, salt, count) for person in controls])
    detectors = _fit_detectors(controls, folds, len(regions), rng, device, learn)
    held_out = progress(controls, "Scoring held-out controls")
    found = [examine(detectors[fold], person) for person, fold in zip(held_out, folds, strict=True)]

    design = replace(design, usual_amount=np.mean([amount_terms(each.amount) for each in found], 0).tolist())
    rows = np.array([design.row(person, each.amount) for person, each in zip(controls, found, strict=True)])
    calibrations = [fit_calibration(rows, design.terms, found, folds != fold) for fold in range(count)]
    nulls = pool_nulls(list(map(adjust, [calibrations[fold] for fold in folds], rows, found)))
    reference = Reference(
        list(regions), dict(preprocessing), salt, design, list(map(Fold, detectors, calibrations)), nulls
    )
    return reference, {person.name: each for person, each in zip(controls, found, strict=True)}


def _fit_detectors(
    controls: Sequence[Person],
    folds: Integers,
    regions: int,
    rng: np.random.Generator,
    device: torch.device,
    learn: bool,
) -> list[Detector]:
    totals = np.zeros((folds.max() + 1, regions, regions))
    sample: list[tuple[int, Recording]] = []
    sampled_bytes = 0
    for number in progress(rng.permutation(len(controls)).tolist(), "Reading controls"):
        person, fold = controls[number], folds[number]
        recording = pool_scans(person.name, person.load_scans(), np.ones(regions, bool))
        totals[fold] += recording.correlation()
        if len(sample) < MOST_SAMPLED_CONTROLS and sampled_bytes < MOST_SAMPLED_BYTES:
            sample.append((fold, recording))
            sampled_bytes += recording.signals.nbytes
    detectors = []
    for fold, fold_rng in enumerate(progress(rng.spawn(len(totals)), "Fitting folds")):
        others = [recording for other, recording in sample if other != fold]
        detectors.append(fit_detector(np.delete(totals, fold, 0).sum(0), others, fold_rng, device, learn=learn))
    return detectors


def add_sites(
    reference: Reference, people: Sequence[Person], controls: Sequence[Person]
) -> tuple[Reference, dict[str, Findings]]:
    """Calibrate on their local controls the sites that are new to `reference`. Also return those controls' findings."""
    if not reference.sites:
        return reference, {}
    found: dict[str, Findings] = {}
    for site in sorted({level_of(person, SITE) for person in people}):
        if reference.design.find(SITE, site) is not None:
            continue
        local = sorted((person for person in controls if level_of(person, SITE) == site), key=lambda p: p.name)
        folds = np.array([fold_of(person.name, reference.salt, len(reference.folds)) for person in local])
        if not local:
            raise InputError(
                f"The site {site!r} is new to the reference, which knows {', '.join(reference.sites)}. "
                "Add controls from that site to calibrate it, or leave its people out."
            )
        old = reference.design
        scanned = {level for name in ACQUISITION if name in old.levels for p in local for level in levels_of(p, name)}
        levels = {**old.levels, SITE: [*reference.sites, site]}
        design = replace(old, levels=levels, absorbed=sorted({*old.absorbed, *scanned}))
        found |= {person.name: examine(reference.fold_for(person.name).detector, person) for person in local}
        rows = np.array([design.row(person, found[person.name].amount) for person in local])
        findings = [found[person.name] for person in local]
        extended = [
            replace(fold, calibration=calibrate_site(fold.calibration, rows, findings, folds != number))
            for number, fold in enumerate(reference.folds)
        ]
        reference = replace(reference, design=design, folds=extended)
    return reference, found
