"""Uncalibrated scores of hyperedges and regions: one network, for a run alone or for a person against controls."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.spatial.distance import cdist
from scipy.special import expit

from bids_brainode.arrays import Floats, Integers
from bids_brainode.errors import InputError
from bids_brainode.hyperbrain.connections import EdgeComparison, MeanConnectivity
from bids_brainode.hyperbrain.controls import ControlStatistics
from bids_brainode.hyperbrain.evidence import Evidence, gather_evidence
from bids_brainode.hyperbrain.features import against_controls, region_features
from bids_brainode.hyperbrain.findings import DIRECTIONS, TOO_MUCH, Findings, Hyperedge
from bids_brainode.hyperbrain.hypergraph import Hyperedges, Hypergraph, build_hypergraph, search_windows
from bids_brainode.hyperbrain.matrices import strongest
from bids_brainode.hyperbrain.members import NOBODY
from bids_brainode.hyperbrain.model import HyperBrain
from bids_brainode.hyperbrain.recording import Recording, is_measured, pool_runs
from bids_brainode.hyperbrain.scales import (
    BETWEEN_HEMISPHERES,
    FOCAL,
    HEMISPHERE,
    NETWORK,
    core_of,
    hemispheres,
    mean_connectivity,
    named_networks,
    wide_hyperedges,
)
from bids_brainode.hyperbrain.walks import WalkSampler, anonymous_walks
from bids_brainode.learning.devices import without_onednn
from bids_brainode.timeseries import TimeSeries

BATCH = 256
MAX_REPORTED = 500
KEPT_PER_DIRECTION = 10
# The fixed rule gets this much more weight than training gave it, for anomalies unlike the simulated ones.
RULE_BONUS = 0.3
# From about this focal score, a region is taken for a member of its hyperedge, and not for a bystander.
MEMBER_SCORE = 4.0
NEIGHBOURS = 4


@dataclass(frozen=True)
class RunScores:
    """A run's highest-scoring hyperedges, most unusual first, and a score per region.

    Attributes
    ----------
    onsets, durations : (hyperedges,)
        The hyperedge's window, in seconds on the run's clock.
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


def score_run(run: TimeSeries, model: HyperBrain) -> RunScores:
    """Score the hyperedges of a filled and filtered run, with no controls to compare with."""
    try:
        recording = pool_runs(run.participant, [run], model.config.windows.step)
        graphs, per_graph = _score_hypergraphs(recording, model, None)
    except InputError:
        graphs = []
    if not graphs:
        return RunScores(np.empty(0), np.empty(0), (), np.empty(0), np.full(len(run.regions), np.nan))
    scores = np.concatenate(per_graph)
    reported = np.argsort(-scores, kind="stable")[:MAX_REPORTED]
    spans = [[(recording.onsets[w.start], recording.durations[w].sum()) for w in graph.windows] for graph in graphs]
    timed = [np.array(times)[graph.hyperedges.windows] for times, graph in zip(spans, graphs, strict=True)]
    onsets, durations = np.concatenate(timed)[reported].T
    members = np.concatenate([graph.hyperedges.members for graph in graphs])
    columns = np.flatnonzero(recording.covered).tolist()
    return RunScores(
        onsets=onsets,
        durations=durations,
        members=tuple(tuple(columns[each] for each in row if each != NOBODY) for row in members[reported].tolist()),
        scores=scores[reported],
        regions=recording.on_atlas(region_scores(graphs, per_graph)),
    )


@torch.no_grad()
def detect(recording: Recording, model: HyperBrain, controls: ControlStatistics) -> Findings:
    """Score a person at every scale against `controls` who do not include them."""
    recording = recording.within(controls.known)
    blend = model.config.blend
    evidence = gather_evidence(recording, controls, model.config.windows)
    features = region_features(recording, evidence)
    altered, too_much = model.score_regions(torch.tensor(features, device=model.device)).cpu().numpy().T
    focal = altered + RULE_BONUS * features[:, 0]
    if blend.hyperedges and (scored := _score_hypergraphs(recording, model, evidence))[0]:
        focal = focal + blend.hyperedges * region_scores(*scored)
    focal = focal - np.median(focal)
    regions = (
        blend.focal * focal
        + blend.excess * np.logaddexp(0, focal - blend.knee)
        + blend.regional * evidence.departure
        + blend.overall * evidence.median_level
    )
    edges = EdgeComparison(recording, controls.connections)
    sides = hemispheres(recording)

    def throughout(scale: str, members: Integers, score: float = 0.0) -> Hyperedge:
        connectivity = edges.between(*sides) if scale == BETWEEN_HEMISPHERES else edges.within(members)
        return _hyperedge(recording, scale, members, score, evidence.windows[0], connectivity)

    searched = wide_hyperedges(recording, controls, evidence, focal)
    wide = {name: throughout(each.scale, each.members, each.score) for name, each in searched.items()}
    core = throughout(NETWORK, core_of(searched["network"].members, edges.usual))
    wide["network"] = replace(wide["network"], core=core)
    distinct, peaks = _strongest_hyperedges(recording, evidence, edges, focal, too_much)
    connectivity, networks, networks_added = mean_connectivity(recording, controls)
    side_means = [evidence.departure[side].mean() for side in sides]
    return Findings(
        regions=_with_fellows(recording.on_atlas(regions), recording.on_atlas(focal), distinct, blend.fellows),
        neighbours=recording.on_atlas(np.flatnonzero(recording.covered)[_neighbours(recording, evidence)]),
        departures=recording.on_atlas(evidence.absolute),
        focal=distinct,
        peaks=peaks,
        wide=wide,
        hemispheres=[throughout(HEMISPHERE, side) for side in sides],
        asymmetry=6 * float(side_means[1] - side_means[0]) if sides else np.nan,
        connectivity=connectivity,
        networks=networks,
        networks_added=networks_added,
        named={place: throughout(NETWORK, members) for place, members in named_networks(recording).items()},
        connections=edges.most_departing(),
        amount=recording.amount,
    )


def _with_fellows(regions: Floats, focal: Floats, hyperedges: list[Hyperedge], share: float) -> Floats:
    """Raise the members of each excess towards its best one. They are evidence for each other, and no maximum moves."""
    regions = regions.copy()
    for members in (list(edge.regions) for edge in hyperedges if edge.sought_as == TOO_MUCH):
        belief = expit(2 * (focal[members] - MEMBER_SCORE))
        regions[members] += share * belief * (regions[members].max() - regions[members])
    return regions


def _neighbours(recording: Recording, evidence: Evidence) -> Integers:
    """Find each region's nearest ones, if possible on its side. Without coordinates, take its usual partners."""
    if np.isnan(recording.coordinates).any():
        return evidence.expected_partners
    distances = cdist(recording.coordinates, recording.coordinates)
    distances[recording.sides[:, None] != recording.sides] += distances.max()
    np.fill_diagonal(distances, np.inf)
    return strongest(-distances, min(NEIGHBOURS, len(distances) - 1))


def _score_hypergraphs(
    recording: Recording, model: HyperBrain, evidence: Evidence | None
) -> tuple[list[Hypergraph], list[Floats]]:
    built = (build_hypergraph(recording, windows, model.config) for windows in search_windows(recording, model.config))
    graphs = [against_controls(graph, evidence) for graph in built if len(graph.hyperedges)]
    # Always the same walks, so that the same data always get the same scores.
    rng = np.random.default_rng(0)
    return graphs, [score_hyperedges(graph, graph.hyperedges, model, rng) for graph in graphs]


@torch.inference_mode()
@without_onednn()
def score_hyperedges(graph: Hypergraph, scored: Hyperedges, model: HyperBrain, rng: np.random.Generator) -> Floats:
    """Score groups of regions, (scored,), by walks over `graph`."""
    sampler = WalkSampler(graph, model.config.time_bias)
    batches = (scored[first : first + BATCH] for first in range(0, len(scored), BATCH))
    scores = [model(anonymous_walks(sampler, batch, model.config, rng, model.device)) for batch in batches]
    return torch.cat(scores).cpu().numpy().astype(np.float64)


def region_scores(graphs: list[Hypergraph], scores: list[Floats]) -> Floats:
    """Give log(1 + the odds of each region's most unusual hyperedge), averaging the odds over windows and lengths."""
    per_length = []
    for graph, log_odds in zip(graphs, scores, strict=True):
        highest = np.full((len(graph.windows), graph.regions + 1), -np.inf)
        np.maximum.at(highest, (graph.hyperedges.windows[:, None], graph.hyperedges.members), log_odds[:, None])
        per_length.append(_log_mean_exp(highest[:, :NOBODY]))
    return np.logaddexp(0, _log_mean_exp(np.array(per_length)))


def _log_mean_exp(values: Floats) -> Floats:
    return np.logaddexp.reduce(values, axis=0) - np.log(len(values))


def _strongest_hyperedges(
    recording: Recording, evidence: Evidence, edges: EdgeComparison, scores: Floats, too_much: Floats
) -> tuple[list[Hyperedge], Floats]:
    """List distinct hyperedges, ranked by their members' scores, and each direction's highest score.

    The regions' `scores` are split between the directions by their log odds of `too_much`.
    """
    extra_share = expit(too_much)
    proposals = _extra(evidence, scores * extra_share), _missing(evidence, scores * (1 - extra_share))
    hyperedges = []
    for direction, (windows, groups, strengths) in zip(DIRECTIONS, proposals, strict=True):
        taken = 0
        taken_regions: set[int] = set()
        # Each member may grow the same group, and rounding must not decide which of them is its seed.
        for seed in np.argsort(-strengths.round(9), kind="stable"):
            # A bystander that grows into a strong group would inherit its score, and pass for a second finding.
            if not taken_regions.isdisjoint(groups[seed]):
                continue
            taken += 1
            taken_regions.update(groups[seed])
            window = evidence.windows[windows[seed]]
            found = _hyperedge(recording, FOCAL, groups[seed], strengths[seed], window, edges.within(groups[seed]))
            hyperedges.append(replace(found, sought_as=direction))
            if taken == KEPT_PER_DIRECTION:
                break
    return hyperedges, np.array([strengths.max() for *_, strengths in proposals])


def _extra(evidence: Evidence, scores: Floats) -> tuple[Integers, list[Integers], Floats]:
    """Give each seed's window, members and strength. Growth stops where the members' joint score peaks."""
    seeds = np.arange(len(scores))
    windows = evidence.extra.max(2).argmax(0)
    growth = np.column_stack([seeds, evidence.partners[windows, seeds]])
    joint = (scores[growth].cumsum(1, float) / np.sqrt(np.arange(1, growth.shape[1] + 1)))[:, 1:]
    return windows, [row[: best + 2] for row, best in zip(growth, joint.argmax(1), strict=True)], joint.max(1)


def _missing(evidence: Evidence, scores: Floats) -> tuple[Integers, list[Integers], Floats]:
    """Give each seed's window, members and strength, with the partners that it has in the controls."""
    return (
        evidence.absence.argmax(0),
        list(np.column_stack([np.arange(len(scores)), evidence.expected_partners])),
        scores,
    )


def _hyperedge(
    recording: Recording, scale: str, members: Integers, score: float, window: slice, connectivity: MeanConnectivity
) -> Hyperedge:
    parts = (slice(max(window.start, run.start), min(window.stop, run.stop)) for run in recording.runs)
    spans = tuple(
        (number, float(recording.onsets[part.start]), float(recording.durations[part].sum()))
        for number, part in enumerate(parts)
        if part.start < part.stop and is_measured(recording, part)
    )
    regions = tuple(np.flatnonzero(recording.covered)[members].tolist())
    return Hyperedge(scale, regions, float(score), spans, connectivity)
