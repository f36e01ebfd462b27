"""Means of connectomes, and how far motion predicts them (QC-FC)."""

import numpy as np

from bids_brainode.arrays import Floats

# Keeps Fisher's z finite for identical series.
NEARLY_ONE = 1 - 1e-12


class MeanConnectome:
    """A running weighted mean in Fisher's z. Each edge is averaged over the connectomes that have it."""

    def __init__(self, regions: int) -> None:
        self._total = np.zeros((regions, regions))
        self._weight = np.zeros((regions, regions))
        self.count = np.zeros((regions, regions), int)

    def add(self, connectome: Floats, weight: float = 1.0) -> None:
        self._total += weight * np.nan_to_num(np.arctanh(connectome.clip(-NEARLY_ONE, NEARLY_ONE)))
        self._weight += weight * ~np.isnan(connectome)
        self.count += ~np.isnan(connectome)

    def result(self) -> Floats:
        with np.errstate(invalid="ignore"):
            return np.tanh(self._total / self._weight)


class MotionCorrelation:
    """QC-FC: each edge's running correlation, over people, with their mean framewise displacement."""

    def __init__(self, regions: int) -> None:
        self._sums = np.zeros((6, regions, regions))

    def add(self, connectome: Floats, mean_fd: float) -> None:
        edge, present = np.nan_to_num(connectome), ~np.isnan(connectome)
        motion = mean_fd * present
        self._sums += [present, edge, motion, edge**2, motion**2, edge * motion]

    def result(self) -> Floats:
        """NaN where fewer than three people have the edge, or where they all moved alike."""
        count, edge, motion, edge_squares, motion_squares, products = self._sums
        motion_spread = count * motion_squares - motion**2
        with np.errstate(invalid="ignore", divide="ignore"):
            r = (count * products - edge * motion) / np.sqrt((count * edge_squares - edge**2) * motion_spread)
        return np.where((count >= 3) & (motion_spread > 1e-12 * count * motion_squares) & np.isfinite(r), r, np.nan)
