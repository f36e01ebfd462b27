"""Hyperedges wider than a few regions: a network, a hemisphere and the whole brain, each with a direction."""

from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np
import pandas as pd
from scipy.stats import median_abs_deviation

from bids_brainode.arrays import Floats, Integers, Mask
from bids_brainode.hyperbrain.controls import (
    PRECISION_LOST,
    UNEXPLAINED,
    VARIANCE,
    ControlStatistics,
    among,
    correlation_of,
    fisher,
    relative,
)
from bids_brainode.hyperbrain.features import MET_FEATURES, Evidence
from bids_brainode.hyperbrain.recording import Recording, sides_of

LEAST_USUAL_SPREAD = 0.6
NETWORK_SHARE, FEWEST_IN_A_NETWORK, FEWEST_IN_A_HEMISPHERE = 0.1, 6, 4


@dataclass(frozen=True)
class WideHyperedge:
    """`members` count among the covered regions. People differ in `score` by an SD of about 1."""

    scale: str
    members: Integers
    too_much: bool
    score: float


def wide_hyperedges(
    recording: Recording, controls: ControlStatistics, evidence: Evidence, focal: Floats
) -> dict[str, WideHyperedge]:
    """The most unusual hyperedge by each measure. `focal` is the network's score of each region."""
    usual = fisher(among(controls.connectomes.broadband, recording.covered))
    change = fisher(correlation_of(recording.broadband)) - usual
    np.fill_diagonal(usual, -np.inf)
    count = min(max(FEWEST_IN_A_NETWORK, round(NETWORK_SHARE * len(usual))), len(usual) // 2)
    partners = np.argsort(-usual, axis=1, kind="stable")[:, :count]
    everything, departure = np.arange(len(usual)), evidence.departure
    stronger = bool(np.take_along_axis(change, partners, axis=1).mean() > 0)

    # One step along the controls' strongest connections gathers what regions that belong together have in common.
    unexplained = evidence.departures[:, UNEXPLAINED], *evidence.residuals[:, [VARIANCE, PRECISION_LOST]].T
    own = np.mean([*unexplained, evidence.verdicts[:, MET_FEATURES.index("absence")], relative(focal)], axis=0)
    # Those are relative to the person's other regions, which a network of over a sixth of them would swamp.
    own /= min(1, median_abs_deviation(own, scale="normal") / LEAST_USUAL_SPREAD + 1e-6)
    # A few glaring regions are no network.
    own = own.clip(max=np.sort(own)[-min(FEWEST_IN_A_NETWORK, len(own))])
    gathered = own + own[partners[:, : count // 2]].mean(1) / 2
    network = np.isin(everything, np.argsort(-gathered, kind="stable")[:count])
    tighter = _between(change, network, network) > _between(change, ~network, ~network)
    found = {
        "departure": WideHyperedge("brain", everything, stronger, evidence.level),
        "conformity": WideHyperedge("brain", everything, stronger, 10 * np.log1p(max(evidence.conformity, 0))),
        "network": WideHyperedge("network", everything[network], tighter, 4 * float(gathered[network].mean())),
    }
    left, right = recording.sides < 0, recording.sides > 0
    if min(left.sum(), right.sum()) >= FEWEST_IN_A_HEMISPHERE:
        gap = float(departure[right].mean() - departure[left].mean())
        worse, better = (right, left) if gap > 0 else (left, right)
        own_side, other_side = _between(change, worse, worse), _between(change, better, better)
        across = (_between(change, left, right) - (own_side + other_side) / 2) / change.std()
        found["asymmetry"] = WideHyperedge("hemisphere", everything[worse], own_side > other_side, 6 * gap)
        found["across"] = WideHyperedge("hemisphere", everything[worse], across > 0, 20 * across)
    return found


def _between(matrix: Floats, first: Mask, second: Mask) -> float:
    return float(matrix[np.outer(first, second) & ~np.eye(len(matrix), dtype=bool)].mean())


def networks_of(atlas: pd.DataFrame) -> pd.Series:
    """Each region's network. An atlas that names none has hemispheres instead, or else the whole brain."""
    sides = pd.Series(sides_of(atlas), atlas.index).map({-1: "Left", 1: "Right"})
    known = (labels for labels in (atlas["network"], sides) if labels.nunique() > 1)
    return next(known, pd.Series("Whole brain", atlas.index)).map(str, na_action="ignore")


def network_pairs(atlas: pd.DataFrame) -> list[tuple[str, str]]:
    return list(combinations_with_replacement(sorted(networks_of(atlas).dropna().unique()), 2))


def named_networks(recording: Recording) -> dict[int, Integers]:
    """The covered members of each network that the atlas names, by its place among the `network_pairs`."""
    if recording.atlas["network"].nunique() < 2:
        return {}
    labels, pairs = networks_of(recording.atlas).to_numpy()[recording.covered], network_pairs(recording.atlas)
    members = {place: np.flatnonzero(labels == one) for place, (one, other) in enumerate(pairs) if one == other}
    return {place: own for place, own in members.items() if len(own) > 1}


def mean_connectivity(recording: Recording) -> tuple[Floats, Floats]:
    """The mean Fisher z of each region of the atlas, and of each of its `network_pairs`. NaN where not covered."""
    others = 1 - np.eye(recording.covered.sum())
    connectome = np.arctanh(correlation_of(recording.signals).clip(-0.9999, 0.9999)) * others
    members = pd.get_dummies(networks_of(recording.atlas)).to_numpy(float)[recording.covered]
    totals, counts = (members.T @ each @ members for each in (connectome, others))
    between = totals / np.where(counts > 0, counts, np.nan)
    return recording.on_atlas(connectome.sum(1) / others.sum(1)), between[np.triu_indices(len(between))]
