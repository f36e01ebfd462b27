"""What a reader of the results must be told."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bids_brainode.normative.people import SITE
from bids_brainode.normative.reference import Reference
from bids_brainode.normative.scoring import FEWEST_CONTROLS_FOR_P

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
