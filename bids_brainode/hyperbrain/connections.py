"""The plain connectivity of groups of regions, and of single connections, beside the controls'.

The search works on partial correlations, where a group can be unusual although its correlations are not. What is said
of a finding's direction rests on these plain values alone: Fisher's z, as in the person's connectome.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from bids_brainode.arrays import Floats, Integers, Mask, fisher_z
from bids_brainode.hyperbrain.matrices import among, correlation_of, strongest
from bids_brainode.hyperbrain.recording import Recording

# An edge's variance leans on that of all edges, as if from this many more controls.
POOLED_CONTROLS = 10
CONNECTIONS_PER_REGION = 3


@lru_cache(maxsize=1)
def fisher_connectome(recording: Recording) -> Floats:
    """Give Fisher's z between the covered regions, with a zero diagonal. Callers share it, so must not change it."""
    connectome = fisher_z(correlation_of(recording.signals), 0.9999)
    np.fill_diagonal(connectome, 0)
    return connectome


def edges_on_atlas(recording: Recording) -> Floats:
    """Give Fisher's z between all regions of the atlas, with NaN for those that the recording lacks."""
    return recording.on_atlas(recording.on_atlas(fisher_connectome(recording)).T)


@dataclass(frozen=True)
class UsualEdges:
    """The controls' number, mean and variance of each edge's Fisher z, as (regions, regions)."""

    count: Floats
    mean: Floats
    variance: Floats

    @classmethod
    def from_sums(cls, count: Floats, total: Floats, squares: Floats) -> "UsualEdges":
        mean = total / count.clip(min=1)
        variance = squares / count.clip(min=1) - mean**2
        return cls(*(each.astype(np.float32) for each in (count, mean, variance)))

    def without(self, edges: Floats) -> "UsualEdges":
        """Take one control's `edges` out again. They are NaN where that control has none."""
        seen = ~np.isnan(edges)
        count = np.where(seen, self.count - 1, self.count)
        step = np.where(seen, edges.astype(np.float32) - self.mean, 0)
        mean = self.mean - step / count.clip(min=1)
        scatter = self.count * self.variance - step * (step + self.mean - mean)
        return UsualEdges(count, mean, scatter.clip(min=0) / count.clip(min=1))

    def expected_variance(self, covered: Mask) -> Floats:
        """Give the variance of a new person's edges about `mean`, among the `covered` regions."""
        count = among(self.count, covered).clip(min=2)
        scatter = count * among(self.variance, covered)
        pooled = scatter.sum() / ((count - 1).sum() - (count.diagonal() - 1).sum())
        return (scatter + POOLED_CONTROLS * pooled) / (count - 1 + POOLED_CONTROLS) * (1 + 1 / count)


class MeanConnectivity(NamedTuple):
    """The mean Fisher z over some edges.

    Attributes
    ----------
    observed, usual
        In the person, and in the controls.
    edge_variance
        The mean of the edges' variances in the controls.
    averaging
        How much of what averaging over the whole brain takes off that variance is taken off here: 0 for one edge.
    """

    observed: float
    usual: float
    edge_variance: float
    averaging: float


class Connections(NamedTuple):
    """Each region's most departing edges, as (regions of the atlas, CONNECTIONS_PER_REGION). NaN if not covered."""

    other: Floats
    observed: Floats
    usual: Floats
    variance: Floats


class EdgeComparison:
    """A person's connectome beside the controls'. Regions are counted among those that the person covers."""

    def __init__(self, recording: Recording, usual: UsualEdges) -> None:
        self._recording = recording
        self.observed = fisher_connectome(recording)
        self.usual = among(usual.mean, recording.covered)
        self._variance = usual.expected_variance(recording.covered)
        pairs = ~np.eye(len(self.usual), dtype=bool)
        self._brain_share = _variance_share(self.usual, pairs)
        observed, mean, variance = (float(each[pairs].mean()) for each in self._matrices)
        self._brain = MeanConnectivity(observed, mean, variance, averaging=1.0)

    def within(self, members: Integers) -> MeanConnectivity:
        """Average the edges among these regions."""
        if len(members) == len(self.usual):
            return self._brain
        return self._mean(members, ~np.eye(len(members), dtype=bool))

    def between(self, first: Integers, second: Integers) -> MeanConnectivity:
        """Average the edges from one group of regions to another."""
        members = np.concatenate([first, second])
        is_first = np.arange(len(members)) < len(first)
        return self._mean(members, is_first[:, None] != is_first)

    def _mean(self, members: Integers, pairs: Mask) -> MeanConnectivity:
        observed, usual, variance = (each.take(members, 0).take(members, 1) for each in self._matrices)
        averaging = min((1 - _variance_share(usual, pairs)) / (1 - self._brain_share), 1)
        return MeanConnectivity(observed[pairs].mean(), usual[pairs].mean(), variance[pairs].mean(), averaging)

    @property
    def _matrices(self) -> tuple[Floats, Floats, Floats]:
        return self.observed, self.usual, self._variance

    def most_departing(self) -> Connections:
        """Pick each region's edges that are the most SDs from the controls'."""
        distance = np.square(self.observed - self.usual) / np.nan_to_num(self._variance, nan=1).clip(min=1e-12)
        np.fill_diagonal(distance, -1)
        others = strongest(distance, CONNECTIONS_PER_REGION)
        picked = [np.take_along_axis(each, others, 1) for each in self._matrices]
        columns = np.flatnonzero(self._recording.covered)[others]
        return Connections(self._recording.on_atlas(columns), *map(self._recording.on_atlas, picked))


def _variance_share(usual: Floats, pairs: Mask) -> float:
    """Give the sampling variance of the mean Fisher z over `pairs`, as a share of that of a single edge.

    Edges that share a region, or join regions that correlate, vary together. This is the delta method for Gaussian
    signals with the `usual` Fisher z.
    """
    correlations = np.tanh(usual)
    slopes = np.where(pairs, 1 / (1 - correlations**2), 0) / np.float32(pairs.sum())
    np.fill_diagonal(slopes, -(slopes * correlations).sum(1))
    np.fill_diagonal(correlations, 1)
    product = slopes @ correlations
    return float(2 * np.vdot(product, product.T))
