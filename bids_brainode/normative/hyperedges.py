"""Pick a person's most anomalous hyperedges: the scan proposes them, and their members' scores rank them."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from bids_brainode.arrays import Floats, Integers
from bids_brainode.normative.evidence import Evidence
from bids_brainode.normative.recording import LEAST_MEASURED, Recording

DIRECTIONS = ("too much", "too little")
KEPT_PER_DIRECTION = 10


@dataclass(frozen=True)
class Hyperedge:
    """A group of regions, with its uncalibrated score and a (run, onset, duration) for each run that it spans."""

    regions: tuple[int, ...]
    direction: str
    score: float
    spans: tuple[tuple[int, float, float], ...]


def strongest_hyperedges(
    recording: Recording, evidence: Evidence, scores: Floats, leanings: Floats
) -> tuple[list[Hyperedge], Floats]:
    """Return distinct hyperedges and each direction's highest score.

    The covered regions' `scores` are split between the directions by their `leanings`, the log odds of too much.
    """
    extra_share = expit(leanings)
    proposals = _extra(evidence, scores * extra_share), _missing(evidence, scores * (1 - extra_share))
    atlas_index = np.flatnonzero(recording.covered)
    hyperedges = []
    for direction, (windows, groups, strengths) in zip(DIRECTIONS, proposals, strict=True):
        taken, taken_regions = 0, set[int]()
        for seed in np.argsort(-strengths, kind="stable"):
            members = atlas_index[groups[seed]].tolist()
            # A bystander that grows into a strong group would inherit its score, and pass for a second finding.
            if not taken_regions.isdisjoint(members):
                continue
            taken += 1
            taken_regions.update(members)
            if spans := _spans(recording, evidence.windows[windows[seed]]):
                hyperedges.append(Hyperedge(tuple(members), direction, float(strengths[seed]), spans))
            if taken == KEPT_PER_DIRECTION:
                break
    return hyperedges, np.array([strengths.max() for *_, strengths in proposals])


def _extra(evidence: Evidence, scores: Floats) -> tuple[Integers, list[Integers], Floats]:
    """Each seed's window, members and strength. Growth stops where the members' joint score peaks."""
    seeds = np.arange(len(scores))
    windows = evidence.extra.max(2).argmax(0)
    growth = np.column_stack([seeds, evidence.partners[windows, seeds]])
    joint = (scores[growth].cumsum(1) / np.sqrt(np.arange(1, growth.shape[1] + 1)))[:, 1:]
    return windows, [row[: best + 2] for row, best in zip(growth, joint.argmax(1), strict=True)], joint.max(1)


def _missing(evidence: Evidence, scores: Floats) -> tuple[Integers, list[Integers], Floats]:
    """The same for each seed with the partners that it has in the controls."""
    return (
        evidence.absence.argmax(0),
        list(np.column_stack([np.arange(len(scores)), evidence.expected_partners])),
        scores,
    )


def _spans(recording: Recording, window: slice) -> tuple[tuple[int, float, float], ...]:
    spans = []
    for run in np.unique(recording.run[window]).tolist():
        samples = window.start + np.flatnonzero(recording.run[window] == run)
        if recording.measured[samples].mean() >= LEAST_MEASURED:
            spans.append((run, float(recording.onsets[samples[0]]), float(recording.durations[samples].sum())))
    return tuple(spans)
