"""Simulated anomalies, from which the networks learn."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.fft import dct, idct

from bids_brainode.arrays import Floats, Integers, Mask
from bids_brainode.hyperbrain.hypergraph import MIN_SIZE, NOBODY, Hyperedges, Hypergraph, in_order, member_pairs
from bids_brainode.hyperbrain.recording import Recording, standardise
from bids_brainode.timeseries import TimeSeries


def verified_negatives(graph: Hypergraph, real: Hyperedges, rng: np.random.Generator) -> Hyperedges:
    """Keep half of each hyperedge's members, and swap the rest for regions from outside it.

    An odd size rounds up or down at random. A result is dropped if it is a clique in any window of the
    run, even as part of a larger one, so there may be fewer than in `real`.
    """
    present = real.members != NOBODY
    sizes = present.sum(axis=1, keepdims=True)
    kept = (sizes + rng.integers(2, size=sizes.shape)) // 2
    shuffled = np.take_along_axis(real.members, np.where(present, rng.random(present.shape), 2).argsort(1), 1)
    # Outsiders in a random order. The padding keeps rows long enough where there are few regions.
    order = np.full((len(real), graph.regions + present.shape[1]), 2.0)
    order[:, : graph.regions] = rng.random((len(real), graph.regions))
    np.put_along_axis(order, real.members, 2.0, axis=1)
    outsiders = order.argsort(axis=1)[:, : present.shape[1]]
    slots = np.arange(present.shape[1])
    swapped = np.where(slots < sizes - kept, outsiders, shuffled)
    possible = (sizes - kept <= graph.regions - sizes)[:, 0]
    negatives = Hyperedges(in_order(swapped), real.windows, real.features)[np.flatnonzero(possible)]
    return negatives[np.flatnonzero(~ever_a_clique(graph, negatives.members))]


def ever_a_clique(graph: Hypergraph, members: Integers) -> Mask:
    """Whether each row's regions are all linked to each other in some one window."""
    links = graph.links[members[:, :, None], members[:, None, :]]
    links[~member_pairs(members)] = 0xFF
    return np.bitwise_and.reduce(links, axis=(1, 2)).any(axis=-1)


MIN_PLANTED_SECONDS = 100
MAX_PLANTED_SIZE = 8
# Triangular: weak plants are the ones to learn from, but without strong ones a glaring anomaly would score low.
PLANTED_SHARES = (0.1, 0.1, 0.95)
CAPPED_VARIANCE = (0.8, 0.995)
LOCAL_SHARE = 0.25
NEIGHBOURHOOD = 12


@dataclass(frozen=True)
class SharedSignal:
    """Regions that share a signal over samples [start, stop), where it is `share` of their variance."""

    regions: Integers
    start: int
    stop: int
    share: float


def draw_plant(scan: TimeSeries, rng: np.random.Generator) -> SharedSignal:
    """Draw a plant of any size and strength. Half last the whole run, and the rest a part of it."""
    samples, regions = scan.values.shape
    candidates: Integers = np.arange(regions)
    if scan.coordinates is not None and rng.random() < LOCAL_SHARE:
        # Without these, the network would learn that nothing among neighbours is ever unusual.
        candidates = nearest_regions(scan.coordinates, int(rng.integers(regions)))
    size = min(len(candidates), int(rng.integers(MIN_SIZE, MAX_PLANTED_SIZE + 1)))
    shortest = min(samples, round(MIN_PLANTED_SECONDS / (scan.times[1] - scan.times[0])))
    length = samples if rng.random() < 0.5 else int(rng.integers(shortest, samples + 1))
    start = int(rng.integers(samples - length + 1))
    return SharedSignal(
        rng.choice(candidates, size, replace=False), start, start + length, rng.triangular(*PLANTED_SHARES)
    )


def nearest_regions(coordinates: Floats, centre: int) -> Integers:
    """A region and those nearest to it."""
    return np.linalg.norm(coordinates - coordinates[centre], axis=1).argsort()[:NEIGHBOURHOOD]


def time_courses(signals: Floats) -> tuple[Floats, Floats]:
    """The principal time courses of (samples, regions), as columns, and their sizes in descending order."""
    courses, sizes, _ = np.linalg.svd((signals - signals.mean(axis=0)) / signals.std(axis=0), full_matrices=False)
    return courses, sizes


def draw_source(courses: Floats, sizes: Floats, plant: SharedSignal, rng: np.random.Generator) -> Floats:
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


def plant_signals(scan: TimeSeries, plants: list[SharedSignal], sources: list[Floats]) -> TimeSeries:
    """Add each plant's source to its regions."""
    planted, spread = scan.values.copy(), scan.values.std(axis=0)
    for plant, source in zip(plants, sources, strict=True):
        planted[:, plant.regions] += np.sqrt(plant.share / (1 - plant.share)) * np.outer(source, spread[plant.regions])
    return replace(scan, values=planted)


def label_hyperedges(graph: Hypergraph, plants: list[SharedSignal]) -> tuple[Integers, Integers]:
    """The rows that are normal, and those that show a plant. Rows that only touch one are in neither."""
    members, starts = graph.hyperedges.members, graph.starts[graph.hyperedges.windows]
    touched, shown = np.zeros((2, len(members)), dtype=bool)
    for plant in plants:
        planted = np.isin(members, plant.regions).sum(axis=1)
        overlap = np.minimum(starts + graph.length, plant.stop) - np.maximum(starts, plant.start)
        touched |= (planted > 1) & (overlap > 0)
        shown |= (planted >= MIN_SIZE) & (2 * overlap >= min(graph.length, plant.stop - plant.start))
    return np.flatnonzero(~touched), np.flatnonzero(shown)


# Each takes (samples, regions) signals, the chosen regions and a generator, and returns what those regions take on.
Source = Callable[[Floats, Integers, np.random.Generator], Floats]
LARGEST_GROUP = 20


def _surrogates(signals: Floats, count: int, rng: np.random.Generator) -> Floats:
    """`count` independent series with the spectra of random regions."""
    spectra = dct(signals[:, rng.integers(signals.shape[1], size=count)], axis=0)
    return standardise(idct(spectra * rng.choice([-1, 1], spectra.shape), axis=0))


def shared_drive(signals: Floats, members: Integers, rng: np.random.Generator) -> Floats:
    """A new signal that all members share."""
    return _surrogates(signals, 1, rng)


def opposed_drive(signals: Floats, members: Integers, rng: np.random.Generator) -> Floats:
    """A new signal that some members follow and others oppose."""
    return _surrogates(signals, 1, rng) * rng.choice([-1, 1], len(members))


def shared_bursts(signals: Floats, members: Integers, rng: np.random.Generator) -> Floats:
    """Brief events that all members share."""
    return standardise(_surrogates(signals, 1, rng).clip(min=0) ** 2)


def recruitment(signals: Floats, members: Integers, rng: np.random.Generator) -> Floats:
    """The members follow the activity of another part of the brain."""
    leader = signals[:, rng.integers(signals.shape[1])]
    network = np.argsort(-leader @ signals)[: rng.integers(1, 8)]
    return standardise(signals[:, network].mean(1, keepdims=True))


def disconnection(signals: Floats, members: Integers, rng: np.random.Generator) -> Floats:
    """Each member goes its own way."""
    return _surrogates(signals, len(members), rng)


def delay(signals: Floats, members: Integers, rng: np.random.Generator) -> Floats:
    """The members lag behind the rest, as under a slow blood supply."""
    return np.pad(signals[:, members], [(int(rng.integers(2, 5)), 0), (0, 0)], "reflect")[: len(signals)]


def synchrony(signals: Floats, members: Integers, rng: np.random.Generator) -> Floats:
    """The members follow their own mean too closely."""
    return standardise(signals[:, members].mean(1, keepdims=True))


KINDS: dict[Source, float] = {
    shared_drive: 0.3,
    opposed_drive: 0.06,
    shared_bursts: 0.1,
    recruitment: 0.12,
    disconnection: 0.24,
    delay: 0.08,
    synchrony: 0.1,
}
LOSSES = (disconnection, delay)


def simulate_anomalies(recording: Recording, typical: Floats, rng: np.random.Generator) -> tuple[Recording, Integers]:
    """Alter 3-8 % of the covered regions, in a few groups. Also return each region's direction: 1, -1 or 0.

    Kind, size, strength and timing are drawn for each group. Some groups are scattered, and some are
    neighbours in the controls' `typical` (regions, regions) correlations.
    """
    covered = np.flatnonzero(recording.covered)
    original = recording.signals[:, covered]
    signals, directions = original.copy(), np.zeros(len(covered), int)
    wanted = rng.uniform(0.03, 0.08) * len(covered)
    largest = np.clip(len(covered) // 8, 2, LARGEST_GROUP)
    while np.count_nonzero(directions) < wanted:
        free = rng.permutation(np.flatnonzero(directions == 0))
        if rng.random() < 0.25:
            free = free[np.argsort(-typical[covered[free[0]], covered[free]])]
        members = free[: round(np.exp(rng.uniform(np.log(2), np.log(largest))))]
        kind = list(KINDS)[rng.choice(len(KINDS), p=list(KINDS.values()))]
        during = _draw_timing(recording, rng)
        # A brief anomaly must be stronger if there is to be anything to learn from it.
        share = rng.uniform(0.15, 0.55) / np.sqrt(during.mean()) * rng.uniform(0.8, 1.2, len(members))
        share = np.outer(during, share.clip(max=0.9))
        signals[:, members] = np.sqrt(1 - share) * original[:, members] + np.sqrt(share) * kind(original, members, rng)
        directions[members] = -1 if kind in LOSSES else 1
    signals = original + _as_if_cleaned(signals - original, original)
    planted, labels = recording.signals.copy(), np.zeros(len(recording.covered), int)
    planted[:, covered], labels[covered] = standardise(signals), directions
    return replace(recording, signals=planted), labels


def _draw_timing(recording: Recording, rng: np.random.Generator) -> Mask:
    samples = len(recording.signals)
    length = samples if rng.random() < 0.55 else int(np.ceil(rng.uniform(0.25, 0.8) * samples))
    since_onset = np.arange(samples) - rng.integers(samples - length + 1)
    return (since_onset >= 0) & (since_onset < length)


def _as_if_cleaned(change: Floats, signals: Floats) -> Floats:
    """Keep `change` to the time courses that `signals` have.

    A real anomaly passes through the filter and the nuisance regression. One that did not would be alone in
    what they removed, and the scorer would learn to look there.
    """
    spectra = dct(signals, axis=0)
    power = np.square(spectra).mean(1)
    band = power > 0.02 * power.mean()
    amplitude = np.sqrt(power[band, None])
    kept = dct(change, axis=0)[band] * amplitude / (amplitude**2 + 0.05 * power.mean())
    # With fewer regions than frequencies, what was regressed out leaves no trace.
    if signals.shape[1] >= band.sum():
        whitened = spectra[band] / amplitude
        gram = whitened @ whitened.T / signals.shape[1]
        kept = gram @ np.linalg.solve(gram + 0.03 * np.eye(len(gram)), kept)
    cleaned = np.zeros_like(change)
    cleaned[band] = kept * amplitude
    return idct(cleaned, axis=0)
