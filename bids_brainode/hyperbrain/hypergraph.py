"""A run as temporal hypergraphs, one per window length."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from bids_brainode.arrays import Floats, Integers, Mask
from bids_brainode.hyperbrain.cliques import MIN_SIZE, grow_cliques, mutual_graph
from bids_brainode.hyperbrain.correlations import partial_correlations, pearson
from bids_brainode.hyperbrain.design import Design
from bids_brainode.hyperbrain.traits import closeness, member_traits
from bids_brainode.hyperbrain.windows import MIN_SAMPLES, window_lengths, window_starts
from bids_brainode.signal.scan import Scan


@dataclass(frozen=True)
class Hyperedges:
    """Groups of regions, each in one window of a hypergraph. They need not occur in it.

    Attributes
    ----------
    members : (hyperedges, max_size)
    windows : (hyperedges,)
    traits : (hyperedges, max_size, TRAITS or 0)
    """

    members: Integers
    windows: Integers
    traits: Floats

    def __len__(self) -> int:
        return len(self.members)

    def __getitem__(self, rows: slice | Integers) -> "Hyperedges":
        return Hyperedges(self.members[rows], self.windows[rows], self.traits[rows])

    def __add__(self, other: "Hyperedges") -> "Hyperedges":
        return Hyperedges(
            np.concatenate([self.members, other.members]),
            np.concatenate([self.windows, other.windows]),
            np.concatenate([self.traits, other.traits]),
        )


@dataclass(frozen=True)
class Hypergraph:
    """The hyperedges of a run's windows of one length.

    Attributes
    ----------
    starts : (windows,)
        Each window's first sample, ascending.
    length
        Samples per window.
    links : (regions, regions, ceil(windows / 8))
        Each window's mutual graph, one bit per window.
    """

    hyperedges: Hyperedges
    starts: Integers
    length: int
    links: NDArray[np.uint8]

    @property
    def regions(self) -> int:
        return len(self.links)


def covered_regions(scan: Scan) -> Integers:
    """The columns of `scan.signals` that are finite and vary."""
    signals = scan.signals
    return np.flatnonzero(np.isfinite(signals).all(axis=0) & (signals != signals[:1]).any(axis=0))


def with_regions(scan: Scan, columns: Integers) -> Scan:
    """The same run with only these regions."""
    coordinates = None if scan.coordinates is None else scan.coordinates[columns]
    return replace(scan, denoised=scan.denoised[:, columns], signals=scan.signals[:, columns], coordinates=coordinates)


def build_hypergraphs(scan: Scan, design: Design) -> list[Hypergraph]:
    """Build from a run whose regions are all covered. Hypergraphs with no hyperedge are left out."""
    samples, regions = scan.signals.shape
    if samples < MIN_SAMPLES or regions < MIN_SIZE:
        return []
    tr = float(scan.times[1] - scan.times[0])
    close = closeness(np.full((regions, 3), np.nan) if scan.coordinates is None else scan.coordinates)
    graphs = []
    for length in window_lengths(samples, tr, design):
        starts = window_starts(scan.measured, length)
        spans = [slice(start, start + length) for start in starts]
        windows = [_window(scan.signals[span], close, tr * scan.measured[span].sum(), design) for span in spans]
        if any(len(members) for members, _, _ in windows):
            graphs.append(_join(windows, starts, length))
    return graphs


def _window(signals: Floats, close: Floats, seconds: float, design: Design) -> tuple[Integers, Floats, Mask]:
    correlations = pearson(signals)
    if design.ridge is None:
        members, linked = _cliques(correlations, design)
        return members, np.empty((*members.shape, 0), dtype=np.float32), linked
    partial, precision = partial_correlations(correlations, design.ridge)
    members, linked = _cliques(partial, design)
    return members, member_traits(members, correlations, partial, precision, close, seconds), linked


def _cliques(similarity: Floats, design: Design) -> tuple[Integers, Mask]:
    linked = mutual_graph(similarity, design.min_neighbours, design.max_neighbours)
    return grow_cliques(similarity, linked, design.max_size, design.max_seeds), linked


def _join(windows: list[tuple[Integers, Floats, Mask]], starts: Integers, length: int) -> Hypergraph:
    members, traits, links = zip(*windows, strict=True)
    numbers = np.repeat(np.arange(len(starts)), [len(rows) for rows in members])
    hyperedges = Hyperedges(np.concatenate(members), numbers, np.concatenate(traits))
    return Hypergraph(hyperedges, starts, length, np.packbits(np.stack(links, axis=-1), axis=-1))
