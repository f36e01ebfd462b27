"""Scores for one run's hyperedges and regions. They need no controls, and are not calibrated."""

from dataclasses import dataclass

import numpy as np
import torch

from bids_brainode.arrays import Floats
from bids_brainode.hyperbrain.anonymity import anonymous_walks
from bids_brainode.hyperbrain.cliques import NOBODY
from bids_brainode.hyperbrain.hypergraph import Hyperedges, Hypergraph, build_hypergraphs, covered_regions, with_regions
from bids_brainode.hyperbrain.model import HyperBrain
from bids_brainode.hyperbrain.walks import WalkSampler
from bids_brainode.signal.scan import Scan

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


def score_scan(scan: Scan, model: HyperBrain, *, seed: int) -> RunScores:
    """Score the hyperedges of `scan.signals`. The same seed gives the same walks and scores.

    Examples
    --------
    >>> model = load_model(BUNDLED / "hyperbrain.safetensors", torch.device("cpu"))  # doctest: +SKIP
    >>> most_unusual_group = score_scan(scan, model, seed=0).members[0]  # doctest: +SKIP
    """
    covered = covered_regions(scan)
    graphs = build_hypergraphs(with_regions(scan, covered), model.design)
    regions = np.full(scan.signals.shape[1], np.nan)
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
