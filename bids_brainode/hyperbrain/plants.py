"""The default's made-up anomalies: a signal that a few regions share, planted in a control's run."""

from dataclasses import dataclass, replace

import numpy as np

from bids_brainode.arrays import Floats, Integers
from bids_brainode.hyperbrain.cliques import MIN_SIZE
from bids_brainode.hyperbrain.hypergraph import Hypergraph
from bids_brainode.signal.scan import Scan

MIN_PLANTED_SECONDS = 100
MAX_PLANTED_SIZE = 8
# Triangular: weak plants are the ones to learn from, but without strong ones a glaring anomaly would score low.
PLANTED_SHARES = (0.1, 0.1, 0.95)
CAPPED_VARIANCE = (0.8, 0.995)
LOCAL_SHARE = 0.25
NEIGHBOURHOOD = 12


@dataclass(frozen=True)
class Plant:
    """Regions that share a signal over samples [start, stop), where it is `share` of their variance."""

    regions: Integers
    start: int
    stop: int
    share: float


def draw_plant(scan: Scan, rng: np.random.Generator) -> Plant:
    """Draw a plant of any size and strength. Half last the whole run, and the rest a part of it."""
    samples, regions = scan.signals.shape
    candidates: Integers = np.arange(regions)
    if scan.coordinates is not None and rng.random() < LOCAL_SHARE:
        # Without these, the network would learn that nothing among neighbours is ever unusual.
        candidates = nearest_regions(scan.coordinates, int(rng.integers(regions)))
    size = min(len(candidates), int(rng.integers(MIN_SIZE, MAX_PLANTED_SIZE + 1)))
    shortest = min(samples, round(MIN_PLANTED_SECONDS / (scan.times[1] - scan.times[0])))
    length = samples if rng.random() < 0.5 else int(rng.integers(shortest, samples + 1))
    start = int(rng.integers(samples - length + 1))
    return Plant(rng.choice(candidates, size, replace=False), start, start + length, rng.triangular(*PLANTED_SHARES))


def nearest_regions(coordinates: Floats, centre: int) -> Integers:
    """A region and those nearest to it."""
    return np.linalg.norm(coordinates - coordinates[centre], axis=1).argsort()[:NEIGHBOURHOOD]


def time_courses(signals: Floats) -> tuple[Floats, Floats]:
    """The principal time courses of (samples, regions), as columns, and their sizes in descending order."""
    courses, sizes, _ = np.linalg.svd((signals - signals.mean(axis=0)) / signals.std(axis=0), full_matrices=False)
    return courses, sizes


def draw_source(courses: Floats, sizes: Floats, plant: Plant, rng: np.random.Generator) -> Floats:
    """A signal, (samples,), with unit variance while the plant lasts and little outside that time.

    It is noise made of the run's own time courses. Any other would hold what the filter and the nuisance
    regression have removed from every real signal, and be found by that alone. Capping the largest courses
    makes it anything from one more network to something that no other region has much of.
    """
    noise = np.zeros(len(courses))
    noise[plant.start : plant.stop] = rng.standard_normal(plant.stop - plant.start)
    cap = sizes[np.searchsorted((sizes**2).cumsum(), rng.uniform(*CAPPED_VARIANCE) * (sizes**2).sum())]
    source = courses @ (sizes.clip(max=cap) * (noise @ courses))
    return source / source[plant.start : plant.stop].std()


def plant_signals(scan: Scan, plants: list[Plant], sources: list[Floats]) -> Scan:
    """Add each plant's source to its regions."""
    planted, spread = scan.signals.copy(), scan.signals.std(axis=0)
    for plant, source in zip(plants, sources, strict=True):
        planted[:, plant.regions] += np.sqrt(plant.share / (1 - plant.share)) * np.outer(source, spread[plant.regions])
    return replace(scan, signals=planted)


def label_hyperedges(graph: Hypergraph, plants: list[Plant]) -> tuple[Integers, Integers]:
    """The rows that are normal, and those that show a plant. Rows that only touch one are in neither."""
    members, starts = graph.hyperedges.members, graph.starts[graph.hyperedges.windows]
    touched, shown = np.zeros((2, len(members)), dtype=bool)
    for plant in plants:
        planted = np.isin(members, plant.regions).sum(axis=1)
        overlap = np.minimum(starts + graph.length, plant.stop) - np.maximum(starts, plant.start)
        touched |= (planted > 1) & (overlap > 0)
        shown |= (planted >= MIN_SIZE) & (2 * overlap >= min(graph.length, plant.stop - plant.start))
    return np.flatnonzero(~touched), np.flatnonzero(shown)
