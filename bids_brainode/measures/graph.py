"""Graph measures of a run's scrubbed connectome, among the regions that it covers.

Most are of a binary graph that links the same share of the strongest edges in everyone. That graph depends only on the
edges' order, so a shift of the mean connectivity does not change it, and negative edges are simply not links.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import pandas as pd

from bids_brainode.arrays import Floats, Mask, fisher_z
from bids_brainode.measures.connectomes import connectome
from bids_brainode.timeseries import TimeSeries

DENSITY = 0.15


@dataclass(frozen=True, eq=False)
class Graph:
    """The `covered` regions' Fisher z `weights`, with a zero diagonal, and their (regions, networks) `members`."""

    covered: Mask
    weights: Floats
    members: Floats

    @cached_property
    def links(self) -> Floats:
        """The binary graph, as 1 and 0."""
        first, second = np.triu_indices(len(self.weights), 1)
        strongest = np.argsort(-self.weights[first, second], kind="stable")[: round(DENSITY * len(first))]
        links = np.zeros(self.weights.shape, np.float32)
        links[first[strongest], second[strongest]] = 1
        return links + links.T

    @property
    def has_networks(self) -> bool:
        return self.members.shape[1] > 1

    def on_atlas(self, values: Floats | float) -> Floats:
        spread = np.full(len(self.covered), np.nan)
        spread[self.covered] = values
        return spread


@lru_cache(maxsize=1)
def graph_of(series: TimeSeries) -> Graph:
    """Make the graph of a run's kept volumes. Several measures in a row ask for the same one."""
    correlations = connectome(series, "scrubbed").to_numpy()
    covered = ~np.isnan(correlations.diagonal())
    weights = fisher_z(correlations[np.ix_(covered, covered)])
    np.fill_diagonal(weights, 0)
    return Graph(covered, weights, pd.get_dummies(series.regions["network"][covered]).to_numpy(float))


def strength(series: TimeSeries) -> Floats:
    """Average each region's edges. A mean, unlike a sum, does not fall when other regions are lost."""
    graph = graph_of(series)
    return graph.on_atlas(graph.weights.sum(1) / max(len(graph.weights) - 1, 1))


def clustering(series: TimeSeries) -> Floats:
    """Find the share of each region's pairs of neighbours that are linked. It is 0 with under two neighbours."""
    graph = graph_of(series)
    degrees = graph.links.sum(1, dtype=float)
    closed = (graph.links @ graph.links * graph.links).sum(1, dtype=float)
    return graph.on_atlas(closed / (degrees * (degrees - 1)).clip(1))


def participation(series: TimeSeries) -> Floats:
    """Find how evenly each region's links are spread over the networks. It is 0 for a region with no link."""
    graph = graph_of(series)
    if not graph.has_networks:
        return graph.on_atlas(np.nan)
    by_network = graph.links @ graph.members
    degrees = by_network.sum(1)
    concentration = np.square(by_network).sum(1) / np.square(degrees).clip(1)
    return graph.on_atlas(np.where(degrees > 0, 1 - concentration, 0))


def efficiency(series: TimeSeries) -> float:
    """Average the inverse of the shortest path between every two regions. It is 0 where there is no path."""
    links = graph_of(series).links
    reached = np.eye(len(links), dtype=bool)
    frontier = reached
    total = 0.0
    for length in range(1, len(links)):
        frontier = (frontier.astype(np.float32) @ links > 0) & ~reached
        if not frontier.any():
            break
        total += frontier.sum() / length
        reached = reached | frontier
    return total / max(len(links) * (len(links) - 1), 1)


def modularity(series: TimeSeries) -> float:
    """Find the share of links that lie within networks, less that expected from the regions' degrees."""
    graph = graph_of(series)
    between_networks = graph.members.T @ graph.links @ graph.members
    if not (graph.has_networks and between_networks.any()):
        return np.nan
    shares = between_networks / between_networks.sum()
    return float(np.trace(shares) - np.square(shares.sum(1)).sum())


def segregation(series: TimeSeries) -> float:
    """Set the mean connectivity within networks against that between them."""
    graph = graph_of(series)
    sums = graph.members.T @ graph.weights.clip(0) @ graph.members
    sizes = graph.members.sum(0)
    pairs = np.outer(sizes, sizes) - np.diag(sizes)
    if not (graph.has_networks and np.trace(sums)):
        return np.nan
    within = np.trace(sums) / np.trace(pairs)
    between = (sums.sum() - np.trace(sums)) / (pairs.sum() - np.trace(pairs))
    return float((within - between) / within)
