"""The members of hyperedges, and what the network is told of each without any controls."""

import numpy as np
from scipy.spatial.distance import cdist

from bids_brainode.arrays import Floats, Integers

# Pads a row of members. As it is -1, a look-up table with one spare entry at its end needs no masking.
NOBODY = -1


class Fellows:
    """Each ordered pair of members of the same hyperedge, as the regions `member` and `fellow`."""

    def __init__(self, members: Integers) -> None:
        sizes = (members != NOBODY).sum(axis=1)
        self._shape = members.shape
        self._counts = (sizes[:, None] - 1).clip(min=1)
        pairs = sizes * (sizes - 1)
        row = np.arange(len(members)).repeat(pairs)
        slot, other = np.divmod(np.arange(len(row)) - (pairs.cumsum() - pairs)[row], sizes[row] - 1)
        self._cells = row * members.shape[1] + slot
        self.member = members.take(self._cells)
        self.fellow = members[row, np.where(other >= slot, other + 1, other)]

    def mean(self, pairs: Floats) -> Floats:
        """Average a value for each pair over each member's fellows, giving (hyperedges, max_size)."""
        totals = np.bincount(self._cells, pairs, self._shape[0] * self._shape[1])
        return totals.reshape(self._shape) / self._counts

    def of(self, pairwise: Floats) -> Floats:
        """Pick the pairs' values from (regions, regions)."""
        return pairwise[self.member, self.fellow]


MEMBER_FEATURES = (
    "partial correlation with fellows",
    "the same among close fellows",
    "closeness to fellows",
    "has no coordinates",
    "size",
    "relative correlation with fellows",
    "correlation with fellows",
    "predictability",
    "mean correlation",
    "seconds measured",
    "regions in the atlas",
)
NEAR_MILLIMETRES = 30.0


def closeness(coordinates: Floats) -> Floats:
    """Rate each pair of regions from 1, for neighbours and mirror images, to 0 for distant ones. NaN if unknown.

    Such pairs share signal in every brain, so it says little that they do in this one.
    """
    folded = np.column_stack([np.abs(coordinates[:, 0]), coordinates[:, 1:]])
    squares: Floats = cdist(folded / NEAR_MILLIMETRES, folded / NEAR_MILLIMETRES, "sqeuclidean")
    return 1 / (1 + squares * squares * squares)


def member_features(
    members: Integers, unit: Floats, partial: Floats, precision: Floats, close: Floats, seconds: float
) -> Floats:
    """Describe the members of one window's hyperedges, as (hyperedges, max_size, MEMBER_FEATURES), each near zero.

    `unit` has the window's `unit_columns`, `partial` and `close` are (regions, regions), `precision` is (regions,),
    and `seconds` is how much of the window was measured.
    """
    fellows = Fellows(members)
    coupling = _standardise(fellows.of(partial), partial)
    near = np.nan_to_num(fellows.of(close))
    # Few of the correlations are needed, and their mean square follows from the products of samples.
    signals = np.ascontiguousarray(unit.T)
    plain = np.einsum("pt,pt->p", signals[fellows.member], signals[fellows.fellow])
    strength = unit.mean(axis=1) @ unit
    products = unit @ signals if len(unit) < len(signals) else signals @ unit
    mean_square = np.vdot(products, products) / len(signals) ** 2
    features = np.empty((*members.shape, len(MEMBER_FEATURES)), np.float32)
    columns = [
        fellows.mean(coupling) - 3,
        fellows.mean(coupling * near),
        2 * fellows.mean(near),
        np.isnan(close.diagonal())[members],
        (members != NOBODY).sum(axis=1, keepdims=True) - 4,
        fellows.mean(_z_scores(plain, strength.mean(), mean_square)) - 1,
        3 * fellows.mean(plain) - 1.5,
        _standardise(precision[members], precision),
        _standardise(strength[members], strength),
        *data_sizes(seconds, len(precision)),
    ]
    for number, column in enumerate(columns):
        features[..., number] = column
    return features


def data_sizes(seconds: float, regions: int) -> Floats:
    """Code the amount of data. It is clipped to what training covers, lest a long run be an extrapolation."""
    return np.log([min(max(seconds, 100), 600) / 200, min(max(regions, 50), 200) / 150])


def _standardise(values: Floats, among: Floats) -> Floats:
    return _z_scores(values, among.mean(), np.vdot(among, among) / among.size)


def _z_scores(values: Floats, mean: float, mean_square: float) -> Floats:
    scores: Floats = (values - mean) / (np.sqrt(max(mean_square - mean**2, 0)) + 1e-12)
    return scores
