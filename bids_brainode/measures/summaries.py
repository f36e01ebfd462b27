"""Means of connectomes, and how far motion predicts them (QC-FC)."""

import numpy as np
import pandas as pd
import scipy

from bids_brainode.arrays import Floats, fisher_z

# Keeps Fisher's z finite, and is near enough to 1 that a mean's diagonal is written as 1.
LARGEST_AVERAGED = 1 - 1e-12
NEGLIGIBLE_QC_FC = 0.05


class MeanConnectome:
    """A running weighted mean in Fisher's z. Each edge is averaged over the connectomes that have it."""

    def __init__(self, *shape: int) -> None:
        self._total = np.zeros(shape)
        self._weight = np.zeros(shape)
        self.count = np.zeros(shape, int)

    def add(self, connectome: Floats, weight: float = 1.0) -> None:
        present = ~np.isnan(connectome)
        self._total += weight * fisher_z(np.where(present, connectome, 0), LARGEST_AVERAGED)
        self._weight += weight * present
        self.count += present

    def result(self) -> Floats:
        with np.errstate(invalid="ignore"):
            return np.tanh(self._total / self._weight)


class EdgeCorrelation:
    """Each edge's running correlation over people: with their mean FD for QC-FC, or with a second connectome."""

    def __init__(self, *shape: int) -> None:
        self._sums = np.zeros((6, *shape))

    def add(self, connectome: Floats, measure: Floats | float) -> None:
        present = ~np.isnan(connectome + measure)
        edge = np.where(present, connectome, 0)
        other = np.where(present, measure, 0)
        for total, term in zip(self._sums, [present, edge, other, edge**2, other**2, edge * other], strict=True):
            total += term

    def result(self) -> Floats:
        """NaN where fewer than three people have the edge, or where their measures are all alike."""
        count, edge, other, edge_squares, other_squares, products = self._sums
        other_spread = count * other_squares - other**2
        with np.errstate(invalid="ignore", divide="ignore"):
            r = (count * products - edge * other) / np.sqrt((count * edge_squares - edge**2) * other_spread)
        return np.where((count >= 3) & (other_spread > 1e-12 * count * other_squares) & np.isfinite(r), r, np.nan)


def chance_median(people: int) -> float:
    """The median |r| of unrelated Gaussian values, whose r² follows a beta distribution."""
    return float(np.sqrt(scipy.special.betaincinv(0.5, people / 2 - 1, 0.5))) if people >= 3 else np.nan


def is_far_above_chance(median: float, people: int) -> bool:
    """Whether a median |QC-FC| calls for a warning. Edges rise and fall together, so chance can nearly double it."""
    return median > 2 * chance_median(people) and median > NEGLIGIBLE_QC_FC


def edge_distances(regions: pd.DataFrame) -> Floats:
    """Measure the distance between each two regions in mm, in the order of the upper triangle."""
    return scipy.spatial.distance.pdist(regions[["x", "y", "z"]].to_numpy(float))
