"""A run as temporal hypergraphs: in each window, the groups of regions that are among each other's closest partners.

A list of hyperedges is a (hyperedges, max_size) array of region columns, each row ascending and then
padded with `NOBODY`. That is -1, so a look-up table with one spare entry at its end needs no masking.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from bids_brainode.arrays import Floats, Integers, Mask
from bids_brainode.hyperbrain.design import Design
from bids_brainode.hyperbrain.recording import Recording, find_windows, is_measured

NOBODY = -1
MIN_SIZE = 3


def mutual_graph(correlations: Floats, fewest: int, most: int) -> Mask:
    """Link two regions if each is in the top tenth of the other's positive correlations.

    That tenth is kept between `fewest` and `most` regions.
    """
    positive = (correlations > 0) & ~np.eye(len(correlations), dtype=bool)
    quota = np.ceil(positive.sum(axis=1, keepdims=True) / 10).clip(fewest, most)
    others = np.where(positive, correlations, 0)
    best = _largest(others, min(int(quota.max()), len(others)))
    ranks = (-np.take_along_axis(others, best, axis=1)).argsort(axis=1).argsort(axis=1)
    chosen = np.zeros(others.shape, dtype=bool)
    np.put_along_axis(chosen, best, ranks < quota, axis=1)
    return chosen & chosen.T & positive


def grow_cliques(correlations: Floats, linked: Mask, max_size: int, max_seeds: int) -> Integers:
    """Grow each link into a clique, by adding the best-correlated common neighbour until none is left.

    Listing every maximal clique takes exponential time. This gives at most one per link, and yet puts
    each link that lies in a triangle into some clique. Over `max_seeds` links, an even spread is grown.
    """
    seeds = np.argwhere(np.triu(linked))
    if len(seeds) > max_seeds:
        seeds = seeds[np.linspace(0, len(seeds) - 1, max_seeds).astype(int)]
    members = np.full((len(seeds), max_size), NOBODY)
    members[:, :2] = seeds
    strength = np.where(linked, correlations, -np.inf)
    candidates = _largest(strength, max(1, linked.sum(axis=1).max()))[seeds[:, 0]]
    pull = strength[seeds[:, :1], candidates] + strength[seeds[:, 1:], candidates]
    growing = np.arange(len(seeds))
    for size in range(2, max_size):
        has_room = pull.max(axis=1) > -np.inf
        growing, candidates, pull = growing[has_room], candidates[has_room], pull[has_room]
        joining = np.take_along_axis(candidates, pull.argmax(axis=1, keepdims=True), axis=1)
        members[growing, size] = joining[:, 0]
        pull += strength[joining, candidates]
    members = members[members[:, MIN_SIZE - 1] != NOBODY]
    return in_order(members[np.unique(fingerprints(members), return_index=True)[1]])


def in_order(members: Integers) -> Integers:
    """Sort each row, with the padding last."""
    order = np.where(members == NOBODY, np.iinfo(members.dtype).max, members).argsort(axis=1)
    return np.take_along_axis(members, order, axis=1)


def fingerprints(members: Integers) -> NDArray[np.uint64]:
    """A 64-bit hash of each row that ignores order and padding, so that sets compare as numbers."""
    # The SplitMix64 finaliser. It maps 0, which the padding becomes, to 0.
    bits = (members - NOBODY).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return (bits ^ (bits >> np.uint64(31))).sum(axis=-1)


def _largest(values: Floats, count: int) -> Integers:
    return np.argpartition(values, -count, axis=1)[:, -count:]


def pearson(signals: Floats) -> Floats:
    """Correlations of (samples, regions). A region that is flat here correlates with nothing."""
    # Subtracting a sample first leaves a flat region at exactly zero, which its rounded mean may not.
    centred = signals.astype(np.float64) - signals[0]
    centred -= centred.mean(axis=0)
    norms = np.linalg.norm(centred, axis=0)
    unit = centred / np.where(norms > 0, norms, 1)
    return unit.T @ unit


def partial_correlations(correlations: Floats, ridge: float) -> tuple[Floats, Floats]:
    """What each pair shares once the other regions are regressed out, and each region's precision.

    The diagonal is zero. The ridge is needed because a window has fewer independent samples than regions.
    """
    precision = np.linalg.inv(correlations + ridge * np.eye(len(correlations)))
    own = precision.diagonal()
    return np.eye(len(own)) - precision / np.sqrt(np.outer(own, own)), own


def member_pairs(members: Integers) -> Mask:
    """Which entries of (hyperedges, max_size, max_size) stand for two different members."""
    present = members != NOBODY
    return present[:, :, None] & present[:, None, :] & ~np.eye(members.shape[1], dtype=bool)


def mean_with_fellows(pairwise: Floats, members: Integers) -> Floats:
    """Average (regions, regions) over each member's fellow members, giving (hyperedges, max_size)."""
    pairs = member_pairs(members)
    return (pairwise[members[:, :, None], members[:, None, :]] * pairs).sum(axis=2) / pairs.sum(axis=2).clip(min=1)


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
    """From 1 for neighbours and mirror images to 0 for distant regions, (regions, regions). NaN if unknown.

    Such pairs share signal in every brain, so it says little that they do in this one.
    """
    folded = np.column_stack([np.abs(coordinates[:, 0]), coordinates[:, 1:]])
    return 1 / (1 + (cdist(folded, folded) / NEAR_MILLIMETRES) ** 6)


def member_features(
    members: Integers, correlations: Floats, partial: Floats, precision: Floats, close: Floats, seconds: float
) -> Floats:
    """Describe the members of one window's hyperedges, as (hyperedges, max_size, MEMBER_FEATURES), each near zero.

    `correlations`, `partial` and `close` are (regions, regions), `precision` is (regions,), and `seconds`
    is how much of the window was measured.
    """
    coupling, near = _standardise(partial), np.nan_to_num(close)
    features = [
        mean_with_fellows(coupling, members) - 3,
        mean_with_fellows(coupling * near, members),
        2 * mean_with_fellows(near, members),
        np.isnan(close.diagonal())[members],
        np.broadcast_to((members != NOBODY).sum(axis=1, keepdims=True) - 4, members.shape),
        mean_with_fellows(_standardise(correlations), members) - 1,
        3 * mean_with_fellows(correlations, members) - 1.5,
        _standardise(precision)[members],
        _standardise(correlations.mean(axis=1))[members],
        *(np.full(members.shape, size) for size in data_sizes(seconds, len(precision))),
    ]
    return np.stack(features, axis=-1).astype(np.float32)


def data_sizes(seconds: float, regions: int) -> Floats:
    """Clipped to what training covers, so that a long run or a fine atlas is no extrapolation."""
    return np.log([np.clip(seconds, 100, 600) / 200, np.clip(regions, 50, 200) / 150])


def _standardise(values: Floats) -> Floats:
    return (values - values.mean()) / (values.std() + 1e-12)


@dataclass(frozen=True)
class Hyperedges:
    """Groups of regions, each in one window of a hypergraph. They need not occur in it.

    Attributes
    ----------
    members : (hyperedges, max_size)
    windows : (hyperedges,)
    features : (hyperedges, max_size, features)
    """

    members: Integers
    windows: Integers
    features: Floats

    def __len__(self) -> int:
        return len(self.members)

    def __getitem__(self, rows: slice | Integers) -> "Hyperedges":
        return Hyperedges(self.members[rows], self.windows[rows], self.features[rows])

    def __add__(self, other: "Hyperedges") -> "Hyperedges":
        return Hyperedges(
            np.concatenate([self.members, other.members]),
            np.concatenate([self.windows, other.windows]),
            np.concatenate([self.features, other.features]),
        )


@dataclass(frozen=True)
class Hypergraph:
    """The hyperedges of a run's windows of one length.

    Attributes
    ----------
    windows
        The samples of each, ascending.
    links : (regions, regions, ceil(windows / 8))
        Each window's mutual graph, one bit per window.
    met : (regions, features)
        What a walk learns of each region that it meets.
    """

    hyperedges: Hyperedges
    windows: list[slice]
    links: NDArray[np.uint8]
    met: Floats

    @property
    def regions(self) -> int:
        return len(self.links)

    @property
    def starts(self) -> Integers:
        return np.array([window.start for window in self.windows])

    @property
    def length(self) -> int:
        return self.windows[0].stop - self.windows[0].start


def search_windows(recording: Recording, design: Design) -> list[list[slice]]:
    """The windows of each hypergraph, from the shortest to the whole recording."""
    *parts, whole = find_windows(recording, design.windows).values()
    wanted = (design.windows.whole_run or not parts) and is_measured(recording, whole[0])
    return [*parts, whole] if wanted else parts


def build_hypergraph(recording: Recording, windows: list[slice], design: Design) -> Hypergraph:
    """Find each window's cliques. The controls play no part in this, so a person has one hypergraph in any study."""
    close, seconds = closeness(recording.coordinates), recording.durations * recording.measured
    found = [_window(recording.signals[window], close, seconds[window].sum(), design) for window in windows]
    members, features, links = zip(*found, strict=True)
    numbers = np.repeat(np.arange(len(windows)), [len(rows) for rows in members])
    hyperedges = Hyperedges(np.concatenate(members), numbers, np.concatenate(features))
    packed = np.packbits(np.stack(links, axis=-1), axis=-1)
    return Hypergraph(hyperedges, windows, packed, np.empty((len(close), 0), np.float32))


def _window(signals: Floats, close: Floats, seconds: float, design: Design) -> tuple[Integers, Floats, Mask]:
    correlations = pearson(signals)
    if design.ridge is None:
        members, linked = _cliques(correlations, design)
        return members, np.empty((*members.shape, 0), dtype=np.float32), linked
    partial, precision = partial_correlations(correlations, design.ridge)
    members, linked = _cliques(partial, design)
    return members, member_features(members, correlations, partial, precision, close, seconds), linked


def _cliques(similarity: Floats, design: Design) -> tuple[Integers, Mask]:
    linked = mutual_graph(similarity, design.min_neighbours, design.max_neighbours)
    return grow_cliques(similarity, linked, design.max_size, design.max_seeds), linked
