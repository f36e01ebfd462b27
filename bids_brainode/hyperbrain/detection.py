"""Uncalibrated scores of hyperedges and regions, for a run alone or for a person against controls."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import expit

from bids_brainode.arrays import Floats, Integers, Mask
from bids_brainode.hyperbrain.anomalies import simulate_anomalies
from bids_brainode.hyperbrain.controls import (
    CONFORMITY,
    ControlStatistics,
    as_correlation,
    residuals_of,
    summarise_controls,
)
from bids_brainode.hyperbrain.features import Evidence, gather_evidence, region_features
from bids_brainode.hyperbrain.hypergraph import (
    NOBODY,
    Hyperedges,
    Hypergraph,
    build_hypergraphs,
    covered_regions,
    with_regions,
)
from bids_brainode.hyperbrain.model import HyperBrain, RegionNetwork, fixed_rule, train_region_network
from bids_brainode.hyperbrain.recording import LEAST_MEASURED, Amount, Recording
from bids_brainode.hyperbrain.walks import WalkSampler, anonymous_walks
from bids_brainode.timeseries import TimeSeries

BATCH = 256
MAX_REPORTED = 500


@dataclass(frozen=True)
class RunScores:
    """A run's highest-scoring hyperedges, most unusual first, and a score per region.

    Attributes
    ----------
    onsets, durations : (hyperedges,)
        The hyperedge's window, in seconds on the scan's clock.
    members
        Each hyperedge's region columns.
    scores : (hyperedges,)
        Log odds against a normal hyperedge, at even prior odds.
    regions : (regions,)
        From all hyperedges, reported or not. It is 0 for a region in none, and NaN for one that is not
        covered, or for all if the run has no hyperedge.
    """

    onsets: Floats
    durations: Floats
    members: tuple[tuple[int, ...], ...]
    scores: Floats
    regions: Floats


def score_run(scan: TimeSeries, model: HyperBrain, *, seed: int) -> RunScores:
    """Score the hyperedges of `scan.values`. The same seed gives the same walks and scores.

    Examples
    --------
    >>> model = load_model(BUNDLED / "hyperbrain.safetensors", torch.device("cpu"))  # doctest: +SKIP
    >>> most_unusual_group = score_run(scan, model, seed=0).members[0]  # doctest: +SKIP
    """
    covered = covered_regions(scan)
    graphs = build_hypergraphs(with_regions(scan, covered), model.design)
    regions = np.full(scan.values.shape[1], np.nan)
    if not graphs:
        return RunScores(np.empty(0), np.empty(0), (), np.empty(0), regions)
    rng = np.random.default_rng(seed)
    per_graph = [score_hyperedges(graph, graph.hyperedges, model, rng) for graph in graphs]
    regions[covered] = region_scores(graphs, per_graph)

    scores = np.concatenate(per_graph)
    reported = np.argsort(-scores, kind="stable")[:MAX_REPORTED]
    starts = np.concatenate([graph.starts[graph.hyperedges.windows] for graph in graphs])
    lengths = np.concatenate([np.full(len(graph.hyperedges), graph.length) for graph in graphs])
    members = np.concatenate([graph.hyperedges.members for graph in graphs])
    return RunScores(
        onsets=scan.times[starts[reported]],
        durations=lengths[reported] * (scan.times[1] - scan.times[0]),
        members=tuple(tuple(covered[row[row != NOBODY]].tolist()) for row in members[reported]),
        scores=scores[reported],
        regions=regions,
    )


@torch.no_grad()
def score_hyperedges(graph: Hypergraph, scored: Hyperedges, model: HyperBrain, rng: np.random.Generator) -> Floats:
    """Score groups of regions, (scored,), by walks over `graph`."""
    sampler = WalkSampler(graph, model.design.time_bias)
    batches = (scored[first : first + BATCH] for first in range(0, len(scored), BATCH))
    scores = [model(anonymous_walks(sampler, batch, model.design, rng, model.device)) for batch in batches]
    return torch.cat(scores).cpu().numpy().astype(np.float64)


def region_scores(graphs: list[Hypergraph], scores: list[Floats]) -> Floats:
    """log(1 + the odds of a region's most unusual hyperedge), averaging the odds over windows, then lengths."""
    per_length = []
    for graph, log_odds in zip(graphs, scores, strict=True):
        highest = np.full((len(graph.starts), graph.regions + 1), -np.inf)
        np.maximum.at(highest, (graph.hyperedges.windows[:, None], graph.hyperedges.members), log_odds[:, None])
        per_length.append(_log_mean_exp(highest[:, :NOBODY]))
    return np.logaddexp(0, _log_mean_exp(np.array(per_length)))


def _log_mean_exp(values: Floats) -> Floats:
    return np.logaddexp.reduce(values, axis=0) - np.log(len(values))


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


# The scorer learns from this many regions in all, with at most this many simulations of one control.
SIMULATED_REGIONS = 16_000
MOST_SIMULATIONS_EACH = 4
# A region is scored if half of the controls cover it, or this many.
ENOUGH_COVERAGE = 50


@dataclass(frozen=True)
class Detector:
    """`known` (regions,) marks the regions that enough controls cover."""

    known: Mask
    typical: ControlStatistics
    scorer: RegionNetwork


@dataclass(frozen=True)
class Findings:
    """A person's uncalibrated scores.

    Attributes
    ----------
    regions : (regions,)
        NaN where not covered.
    peaks : (directions,)
        The score of the best hyperedge.
    conformity : (1,)
        How well the controls' correlations predict the regions on average. The other scores are relative to
        the person's own regions, so only this one sees a change in all of them.
    """

    regions: Floats
    hyperedges: list[Hyperedge]
    peaks: Floats
    conformity: Floats
    amount: Amount

    @property
    def score(self) -> float:
        """A soft maximum over the regions."""
        covered = self.regions[~np.isnan(self.regions)]
        return float(np.logaddexp.reduce(covered) - np.log(len(covered)))


def fit_detector(
    total: Floats, controls: Sequence[Recording], rng: np.random.Generator, device: torch.device, *, learn: bool
) -> Detector:
    """Fit to `controls`, whose correlations are part of the sum `total`. Without `learn`, use the fixed rule."""
    typical = summarise_controls(total, controls)
    coverage = total.diagonal().round()
    known = coverage >= min(coverage.max() / 2, ENOUGH_COVERAGE)
    if not learn:
        return Detector(known, typical, fixed_rule())
    features, labels = [], []
    for number in range(min(SIMULATED_REGIONS // len(total), MOST_SIMULATIONS_EACH * len(controls))):
        control = controls[number % len(controls)]
        planted, directions = simulate_anomalies(control, typical.correlation, rng)
        residuals = residuals_of(planted, as_correlation(total - control.correlation()))
        features.append(region_features(gather_evidence(planted, residuals, typical)))
        labels.append(directions[control.covered])
    return Detector(known, typical, train_region_network(np.concatenate(features), np.concatenate(labels), rng, device))


def detect(detector: Detector, recording: Recording) -> Findings:
    residuals = residuals_of(recording, detector.typical.correlation)
    evidence = gather_evidence(recording, residuals, detector.typical)
    scores, leanings = detector.scorer(region_features(evidence))
    scores -= np.median(scores)
    regions = np.full(len(recording.covered), np.nan)
    regions[recording.covered] = scores
    # Scaled so that people differ by about 1, as in the other scores.
    conformity = 10 * np.log(residuals.features[:, CONFORMITY].mean(keepdims=True).clip(min=0) + 1)
    return Findings(regions, *strongest_hyperedges(recording, evidence, scores, leanings), conformity, recording.amount)
